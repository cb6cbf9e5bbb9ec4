"""Hands out the upstreams' slots across a cluster, by the rules of `agent.models.slots`."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from agent.dispatch.contract import Bell, Dispatcher, Topic
from agent.models.slots import Displaced, Slots
from storage import claims
from storage.columns import new_id
from storage.database import Database, StorageError
from storage.records import Claim, ClaimState

SLOTS = "slots"
LOOK_SECONDS = 1.0
"""How often a replica with claims looks unasked, since a dead one rings no bell."""


@dataclass
class _Call:
    claim: Claim
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    tenure: asyncio.Timeout | None = None


class SlotKeeper:
    """Declares all of this replica's claims at once, so a write that fails is mended by the next."""

    def __init__(self, db: Database, dispatcher: Dispatcher, replica: str) -> None:
        self.replica = replica
        self.counts: dict[str, int] = {}
        self.calls: dict[str, _Call] = {}
        self.bell = Bell()
        self._db = db
        self._dispatcher = dispatcher

    async def run(self) -> None:
        with self._dispatcher.listen(SLOTS, Topic.DUE) as self.bell:
            declared = False
            while True:
                if (mine := [each.claim for each in self.calls.values()]) or declared:
                    declared = True
                    with suppress(StorageError):
                        self._adopt(await self._db.write(self._declare, mine, dict(self.counts)))
                        declared = bool(mine)
                await self.bell.wait(LOOK_SECONDS if declared else None)

    def _declare(self, conn: Connection, mine: Sequence[Claim], counts: Mapping[str, int]) -> list[Claim]:
        every = claims.declare(conn, self.replica, mine)
        changed = [
            c for name, count in counts.items() for c in hand_out([c for c in every if c.upstream == name], count)
        ]
        for state in (ClaimState.HELD, ClaimState.DISPLACED):
            claims.set_state(conn, [each.id for each in changed if each.state is state], state)
        if any(each.replica != self.replica for each in changed):
            self._dispatcher.signal(conn, Topic.DUE, SLOTS)
        return [*every, *changed]

    def _adopt(self, stored: Sequence[Claim]) -> None:
        for claim in stored:
            if (call := self.calls.get(claim.id)) and claim.state is not ClaimState.WAITING:
                call.claim = claim
                call.granted.set()
                if claim.state is ClaimState.DISPLACED and call.tenure and not call.tenure.expired():
                    call.tenure.reschedule(0)


class SharedSlots(Slots):
    """`count` is the whole cluster's. `limit`, `in_use` and `waiting` are this replica's."""

    def __init__(self, keeper: SlotKeeper, upstream: str, count: int) -> None:
        super().__init__(count)
        keeper.counts[upstream] = count
        self._keeper = keeper
        self._upstream = upstream

    def resize(self, count: int) -> None:
        super().resize(count)
        self._keeper.counts[self._upstream] = count

    @property
    def in_use(self) -> int:
        return self._calls(granted=True)

    @property
    def waiting(self) -> int:
        return super().waiting + self._calls(granted=False)

    @asynccontextmanager
    async def hold(self, owner: str, *, background: bool, yields: bool = False) -> AsyncIterator[None]:
        """A call needs one of this replica's slots first, so that a lowered limit holds."""
        async with (
            super().hold(owner, background=background, yields=yields),
            self._hold_in_cluster(owner, background=background, yields=yields),
        ):
            yield

    def _has_room(self, background: bool) -> bool:
        """With the limit at its full size, calls wait in the cluster's queue alone, which is fair across replicas."""
        return self.limit == self.count or super()._has_room(background)

    @asynccontextmanager
    async def _hold_in_cluster(self, owner: str, *, background: bool, yields: bool) -> AsyncIterator[None]:
        keeper, key, tenure = self._keeper, new_id(), asyncio.timeout(None)
        claim = Claim(key, self._upstream, keeper.replica, owner, background, yields, time.time())
        call = keeper.calls[key] = _Call(claim)
        keeper.bell.ring()
        try:
            async with tenure as call.tenure:
                await call.granted.wait()
                yield
        except TimeoutError:
            if tenure.expired():
                raise Displaced from None
            raise
        finally:
            del keeper.calls[key]
            keeper.bell.ring()

    def _calls(self, *, granted: bool) -> int:
        calls = list(self._keeper.calls.values())
        return sum(each.claim.upstream == self._upstream and each.granted.is_set() == granted for each in calls)


def hand_out(every: Sequence[Claim], count: int) -> list[Claim]:
    """Takes one upstream's claims, oldest first, and gives those that change."""
    waiting = [each for each in every if each.state is ClaimState.WAITING]
    held = [each for each in every if each.state is not ClaimState.WAITING]
    owners, changed = Counter(each.owner for each in held), []
    room_in_background = count - count // 4 - sum(each.background for each in held)
    for _ in range(min(count - len(held), len(waiting))):
        claim = min(waiting, key=lambda each: (each.background, owners[each.owner]))
        if claim.background and (room_in_background := room_in_background - 1) < 0:
            break
        waiting.remove(claim)
        owners[claim.owner] += 1
        changed.append(replace(claim, state=ClaimState.HELD))
    short = sum(not each.background for each in waiting) - sum(each.state is ClaimState.DISPLACED for each in held)
    yielding = [each for each in reversed(held) if each.yields and each.state is ClaimState.HELD]
    return changed + [replace(each, state=ClaimState.DISPLACED) for each in yielding[: max(short, 0)]]
