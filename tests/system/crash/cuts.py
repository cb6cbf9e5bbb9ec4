"""The boundaries that one process crosses, which are its commits and its sends, and what can befall it there."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, is_dataclass
from enum import StrEnum

from storage.engine.database import StorageError
from storage.engine.postgres import PostgresDatabase

STALL_SECONDS = 0.05
"""How long a process stands before the boundary where it dies, so that whatever fails to wait for that gets ahead."""


class Fault(StrEnum):
    DIES_BEFORE = "dies before"
    DIES_AFTER = "dies after"
    ROLLED_BACK = "loses the database before"
    COMMITTED = "loses the database after"


CRASHES = (Fault.DIES_BEFORE, Fault.DIES_AFTER)
LOSSES = (Fault.ROLLED_BACK, Fault.COMMITTED)


@dataclass(frozen=True)
class Point:
    stage: str
    what: str
    number: int

    @property
    def is_commit(self):
        return self.what.startswith("commit")

    @property
    def is_periodic(self):
        """Whether a replica's clock brings it about. Its first look at the queue and the slots is not of these."""
        irregular = self.number > 1 and self.what.endswith((".execute()", "._declare()"))
        return irregular or self.what.endswith((" renew()", " take()", " prune()", "._queue_due_sessions()"))

    def __str__(self):
        return f"{self.what} #{self.number} of {self.stage!r}"


class Dead(Exception):
    pass


class Trail:
    """The points crossed so far, through all restarts. `plan(point)` names the fault to strike there, if any."""

    def __init__(self, plan=lambda point: None):
        self.plan = plan
        self.stage = "start"
        self.points = []
        self.struck = []
        self._counts = Counter()

    def cross(self, what):
        # A reaction follows its message by the clock, so it can fall into any stage.
        stage = "any stage" if what == "send reactions.add" else self.stage
        self._counts[stage, what] += 1
        self.points.append(point := Point(stage, what, self._counts[stage, what]))
        if fault := self.plan(point):
            self.struck.append((fault, point))
        return fault


class Life:
    """A process from its start to its death. It crosses one boundary at a time, so none is half crossed at a cut."""

    def __init__(self, trail):
        self.dead = asyncio.Event()
        self._trail = trail
        self._one_at_a_time = asyncio.Lock()

    async def kill(self):
        async with self._one_at_a_time:
            self.dead.set()

    @asynccontextmanager
    async def crossing(self, what):
        """Raises `Dead` in place of the block, or after it. The dead cross nothing, whatever they still try."""
        async with self._one_at_a_time:
            if self.dead.is_set():
                raise Dead
            if (fault := self._trail.cross(what)) is not Fault.DIES_BEFORE:
                try:
                    yield fault
                finally:
                    if fault is Fault.DIES_AFTER:
                        self.dead.set()
        if fault is Fault.DIES_BEFORE:
            try:
                await asyncio.sleep(STALL_SECONDS)
            finally:
                await self.kill()
        if fault in CRASHES:
            raise Dead

    def wrap(self, db):
        """Makes a boundary of each of the database's writes."""
        write, in_order = db.write, asyncio.Lock()

        async def cross(fn, *arguments, **options):
            def unannounced(conn):
                fn(conn, *arguments, **options)
                conn.info["after_commit"].clear()  # The process does not know that it has committed.

            try:
                async with in_order, self.crossing(_name(fn, arguments)) as fault:
                    if fault not in LOSSES:
                        return await write(fn, *arguments, **options)
                    if fault is Fault.COMMITTED:
                        await write(unannounced)
            except Dead:
                pass
            raise StorageError("the connection was lost")

        # As the database's own does, a write goes on when its caller is cancelled.
        async def shielded(*arguments, **options):
            task = asyncio.create_task(cross(*arguments, **options))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            return await asyncio.shield(task)

        db.write = shielded
        if isinstance(db, PostgresDatabase):
            connect = db.with_own_connections
            db.with_own_connections = lambda *arguments, **options: self.wrap(connect(*arguments, **options))
        return db


def _name(fn, arguments):
    records = (type(each).__name__ for each in arguments if is_dataclass(each))
    return f"commit {getattr(fn, 'func', fn).__qualname__.replace('.<locals>', '')}({', '.join(records)})"
