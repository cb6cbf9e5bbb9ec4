"""Who can read a place on its platform, for those who decide by that: the console, jobs and the approval gate."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import structlog

from agent.permissions.approvals.extra_reasons import OutsiderPresence
from agent.tools.base import ToolError
from bot.config.accounts import platform_of
from bot.runtime.places.audience import AnswerAudience
from bot.runtime.places.finder import ChatPlace, PlaceFinder
from channels.base import ChannelError, RateLimited, Unreachable
from channels.history import PlaceVisibility
from storage.records import Person, Session

log = structlog.get_logger()

LISTING_SECONDS = 60
"""How old an answer may be for a list that spans many places, or while the platform can't be asked."""
OUTSIDERS_SECONDS = 600
"""How long the last answer on a place's outsiders stands while the platform can't be asked."""
WAIT_SECONDS = 5
RETRY_SECONDS = 1
FAILING_SECONDS = 7
"""How long a failing look-up is retried while the platform does not count as down."""
REFRESH_SECONDS = 2
"""How long a turn waits for news of a place whose last answer still stands."""
FIRST_ANSWER_SECONDS = 150
"""How long a turn waits where there is no such answer. That is over two of Slack's rate limit windows."""
REFRESHES_PER_MINUTE = 20
"""After this many look-ups, the rest of the platform's rate limit is kept for places with no answer yet."""


@dataclass(frozen=True)
class PlaceReadChecker:
    places: PlaceFinder
    _since: dict[tuple[str, str, str], tuple[float | None, float]] = field(default_factory=dict)
    """For a person, an account and a place: the last answer of `since`, and when it was given."""
    _public: dict[str, tuple[set[str], float]] = field(default_factory=dict)
    _outsiders: dict[str, tuple[OutsiderPresence, float]] = field(default_factory=dict)
    _looked_at: deque[float] = field(default_factory=lambda: deque(maxlen=REFRESHES_PER_MINUTE))
    _looking: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    async def readable_since(self, person: Person, place: ChatPlace) -> float | None:
        """The time from which on the person can read the place, or None if they can't. Raises a `ChannelError`."""
        if self.places.directory.is_admin(person) and not self._is_on_platform(person, place):
            # The operator has no account there, and reads what everyone in the organisation can.
            return 0 if (await place.archive.place_info(place.id)).open_to > PlaceVisibility.MEMBERS else None
        access = await AnswerAudience(self.places, None, person.id).access_to(place)
        return access.since if access else None

    async def readable_places(
        self, person: Person, wanted: Collection[tuple[str, str]], *, fresh: bool
    ) -> dict[tuple[str, str], float]:
        """Those of these accounts and places that the person can read. One that isn't checked in time is left out."""
        now, found = time.monotonic(), dict[tuple[str, str], float]()
        for key in [key for key, (_, at) in self._since.items() if at < now - LISTING_SECONDS]:
            del self._since[key]

        async def check(place: ChatPlace) -> None:
            with suppress(ChannelError):
                self._since[person.id, place.account, place.id] = await self.readable_since(person, place), now

        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                for account in () if fresh or person.guest else {account for account, _ in wanted}:
                    public = await self._public_places(account)
                    found |= {each: 0 for each in wanted if each[0] == account and each[1] in public}
                unknown = (
                    each for each in wanted if each not in found and (fresh or (person.id, *each) not in self._since)
                )
                await asyncio.gather(*(check(place) for each in unknown if (place := self.places.at(*each))))
        known = ((each, self._since.get((person.id, *each), (None, 0))[0]) for each in wanted)
        return {each: since for each, since in known if since is not None} | found

    async def shared_since(self, session: Session) -> float:
        """The time from which on all who are in the session's place can read it, as in a room that hides its past."""
        if not (session.shared and (place := self.places.at(session.account, session.place))):
            return 0
        try:
            access = await AnswerAudience(self.places, place).access_to(place)
        except ChannelError as error:
            raise ToolError(f"Nothing was searched, because I can't find out who reads this place: {error}.") from None
        return access.since if access else math.inf

    async def outsider_presence(self, session: Session) -> OutsiderPresence | None:
        """Whether the session's place is shared with the world, or has a guest whom the operator has not let in.

        None if the caller should ask again, because the platform is down and no prompt could be posted either.
        """
        if not (place := self.places.at(session.account, session.place)):
            return OutsiderPresence.NONE
        asked_at = time.monotonic()
        last, last_at = self._outsiders.get(place.name, (OutsiderPresence.UNKNOWN, -math.inf))
        if last_at < asked_at - OUTSIDERS_SECONDS:
            last = OutsiderPresence.UNKNOWN
        busy = len(self._looked_at) == REFRESHES_PER_MINUTE and self._looked_at[0] > asked_at - 60
        if busy and last is not OutsiderPresence.UNKNOWN:
            return last
        try:
            async with (
                asyncio.timeout(FIRST_ANSWER_SECONDS if last is OutsiderPresence.UNKNOWN else REFRESH_SECONDS),
                self._looking.setdefault(place.name, asyncio.Lock()),
            ):
                # Turns that wait here together share one look-up, if it began after they asked.
                if self._outsiders.get(place.name, (last, -math.inf))[1] < asked_at:
                    self._looked_at.append(began := time.monotonic())
                    self._outsiders[place.name] = await self._look_up_outsiders(place), began
                return self._outsiders[place.name][0]
        except (ChannelError, TimeoutError) as error:
            log.warning("can't find out who reads a place", place=place.name, cause=str(error))
            is_down = isinstance(error, TimeoutError) and place.channel.problem
            return None if is_down and last is OutsiderPresence.UNKNOWN else last

    async def _look_up_outsiders(self, place: ChatPlace) -> OutsiderPresence:
        """A rate limit or an outage is waited out, because a prompt would stop work that nobody is there to approve."""
        give_up_at = time.monotonic() + FAILING_SECONDS
        while True:
            try:
                return OutsiderPresence.PRESENT if await self._has_outsiders(place) else OutsiderPresence.NONE
            except RateLimited as limited:
                await asyncio.sleep(max(limited.seconds, 1))
            except Unreachable as error:
                if error.lasting or (time.monotonic() > give_up_at and not place.channel.problem):
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def _has_outsiders(self, place: ChatPlace) -> bool:
        if (await place.archive.place_info(place.id)).seen_by is PlaceVisibility.WORLD:
            return True
        guests = await place.archive.guests(await place.archive.members(place.id, invited=True))
        # A Slack guest is let in only by name. On Matrix a glob such as "matrix:*:example.org" names a whole server.
        return not all(
            self.places.directory.admits(Person(each, "", guest=each.startswith("slack:"))) for each in guests
        )

    async def _public_places(self, account: str) -> set[str]:
        places, at = self._public.get(account, (set(), -float(LISTING_SECONDS)))
        if at + LISTING_SECONDS <= time.monotonic():
            places = set()
            with suppress(ChannelError, KeyError):
                places = await self.places.archives[account].public_places()
                self._public[account] = places, time.monotonic()
        return places

    def _is_on_platform(self, person: Person, place: ChatPlace) -> bool:
        identities = self.places.directory.identities(person.id)
        return any(each.startswith(f"{platform_of(place.account)}:") for each in identities)
