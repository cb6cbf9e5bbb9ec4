"""Looks up a place's title and topic for the model's prompt."""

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
    """Caches each place's title and topic for a few minutes, and limits how often they are looked up."""

    def __init__(self, places: PlaceFinder) -> None:
        self._places = places
        self._cache: dict[str, tuple[PlaceDetails, float]] = {}
        self._lookup_times: deque[float] = deque(maxlen=LOOKUPS_PER_MINUTE)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, session: Session) -> PlaceDetails:
        """Return the details of the session's place. While the platform is slow or down, they may be old or empty."""
        if session.direct_with or not (place := self._places.at(session.account, session.place)):
            return PlaceDetails()
        async with self._locks.setdefault(place.name, asyncio.Lock()):
            now = time.monotonic()
            details, until = self._cache.get(place.name, (PlaceDetails(), now))
            is_rate_limited = len(self._lookup_times) == LOOKUPS_PER_MINUTE and self._lookup_times[0] > now - 60
            if now < until or is_rate_limited:
                return details
            self._lookup_times.append(now)
            until = now + RETRY_SECONDS
            with suppress(ChannelError, TimeoutError):
                async with asyncio.timeout(WAIT_SECONDS):
                    place_info = await place.history.place_info(place.id)
                details = PlaceDetails(place_info.title, place_info.topic)
                until = now + KEEP_SECONDS
            self._cache[place.name] = details, until
            return details
