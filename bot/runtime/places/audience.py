"""The audience rule: a place may be read for an answer only if everyone who can see that answer could read it too."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from agent.permissions.directory import UserDirectory
from bot.config.accounts import platform_of
from bot.runtime.places.finder import ChatPlace, PlaceFinder
from channels.base import Refused
from channels.history import PlaceInfo, PlaceVisibility
from storage.records import AuthorRights, Origin, Person, VisibilityRestriction

UNREADABLE_CAUSE = (
    "it is not open to everyone who can see my answer here, or I am not in it. "
    "Its members can ask me there, or in a direct message"
)
"""The one cause that every refusal gives, so that a refusal does not reveal which private places exist."""


@dataclass(frozen=True, kw_only=True)
class ReadAccess:
    """Permission to read one place for one answer."""

    place: ChatPlace
    place_info: PlaceInfo
    since: float = 0
    """Messages from before this time are not for this audience."""
    needs_consent: bool = False
    """Whether a person has to agree first.

    The place is private and all who see the answer are in it, but whoever joins the answer's place later would see the
    answer too.
    """
    origin: Origin = ()
    """Who may see what was read, if the answer's place gains readers later."""


@dataclass(frozen=True)
class _Viewers:
    visibility: PlaceVisibility
    """Who might come to see the answer."""
    people: set[str]
    """Who can see the answer now."""
    is_one_person: bool
    """Whether the answer is for one person alone."""


@dataclass(kw_only=True)
class AnswerAudience:
    """The people who can see an answer, and the check of which places they may all read.

    Use one instance for one call only. If a fact can't be looked up, a `ChannelError` is raised, so nothing is read.
    """

    places: PlaceFinder
    here: ChatPlace | None
    """The place in which the answer is shown, if that is on a chat platform."""
    reader: str = ""
    """The one person who gets the answer, if it is private, wherever they asked."""
    askers: Sequence[Person] = ()
    _cached_viewers: _Viewers | None = field(default=None, init=False)

    async def access_to(self, place: ChatPlace) -> ReadAccess | None:
        """Return how much of the place this audience may read, or None if it may read nothing."""
        with suppress(Refused):
            if await self.places.is_allowed(place):
                return await self._check(place, await place.history.place_info(place.id))
        return None

    async def _check(self, place: ChatPlace, info: PlaceInfo) -> ReadAccess | None:
        is_answered_there = place == self.here and not self.reader
        if is_answered_there and not info.guarded_until:
            return ReadAccess(place=place, place_info=info)
        viewers = await self._who_sees_answer()
        directory = self.places.directory
        if is_answered_there:
            since = await _readable_since(place, info, viewers.people, directory)
            return ReadAccess(place=place, place_info=info, since=since)
        if not viewers.people:
            return None
        # If non-members might come to see the answer, the place must be open to all of them, on the same account.
        only_members = viewers.visibility is PlaceVisibility.MEMBERS
        same_account = self.here is not None and self.here.account == place.account
        if not only_members and (viewers.visibility > info.open_to or not same_account):
            return None
        if await who_cannot_read(place, info, viewers.people, directory):
            return None
        return ReadAccess(
            place=place,
            place_info=info,
            since=await _readable_since(place, info, viewers.people if only_members else None, directory),
            needs_consent=info.open_to is PlaceVisibility.MEMBERS and not viewers.is_one_person,
            origin=self._origin(info),
        )

    def _origin(self, place_info: PlaceInfo) -> Origin:
        """Restrict what is read from another place to those who asked, plus all non-guests if that place is open."""
        asker_ids = tuple(asker.id for asker in self.askers)
        if not asker_ids or place_info.open_to is PlaceVisibility.WORLD:
            return ()
        if place_info.open_to is PlaceVisibility.MEMBERS:
            return (VisibilityRestriction(owners=asker_ids),)
        return (VisibilityRestriction(rights=(AuthorRights(asker_ids[0], required=(("*", *asker_ids),)),)),)

    async def _who_sees_answer(self) -> _Viewers:
        if self.reader or not self.here:
            return _Viewers(PlaceVisibility.MEMBERS, {self.reader} - {""}, is_one_person=True)
        if not self._cached_viewers:
            info = await self.here.history.place_info(self.here.id)
            people = await self.here.history.members(self.here.id, invited=True)
            is_one_person = info.direct and len(people) == 1 and info.seen_by is PlaceVisibility.MEMBERS
            self._cached_viewers = _Viewers(info.seen_by, people, is_one_person)
        return self._cached_viewers


async def who_cannot_read(
    place: ChatPlace, place_info: PlaceInfo, people: Collection[str], directory: UserDirectory
) -> set[str]:
    """Return those of the people who can't read the place under any of their identities."""
    unconfirmed = {person: _identities(person, place, directory) for person in people}
    if place_info.open_to > PlaceVisibility.MEMBERS:
        all_identities = {identity for identities in unconfirmed.values() for identity in identities}
        guests = (
            await place.history.guests(all_identities) if place_info.open_to is PlaceVisibility.ORGANISATION else set()
        )
        unconfirmed = {person: identities for person, identities in unconfirmed.items() if identities <= guests}
    members = await place.history.members(place.id, invited=False) if unconfirmed else set()
    return {person for person, identities in unconfirmed.items() if not identities & members}


async def _readable_since(
    place: ChatPlace, place_info: PlaceInfo, people: Collection[str] | None, directory: UserDirectory
) -> float:
    """Return the time from which all the people can read the place. `people` is None if anyone might see the answer."""
    if not place_info.guarded_until or people is None:
        return place_info.guarded_until
    members = await place.history.members(place.id, invited=True)
    member_ids = [_identities(person, place, directory) & members for person in people]
    joined = await place.history.last_joined(place.id, set().union(*member_ids)) if all(member_ids) else math.inf
    return min(joined, place_info.guarded_until)


def _identities(person: str, place: ChatPlace, directory: UserDirectory) -> set[str]:
    """Return the person's ids on the place's platform."""
    return {
        identity for identity in directory.identities(person) if identity.startswith(f"{platform_of(place.account)}:")
    }
