"""Which of the events in hand a new one must wait for."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from bot.bridge.addressing import Intent, top_level
from channels.base import ChannelEvent

_Task = asyncio.Task[None]
_Key = tuple[str, str, str]


class Lanes:
    """A stop or a decision starts at once. Anything else follows its thread's earlier events."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._in_hand: set[int] = set()
        self._lanes: dict[_Key, list[_Task]] = {}

    def in_hand(self) -> frozenset[int]:
        return frozenset(self._in_hand)

    def start(
        self, arrival_id: int, event: ChannelEvent, intent: Intent, handle: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        ordinary = ("ordinary", event.place, event.thread)
        urgent_in_thread = ("urgent", event.place, event.thread)
        urgent_at_large = ("urgent by", event.place, event.sender)
        if intent.urgent:
            key, ahead = urgent_at_large if top_level(event) else urgent_in_thread, []
        else:
            urgent = [*self._lanes.get(urgent_in_thread, ()), *self._lanes.get(urgent_at_large, ())]
            key, ahead = ordinary, self._lanes.get(ordinary, [])[-1:] + urgent

        async def in_turn() -> None:
            if ahead:
                await asyncio.wait(ahead)
            await handle()

        def release(task: _Task) -> None:
            self._in_hand.remove(arrival_id)
            self._lanes[key].remove(task)
            if not self._lanes[key]:
                del self._lanes[key]

        task = self._group.create_task(in_turn())
        task.add_done_callback(release)
        self._in_hand.add(arrival_id)
        self._lanes.setdefault(key, []).append(task)
