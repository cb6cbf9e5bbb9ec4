"""Shares each upstream's slots among the replicas of a cluster, by the same rules as `ConcurrencyLimiter`.

Every call that wants a slot has a claim in the database. Whichever replica writes its claims also grants free slots.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, Wakeup, WakeupTopic
from agent.llm.limits.concurrency import ConcurrencyLimiter, PreemptedError, max_background_calls
from storage.cluster import claims
from storage.engine.database import Database, StorageError
from storage.records import ClaimState, SlotClaim
from storage.schema.columns import new_id

WAKEUP_KEY = "slots"
POLL_SECONDS = 1.0
"""How often a replica with claims checks them without a wake-up. A replica that dies frees its slots silently."""


@dataclass
class _LocalCall:
    """A call on this replica that holds a slot or waits for one."""

    claim: SlotClaim
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    preemption: asyncio.Timeout | None = None
    """A timeout around the call. Making it expire interrupts the call."""


class SlotClaimSynchroniser:
    """Writes this replica's slot claims to the database, and tells its calls when they are granted or preempted.

    Each write states all of the replica's claims, so the next write repairs one that failed.
    """

    def __init__(self, db: Database, dispatcher: Dispatcher, replica: str) -> None:
        self.replica = replica
        self.slot_counts: dict[str, int] = {}
        """The number of slots, by upstream."""
        self.calls: dict[str, _LocalCall] = {}
        """This replica's calls, by the id of their claims."""
        self.wakeup = Wakeup()
        self._db = db
        self._dispatcher = dispatcher

    async def run(self) -> None:
        """Keep the database in step with `calls` until cancelled."""
        with self._dispatcher.listen(WAKEUP_KEY, WakeupTopic.DUE) as self.wakeup:
            may_have_rows = False
            while True:
                own_claims = [call.claim for call in self.calls.values()]
                if own_claims or may_have_rows:
                    may_have_rows = True
                    with suppress(StorageError):
                        stored = await self._db.write(self._write_and_allocate, own_claims, dict(self.slot_counts))
                        self._apply_to_calls(stored)
                        may_have_rows = bool(own_claims)
                await self.wakeup.wait(POLL_SECONDS if may_have_rows else None)

    def _write_and_allocate(
        self, conn: Connection, own_claims: Sequence[SlotClaim], slot_counts: Mapping[str, int]
    ) -> list[SlotClaim]:
        """Store this replica's claims, and allocate slots. Returns all claims, followed by those that changed."""
        all_claims = claims.sync(conn, self.replica, own_claims)
        changed: list[SlotClaim] = []
        for upstream, count in slot_counts.items():
            changed += _allocate_slots([claim for claim in all_claims if claim.upstream == upstream], count)
        for state in (ClaimState.HELD, ClaimState.DISPLACED):
            claims.set_state(conn, [claim.id for claim in changed if claim.state is state], state)
        if any(claim.replica != self.replica for claim in changed):
            self._dispatcher.signal(conn, WakeupTopic.DUE, WAKEUP_KEY)
        return [*all_claims, *changed]

    def _apply_to_calls(self, stored: Sequence[SlotClaim]) -> None:
        for claim in stored:
            call = self.calls.get(claim.id)
            if not call or claim.state is ClaimState.WAITING:
                continue
            call.claim = claim
            call.granted.set()
            if claim.state is ClaimState.DISPLACED and call.preemption and not call.preemption.expired():
                call.preemption.reschedule(0)


class ClusterConcurrencyLimiter(ConcurrencyLimiter):
    """A `ConcurrencyLimiter` whose slots are shared by all replicas.

    `count` is for the whole cluster. `limit`, `in_use` and `waiting` are for this replica.
    """

    def __init__(self, synchroniser: SlotClaimSynchroniser, upstream: str, count: int) -> None:
        super().__init__(count)
        synchroniser.slot_counts[upstream] = count
        self._synchroniser = synchroniser
        self._upstream = upstream

    @property
    def in_use(self) -> int:
        return self._count_calls(granted=True)

    @property
    def waiting(self) -> int:
        return super().waiting + self._count_calls(granted=False)

    def resize(self, count: int) -> None:
        super().resize(count)
        self._synchroniser.slot_counts[self._upstream] = count

    @asynccontextmanager
    async def hold(self, owner: str, *, background: bool, yields: bool = False) -> AsyncIterator[None]:
        """Hold a slot of this replica and then one of the cluster. The first makes a lowered limit take effect."""
        async with (
            super().hold(owner, background=background, yields=yields),
            self._hold_in_cluster(owner, background=background, yields=yields),
        ):
            yield

    def _has_room(self, background: bool) -> bool:
        # Unless the limit is lowered, calls wait only in the cluster's queue, which is fair across replicas.
        return self.limit == self.count or super()._has_room(background)

    @asynccontextmanager
    async def _hold_in_cluster(self, owner: str, *, background: bool, yields: bool) -> AsyncIterator[None]:
        synchroniser = self._synchroniser
        claim = SlotClaim(
            id=new_id(),
            upstream=self._upstream,
            replica=synchroniser.replica,
            owner=owner,
            background=background,
            yields=yields,
            asked_at=time.time(),
        )
        call = _LocalCall(claim)
        synchroniser.calls[claim.id] = call
        synchroniser.wakeup.notify()
        preemption = asyncio.timeout(None)
        try:
            async with preemption as call.preemption:
                await call.granted.wait()
                yield
        except TimeoutError:
            if preemption.expired():
                raise PreemptedError from None
            raise
        finally:
            del synchroniser.calls[claim.id]
            synchroniser.wakeup.notify()

    def _count_calls(self, *, granted: bool) -> int:
        calls = list(self._synchroniser.calls.values())
        return sum(call.claim.upstream == self._upstream and call.granted.is_set() == granted for call in calls)


def _allocate_slots(upstream_claims: Sequence[SlotClaim], count: int) -> list[SlotClaim]:
    """Take one upstream's claims, oldest first, and return those that are now granted or preempted."""
    waiting = [claim for claim in upstream_claims if claim.state is ClaimState.WAITING]
    held = [claim for claim in upstream_claims if claim.state is not ClaimState.WAITING]
    held_by_owner = Counter(claim.owner for claim in held)
    background_room = max_background_calls(count) - sum(claim.background for claim in held)
    granted = []
    for _ in range(min(count - len(held), len(waiting))):
        chosen = min(waiting, key=lambda claim: (claim.background, held_by_owner[claim.owner]))
        if chosen.background:
            if background_room <= 0:
                break
            background_room -= 1
        waiting.remove(chosen)
        held_by_owner[chosen.owner] += 1
        granted.append(replace(chosen, state=ClaimState.HELD))
    return granted + _preempt_for_people(waiting, held)


def _preempt_for_people(waiting: Sequence[SlotClaim], held: Sequence[SlotClaim]) -> list[SlotClaim]:
    """Preempt the newest calls that allow it, until a slot is being freed for each waiting person."""
    waiting_people = sum(not claim.background for claim in waiting)
    being_freed = sum(claim.state is ClaimState.DISPLACED for claim in held)
    candidates = [claim for claim in reversed(held) if claim.yields and claim.state is ClaimState.HELD]
    return [replace(claim, state=ClaimState.DISPLACED) for claim in candidates[: max(waiting_people - being_freed, 0)]]
