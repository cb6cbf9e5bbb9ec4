"""The Audience rule for other places: one may be read only if all who can see the answer could read it themselves."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from agent.permissions.directory import Directory
from bot.accounts import platform_of
from bot.workspace.places import Place, Places
from channels.archive import Reach, Venue
from channels.contract import Refused
from storage.records import Origin, Person, Restriction, Rights

UNREADABLE = (
    "it is not open to everyone who can see my answer here, or I am not in it. "
    "Its members can ask me there, or in a direct message"
)
"""One cause for all, so that a refusal does not give away which private places there are."""


@dataclass(frozen=True)
class Access:
    place: Place
    venue: Venue
    since: float = 0
    """What is older is not for this audience."""
    needs_consent: bool = False
    """It is private, and its members are all here. But whoever joins here later would see the answer too."""
    origin: Origin = ()
    """Who may see what was read, should the place of the answer gain readers later."""


@dataclass
class Audience:
    """It lasts for one call. What it can't find out raises a `ChannelError`, so nothing is read."""

    places: Places
    here: Place | None
    reader: str = ""
    """Set if one person alone gets the answer, wherever they asked."""
    askers: Sequence[Person] = ()
    _known: tuple[Reach, set[str], bool] | None = field(default=None, init=False)

    async def access(self, place: Place) -> Access | None:
        with suppress(Refused):
            if await self.places.allowed(place):
                return await self._access(place, await place.archive.venue(place.id))
        return None

    async def _access(self, place: Place, venue: Venue) -> Access | None:
        if place == self.here and not (self.reader or venue.guarded_until):
            return Access(place, venue)
        seen_by, people, personal = await self._readers()
        if place == self.here and not self.reader:
            return Access(place, venue, await _horizon(place, venue, people, self.places.directory))
        same_account = self.here is not None and self.here.account == place.account
        if not people or (seen_by > Reach.MEMBERS and (seen_by > venue.open_to or not same_account)):
            return None
        if await kept_out(place, venue, people, self.places.directory):
            return None
        known = people if seen_by is Reach.MEMBERS else None
        since = await _horizon(place, venue, known, self.places.directory)
        private = venue.open_to is Reach.MEMBERS
        return Access(place, venue, since, private and not personal, self._origin(venue))

    def _origin(self, venue: Venue) -> Origin:
        """Another place's words are for those who asked, and an open place's also for everyone who is no guest."""
        askers = tuple(each.id for each in self.askers)
        if not askers or venue.open_to is Reach.WORLD:
            return ()
        if venue.open_to is Reach.MEMBERS:
            return (Restriction(owners=askers),)
        return (Restriction(rights=(Rights(askers[0], required=(("*", *askers),)),)),)

    async def _readers(self) -> tuple[Reach, set[str], bool]:
        """Who might come to see the answer, who can now, and whether it is for one person alone."""
        if self.reader or not self.here:
            return Reach.MEMBERS, {self.reader} - {""}, True
        if not self._known:
            venue = await self.here.archive.venue(self.here.id)
            people = await self.here.archive.members(self.here.id, invited=True)
            self._known = venue.seen_by, people, venue.direct and len(people) == 1 and venue.seen_by is Reach.MEMBERS
        return self._known


async def kept_out(place: Place, venue: Venue, people: Collection[str], directory: Directory) -> set[str]:
    """Those who can't read the place under any of their identities."""
    left = {person: _identities(person, place, directory) for person in people}
    if venue.open_to > Reach.MEMBERS:
        every = {each for identities in left.values() for each in identities}
        guests = await place.archive.guests(every) if venue.open_to is Reach.ORGANISATION else set()
        left = {person: identities for person, identities in left.items() if identities <= guests}
    members = await place.archive.members(place.id, invited=False) if left else set()
    return {person for person, identities in left.items() if not identities & members}


async def _horizon(place: Place, venue: Venue, people: Collection[str] | None, directory: Directory) -> float:
    """`people` is None where anyone might come to see the answer."""
    if not venue.guarded_until or people is None:
        return venue.guarded_until
    members = await place.archive.members(place.id, invited=True)
    theirs = [_identities(person, place, directory) & members for person in people]
    joined = await place.archive.last_joined(place.id, set().union(*theirs)) if all(theirs) else math.inf
    return min(joined, venue.guarded_until)


def _identities(person: str, place: Place, directory: Directory) -> set[str]:
    return {each for each in directory.identities(person) if each.startswith(f"{platform_of(place.account)}:")}
