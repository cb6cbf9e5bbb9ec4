"""The Audience rule for other places: one may be read only if all who can see the answer could read it themselves."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from agent.permissions.directory import UserDirectory
from bot.config.accounts import platform_of
from bot.runtime.places.finder import ChatPlace, PlaceFinder
from channels.base import Refused
from channels.history import PlaceInfo, PlaceVisibility
from storage.records import AuthorRights, Origin, Person, Restriction

UNREADABLE_CAUSE = (
    "it is not open to everyone who can see my answer here, or I am not in it. "
    "Its members can ask me there, or in a direct message"
)
"""One cause for all, so that a refusal does not give away which private places there are."""


@dataclass(frozen=True)
class ReadAccess:
    place: ChatPlace
    place_info: PlaceInfo
    since: float = 0
    """What is older is not for this audience."""
    needs_consent: bool = False
    """It is private, and its members are all here. But whoever joins here later would see the answer too."""
    origin: Origin = ()
    """Who may see what was read, should the place of the answer gain readers later."""


@dataclass
class AnswerAudience:
    """It lasts for one call. What it can't find out raises a `ChannelError`, so nothing is read."""

    places: PlaceFinder
    here: ChatPlace | None
    reader: str = ""
    """Set if one person alone gets the answer, wherever they asked."""
    askers: Sequence[Person] = ()
    _known: tuple[PlaceVisibility, set[str], bool] | None = field(default=None, init=False)

    async def access_to(self, place: ChatPlace) -> ReadAccess | None:
        with suppress(Refused):
            if await self.places.is_allowed(place):
                return await self._access(place, await place.archive.place_info(place.id))
        return None

    async def _access(self, place: ChatPlace, place_info: PlaceInfo) -> ReadAccess | None:
        if place == self.here and not (self.reader or place_info.guarded_until):
            return ReadAccess(place, place_info)
        seen_by, people, personal = await self._readers()
        if place == self.here and not self.reader:
            return ReadAccess(place, place_info, await _horizon(place, place_info, people, self.places.directory))
        same_account = self.here is not None and self.here.account == place.account
        if not people or (seen_by > PlaceVisibility.MEMBERS and (seen_by > place_info.open_to or not same_account)):
            return None
        if await who_cannot_read(place, place_info, people, self.places.directory):
            return None
        known = people if seen_by is PlaceVisibility.MEMBERS else None
        since = await _horizon(place, place_info, known, self.places.directory)
        private = place_info.open_to is PlaceVisibility.MEMBERS
        return ReadAccess(place, place_info, since, private and not personal, self._origin(place_info))

    def _origin(self, place_info: PlaceInfo) -> Origin:
        """Another place's words are for those who asked, and an open place's also for everyone who is no guest."""
        askers = tuple(each.id for each in self.askers)
        if not askers or place_info.open_to is PlaceVisibility.WORLD:
            return ()
        if place_info.open_to is PlaceVisibility.MEMBERS:
            return (Restriction(owners=askers),)
        return (Restriction(rights=(AuthorRights(askers[0], required=(("*", *askers),)),)),)

    async def _readers(self) -> tuple[PlaceVisibility, set[str], bool]:
        """Who might come to see the answer, who can now, and whether it is for one person alone."""
        if self.reader or not self.here:
            return PlaceVisibility.MEMBERS, {self.reader} - {""}, True
        if not self._known:
            place_info = await self.here.archive.place_info(self.here.id)
            people = await self.here.archive.members(self.here.id, invited=True)
            self._known = (
                place_info.seen_by,
                people,
                place_info.direct and len(people) == 1 and place_info.seen_by is PlaceVisibility.MEMBERS,
            )
        return self._known


async def who_cannot_read(
    place: ChatPlace, place_info: PlaceInfo, people: Collection[str], directory: UserDirectory
) -> set[str]:
    """Those who can't read the place under any of their identities."""
    left = {person: _identities(person, place, directory) for person in people}
    if place_info.open_to > PlaceVisibility.MEMBERS:
        every = {each for identities in left.values() for each in identities}
        guests = await place.archive.guests(every) if place_info.open_to is PlaceVisibility.ORGANISATION else set()
        left = {person: identities for person, identities in left.items() if identities <= guests}
    members = await place.archive.members(place.id, invited=False) if left else set()
    return {person for person, identities in left.items() if not identities & members}


async def _horizon(
    place: ChatPlace, place_info: PlaceInfo, people: Collection[str] | None, directory: UserDirectory
) -> float:
    """`people` is None where anyone might come to see the answer."""
    if not place_info.guarded_until or people is None:
        return place_info.guarded_until
    members = await place.archive.members(place.id, invited=True)
    theirs = [_identities(person, place, directory) & members for person in people]
    joined = await place.archive.last_joined(place.id, set().union(*theirs)) if all(theirs) else math.inf
    return min(joined, place_info.guarded_until)


def _identities(person: str, place: ChatPlace, directory: UserDirectory) -> set[str]:
    return {each for each in directory.identities(person) if each.startswith(f"{platform_of(place.account)}:")}
