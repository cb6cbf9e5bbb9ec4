"""Hands out a server's slots: to people before background work, and to whoever has the fewest.

When the server refuses calls because too many are running, fewer slots are handed out for a while.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

LOWERED_SECONDS = 10.0
"""How long a lowered limit stays before it begins to grow."""
DOUBLING_SECONDS = 5.0


class Displaced(Exception):
    """The call has had to give its slot to a person."""


class Slots:
    def __init__(self, count: int) -> None:
        self.count = count
        self._lowered: tuple[int, float] | None = None
        """The limit after the last refusal, and the time of that refusal."""
        self._timer: asyncio.TimerHandle | None = None
        self._held: Counter[str] = Counter()
        self._in_use = self._in_background = 0
        self._yielding: list[asyncio.Timeout] = []
        # For people and for background work: each owner's queue, the one that was served last at the end.
        self._queues: dict[bool, dict[str, deque[asyncio.Future[None]]]] = {False: {}, True: {}}

    @property
    def limit(self) -> int:
        """How many calls may run now. It is below `count` after the server has refused calls."""
        if not self._lowered:
            return self.count
        limit, at = self._lowered
        doublings = max(time.monotonic() - at - LOWERED_SECONDS, 0) / DOUBLING_SECONDS
        return min(self.count, int(limit * 2 ** min(doublings, 20)))

    def lower(self) -> bool:
        """Lower the limit to the number of other running calls. The refused call must still hold its slot.

        Returns False if there are no others, since the refusal then says nothing of how many calls are allowed.
        """
        if others := self.in_use - 1:
            self._lowered = min(self.limit, others), time.monotonic()
        return others > 0

    def resize(self, count: int) -> None:
        """For a reload. The calls that are running keep their slots, and count against the new number."""
        self.count = count
        self._hand_out()

    @property
    def in_use(self) -> int:
        return self._in_use

    @property
    def waiting(self) -> int:
        """Safe to ask from another thread."""
        return sum(len(queue) for queues in self._queues.values() for queue in list(queues.values()))

    @asynccontextmanager
    async def hold(self, owner: str, *, background: bool, yields: bool = False) -> AsyncIterator[None]:
        granted = asyncio.get_running_loop().create_future()
        self._queues[background].setdefault(owner, deque()).append(granted)
        self._hand_out()
        if not (granted.done() or background) and self._yielding:
            self._yielding.pop().reschedule(0)
        tenure = asyncio.timeout(None)
        try:
            await granted
            async with tenure:
                if yields:
                    self._yielding.append(tenure)
                yield
        except TimeoutError:
            if tenure.expired():
                raise Displaced from None
            raise
        finally:
            if tenure in self._yielding:
                self._yielding.remove(tenure)
            if not granted.cancelled():
                self._count(owner, background, -1)
                self._hand_out()

    def _hand_out(self) -> None:
        for background, queues in self._queues.items():
            while queues and self._has_room(background):
                owner = min(queues, key=self._held.__getitem__)
                queue = queues.pop(owner)
                if not (granted := queue.popleft()).cancelled():
                    granted.set_result(None)
                    self._count(owner, background, 1)
                if queue:
                    queues[owner] = queue
        if not self._timer and any(self._queues.values()) and self.limit < self.count:
            self._timer = asyncio.get_running_loop().call_later(1, self._hand_out_as_the_limit_grows)

    def _hand_out_as_the_limit_grows(self) -> None:
        self._timer = None
        self._hand_out()

    def _has_room(self, background: bool) -> bool:
        """A call can't be taken back, so background work leaves a quarter free for whoever may come."""
        limit = self.limit
        return self._in_use < limit and not (background and self._in_background >= limit - limit // 4)

    def _count(self, owner: str, background: bool, change: int) -> None:
        self._in_use += change
        if background:
            self._in_background += change
        self._held[owner] += change
        if not self._held[owner]:
            del self._held[owner]
