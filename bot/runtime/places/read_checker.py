"""Asks the platforms who can read a place, for the console, jobs, memory and the approval gate."""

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
"""How old a cached answer may be for a list that spans many places, or while the platform can't be asked."""
OUTSIDERS_SECONDS = 600
"""How long the last answer about a place's outsiders is used while the platform can't be asked."""
WAIT_SECONDS = 5
RETRY_SECONDS = 1
FAILING_SECONDS = 7
"""How long a failing look-up is retried while the platform does not count as down."""
REFRESH_SECONDS = 2
"""How long a turn waits for a fresh answer if the last answer can still be used."""
FIRST_ANSWER_SECONDS = 150
"""How long a turn waits if there is no usable answer. That is more than two of Slack's rate limit windows."""
REFRESHES_PER_MINUTE = 20
"""After this many look-ups, the rest of the platform's rate limit is kept for places with no answer yet."""


@dataclass(frozen=True)
class PlaceReadChecker:
    """Answers whether a person can read a place, and whether outsiders can. It caches answers briefly."""

    places: PlaceFinder
    _since_cache: dict[tuple[str, str, str], tuple[float | None, float]] = field(default_factory=dict)
    """For a person, an account and a place: the last result of `readable_since`, and when it was found."""
    _public_cache: dict[str, tuple[set[str], float]] = field(default_factory=dict)
    _outsiders_cache: dict[str, tuple[OutsiderPresence, float]] = field(default_factory=dict)
    _lookup_times: deque[float] = field(default_factory=lambda: deque(maxlen=REFRESHES_PER_MINUTE))
    _lookup_locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    async def readable_since(self, person: Person, place: ChatPlace) -> float | None:
        """Return the time from which the person can read the place, or None if they can't. Raises a `ChannelError`."""
        if self.places.directory.is_admin(person) and not self._is_on_platform(person, place):
            # The operator has no account on that platform, and may read what everyone in the organisation can.
            return 0 if (await place.history.place_info(place.id)).open_to > PlaceVisibility.MEMBERS else None
        access = await AnswerAudience(places=self.places, here=None, reader=person.id).access_to(place)
        return access.since if access else None

    async def readable_places(
        self, person: Person, wanted: Collection[tuple[str, str]], *, fresh: bool
    ) -> dict[tuple[str, str], float]:
        """Return `readable_since` for each (account, place) pair that the person can read.

        A place that can't be checked in time is left out, unless it has a recent answer. With `fresh`, every place is
        checked again.
        """
        now = time.monotonic()
        for key, (_, checked_at) in list(self._since_cache.items()):
            if checked_at < now - LISTING_SECONDS:
                del self._since_cache[key]

        async def check(account: str, place_id: str) -> None:
            if place := self.places.at(account, place_id):
                with suppress(ChannelError):
                    self._since_cache[person.id, place.account, place.id] = (
                        await self.readable_since(person, place),
                        now,
                    )

        public: set[tuple[str, str]] = set()
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                if not (fresh or person.guest):
                    for account in {account for account, _ in wanted}:
                        public |= {(account, place_id) for place_id in await self._public_places(account)}
                unknown = [pair for pair in wanted if pair not in public]
                if not fresh:
                    unknown = [pair for pair in unknown if (person.id, *pair) not in self._since_cache]
                await asyncio.gather(*(check(*pair) for pair in unknown))

        readable: dict[tuple[str, str], float] = {}
        for pair in wanted:
            since = 0 if pair in public else self._since_cache.get((person.id, *pair), (None, 0))[0]
            if since is not None:
                readable[pair] = since
        return readable

    async def shared_since(self, session: Session) -> float:
        """Return the time from which everyone in the session's place can read it, as in a room that hides its past."""
        if not (session.shared and (place := self.places.at(session.account, session.place))):
            return 0
        try:
            access = await AnswerAudience(places=self.places, here=place).access_to(place)
        except ChannelError as error:
            raise ToolError(f"Nothing was searched, because I can't find out who reads this place: {error}.") from None
        return access.since if access else math.inf

    async def outsider_presence(self, session: Session) -> OutsiderPresence | None:
        """Return whether the session's place is shared with the world, or has a guest whom the operator has not let in.

        None means that the caller should ask again, because the platform is down and no prompt could be posted either.
        """
        if not (place := self.places.at(session.account, session.place)):
            return OutsiderPresence.NONE
        asked_at = time.monotonic()
        last, last_at = self._outsiders_cache.get(place.name, (OutsiderPresence.UNKNOWN, -math.inf))
        if last_at < asked_at - OUTSIDERS_SECONDS:
            last = OutsiderPresence.UNKNOWN
        is_rate_limited = len(self._lookup_times) == REFRESHES_PER_MINUTE and self._lookup_times[0] > asked_at - 60
        if is_rate_limited and last is not OutsiderPresence.UNKNOWN:
            return last
        try:
            async with (
                asyncio.timeout(FIRST_ANSWER_SECONDS if last is OutsiderPresence.UNKNOWN else REFRESH_SECONDS),
                self._lookup_locks.setdefault(place.name, asyncio.Lock()),
            ):
                # Turns that wait here together share one look-up, if it began after they asked.
                if self._outsiders_cache.get(place.name, (last, -math.inf))[1] < asked_at:
                    began = time.monotonic()
                    self._lookup_times.append(began)
                    self._outsiders_cache[place.name] = await self._look_up_outsiders(place), began
                return self._outsiders_cache[place.name][0]
        except (ChannelError, TimeoutError) as error:
            log.warning("can't find out who reads a place", place=place.name, cause=str(error))
            is_down = isinstance(error, TimeoutError) and place.channel.problem
            return None if is_down and last is OutsiderPresence.UNKNOWN else last

    async def _look_up_outsiders(self, place: ChatPlace) -> OutsiderPresence:
        """Look up a place's outsiders, and wait out a rate limit or an outage.

        Giving up would cause a prompt, which would stop work that nobody may be there to approve.
        """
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
        if (await place.history.place_info(place.id)).seen_by is PlaceVisibility.WORLD:
            return True
        guests = await place.history.guests(await place.history.members(place.id, invited=True))
        # A Slack guest is let in only by name. On Matrix a glob such as "matrix:*:example.org" names a whole server.
        return not all(
            self.places.directory.admits(Person(guest, "", guest=guest.startswith("slack:"))) for guest in guests
        )

    async def _public_places(self, account: str) -> set[str]:
        places, at = self._public_cache.get(account, (set(), -float(LISTING_SECONDS)))
        if at + LISTING_SECONDS <= time.monotonic():
            places = set()
            with suppress(ChannelError, KeyError):
                places = await self.places.history_readers[account].public_places()
                self._public_cache[account] = places, time.monotonic()
        return places

    def _is_on_platform(self, person: Person, place: ChatPlace) -> bool:
        identities = self.places.directory.identities(person.id)
        return any(identity.startswith(f"{platform_of(place.account)}:") for identity in identities)
