"""The sign that the bot is at it: typing, which no rate limit counts."""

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
    api: MatrixApi
    me: str
    _typing_since: dict[str, float] = field(default_factory=dict)

    async def show_in(self, rooms: Collection[str]) -> None:
        for room_id in {*rooms, *self._typing_since}:
            typing = room_id in rooms
            if typing and time.monotonic() < self._typing_since.get(room_id, -math.inf) + TYPING_SECONDS / 2:
                continue
            self._typing_since[room_id] = time.monotonic()
            if not typing:
                del self._typing_since[room_id]
            with suppress(ChannelError):
                state = {"typing": typing, "timeout": TYPING_SECONDS * 1000}
                await self.api.call("PUT", "rooms", room_id, "typing", self.me, json=state, seconds=5)
