"""Shows that the bot is working in a Matrix room, as typing, which no rate limit counts."""

import math
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from channels.base import ChannelError
from channels.matrix.api import MatrixApi

TYPING_SECONDS = 30


@dataclass(frozen=True)
class TypingIndicator:
    """Turns the bot's typing notice on and off, and renews it before it expires."""

    api: MatrixApi
    me: str
    _typing_since: dict[str, float] = field(default_factory=dict)

    async def show_in(self, rooms: Collection[str]) -> None:
        """Show typing in exactly these rooms."""
        for room_id in {*rooms, *self._typing_since}:
            typing = room_id in rooms
            if typing and time.monotonic() < self._typing_since.get(room_id, -math.inf) + TYPING_SECONDS / 2:
                continue
            if typing:
                self._typing_since[room_id] = time.monotonic()
            else:
                self._typing_since.pop(room_id, None)
            with suppress(ChannelError):
                state = {"typing": typing, "timeout": TYPING_SECONDS * 1000}
                await self.api.call("PUT", "rooms", room_id, "typing", self.me, json=state, seconds=5)
