"""Looks up the display names of places for the console. A session stores only the names that the config needs."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from bot.config.accounts import platform_of
from channels.base import Channel, ChannelError
from channels.history import HasHistory

CACHE_SECONDS = 300
FETCH_TIMEOUT_SECONDS = 2


@dataclass
class PlaceTitleCache:
    """Caches the titles of all places, such as `#general`, for a few minutes."""

    channels: Mapping[str, Channel]
    _titles: dict[str, str] = field(default_factory=dict)
    _expires_at: float = 0

    async def get(self) -> Mapping[str, str]:
        """Return the titles by place name, such as `slack:C123`. A title that cannot be fetched in time is missing."""
        if time.monotonic() >= self._expires_at:
            self._expires_at = time.monotonic() + CACHE_SECONDS
            await asyncio.gather(*(self._fetch_titles(account, channel) for account, channel in self.channels.items()))
        return dict(self._titles)

    async def _fetch_titles(self, account: str, channel: Channel) -> None:
        platform = platform_of(account)
        with suppress(ChannelError, TimeoutError):
            async with asyncio.timeout(FETCH_TIMEOUT_SECONDS):
                listed = await channel.history_reader.places() if isinstance(channel, HasHistory) else {}
            prefix = "#" if platform == "slack" else ""
            self._titles |= {f"{platform}:{place}": prefix + names[0] for place, names in listed.items() if names}
