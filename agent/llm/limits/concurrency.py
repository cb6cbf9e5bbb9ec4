"""Limits how many calls run at once on one model server."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

LOWERED_SECONDS = 10.0
"""How long a lowered limit stays before it begins to grow."""
DOUBLING_SECONDS = 5.0
"""How long a growing limit takes to double."""


class PreemptedError(Exception):
    """A background call was interrupted, because a person's call needed its slot."""


def max_background_calls(limit: int) -> int:
    """Return how many of `limit` slots background work may fill.

    Most calls can't be preempted, so a quarter of the slots stays free for people who may come.
    """
    return limit - limit // 4


class ConcurrencyLimiter:
    """Hands out an upstream's slots fairly: to people before background work, and to whoever holds the fewest.

    When the server refuses calls because too many are running, fewer slots are handed out for a while.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        """The configured number of slots."""
        self._lowered: tuple[int, float] | None = None
        """The limit after the last refusal, and the time of that refusal."""
        self._growth_timer: asyncio.TimerHandle | None = None
        self._held_by_owner: Counter[str] = Counter()
        self._in_use = 0
        self._in_background = 0
        self._preemptions: list[asyncio.Timeout] = []
        """A timeout around each running call that may be preempted. Making it expire interrupts the call."""
        self._queues: dict[bool, dict[str, deque[asyncio.Future[None]]]] = {False: {}, True: {}}
        """Each owner's waiting calls, for people (False) and background work (True). A served owner goes last."""

    @property
    def limit(self) -> int:
        """How many calls may run now. It is below `count` after the server has refused calls."""
        if not self._lowered:
            return self.count
        lowered_to, lowered_at = self._lowered
        doublings = max(time.monotonic() - lowered_at - LOWERED_SECONDS, 0) / DOUBLING_SECONDS
        return min(self.count, int(lowered_to * 2 ** min(doublings, 20)))

    @property
    def in_use(self) -> int:
        return self._in_use

    @property
    def waiting(self) -> int:
        """How many calls are waiting for a slot. Another thread may read this."""
        return sum(len(queue) for queues in self._queues.values() for queue in list(queues.values()))

    def lower_limit(self) -> bool:
        """Lower the limit to the number of other running calls. The refused call must still hold its slot.

        Returns False if there are no others, since the refusal then says nothing about how many calls are allowed.
        """
        others = self.in_use - 1
        if others:
            self._lowered = min(self.limit, others), time.monotonic()
        return others > 0

    def resize(self, count: int) -> None:
        """Change the number of slots at a reload. Running calls keep their slots, and count against the new number."""
        self.count = count
        self._grant_slots()

    @asynccontextmanager
    async def hold(self, owner: str, *, background: bool, yields: bool = False) -> AsyncIterator[None]:
        """Wait for a slot, and hold it while the block runs.

        With `yields`, the block is interrupted by `PreemptedError` when a person would otherwise have to wait.
        """
        granted = asyncio.get_running_loop().create_future()
        self._queues[background].setdefault(owner, deque()).append(granted)
        self._grant_slots()
        person_must_wait = not (granted.done() or background)
        if person_must_wait and self._preemptions:
            self._preemptions.pop().reschedule(0)
        preemption = asyncio.timeout(None)
        try:
            await granted
            async with preemption:
                if yields:
                    self._preemptions.append(preemption)
                yield
        except TimeoutError:
            if preemption.expired():
                raise PreemptedError from None
            raise
        finally:
            if preemption in self._preemptions:
                self._preemptions.remove(preemption)
            if not granted.cancelled():
                self._update_counts(owner, background, -1)
                self._grant_slots()

    def _grant_slots(self) -> None:
        for background, queues in self._queues.items():
            while queues and self._has_room(background):
                owner = min(queues, key=self._held_by_owner.__getitem__)
                queue = queues.pop(owner)
                granted = queue.popleft()
                if not granted.cancelled():
                    granted.set_result(None)
                    self._update_counts(owner, background, 1)
                if queue:
                    queues[owner] = queue
        # A lowered limit grows with time alone, so no other event would wake the waiting calls.
        if not self._growth_timer and any(self._queues.values()) and self.limit < self.count:
            self._growth_timer = asyncio.get_running_loop().call_later(1, self._on_growth_timer)

    def _on_growth_timer(self) -> None:
        self._growth_timer = None
        self._grant_slots()

    def _has_room(self, background: bool) -> bool:
        limit = self.limit
        if background and self._in_background >= max_background_calls(limit):
            return False
        return self._in_use < limit

    def _update_counts(self, owner: str, background: bool, change: int) -> None:
        self._in_use += change
        if background:
            self._in_background += change
        self._held_by_owner[owner] += change
        if not self._held_by_owner[owner]:
            del self._held_by_owner[owner]
