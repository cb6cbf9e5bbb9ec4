"""Looks up a place's name and topic for the model, and keeps them for a few minutes."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from weakref import WeakValueDictionary

from agent.context.time_and_place import PlaceDetails
from bot.runtime.places.finder import PlaceFinder
from channels.base import ChannelError
from storage.records import Session

KEEP_SECONDS = 300
RETRY_SECONDS = 30
WAIT_SECONDS = 2
LOOKUPS_PER_MINUTE = 15
"""The rest of the platform's rate limit is kept for the checks of who may read a place."""


class PlaceDetailsCache:
    def __init__(self, places: PlaceFinder) -> None:
        self._places = places
        self._known: dict[str, tuple[PlaceDetails, float]] = {}
        self._looked_at: deque[float] = deque(maxlen=LOOKUPS_PER_MINUTE)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, session: Session) -> PlaceDetails:
        """While the platform is slow or down, the last answer stands, or the turn goes on without one."""
        if session.direct_with or not (place := self._places.at(session.account, session.place)):
            return PlaceDetails()
        async with self._locks.setdefault(place.name, asyncio.Lock()):
            now = time.monotonic()
            details, until = self._known.get(place.name, (PlaceDetails(), now))
            busy = len(self._looked_at) == LOOKUPS_PER_MINUTE and self._looked_at[0] > now - 60
            if now < until or busy:
                return details
            self._looked_at.append(now)
            until = now + RETRY_SECONDS
            with suppress(ChannelError, TimeoutError):
                async with asyncio.timeout(WAIT_SECONDS):
                    place_info = await place.archive.place_info(place.id)
                details, until = PlaceDetails(place_info.title, place_info.topic), now + KEEP_SECONDS
            self._known[place.name] = details, until
            return details
