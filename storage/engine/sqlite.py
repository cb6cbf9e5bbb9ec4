"""The SQLite engine: one thread commits the writes in groups, and reads go through aiosqlite."""

import asyncio
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from storage.engine.database import Callback, Database, StorageError, T, run_collecting_callbacks

READERS = 4
GROUP_SECONDS = 0.03
"""A group accepts no more writes after this long, so that a flood does not keep the group's first write waiting."""
_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "skip_autocommit_rollback": True,
    "hide_parameters": True,
    "connect_args": {"timeout": 10, "check_same_thread": False},
}


@dataclass(slots=True)
class _QueuedWrite:
    work: Callable[[sa.Connection], Any]
    done: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None
    callbacks: list[Callback] = field(default_factory=list)


class SqliteDatabase(Database):
    """A `Database` in a SQLite file.

    Writes run on their own thread, so that they share commits and survive a cancelled caller.
    """

    def __init__(self, path: Path) -> None:
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), poolclass=sa.NullPool, **_OPTIONS)
        self._readers = create_async_engine(
            engine.url.set(drivername="sqlite+aiosqlite"),
            pool_size=READERS,
            max_overflow=0,
            pool_timeout=None,
            **_OPTIONS,
        )
        self._reads: set[asyncio.Task[Any]] = set()
        self._conn = engine.connect()
        # `synchronous=FULL`: a power cut must not undo a call's `started` mark or an acknowledged message.
        # `temp_store=MEMORY`: the undo data of a savepoint would otherwise spill into a file of its own.
        # `secure_delete=ON`: overwrite deleted content, which not every build of SQLite does by default.
        for pragma in (
            "journal_mode=WAL",
            "synchronous=FULL",
            "foreign_keys=ON",
            "temp_store=MEMORY",
            "secure_delete=ON",
        ):
            self._conn.exec_driver_sql(f"PRAGMA {pragma}")
        self._loop = asyncio.get_running_loop()
        self._priority_writes: deque[_QueuedWrite] = deque()
        self._normal_writes: deque[_QueuedWrite] = deque()
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._run_writer, name="sqlite-writer", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._closed = True
        self._wakeups.put(False)
        await asyncio.to_thread(self._thread.join)
        await asyncio.gather(*self._reads, return_exceptions=True)
        await self._readers.dispose()
        self._conn.close()

    async def _read(self, work: Callable[[sa.Connection], T]) -> T:
        """Read in a separate task, because SQLAlchemy discards a connection whose statement was cancelled."""
        if self._closed:
            raise StorageError("the database is closed")
        read = asyncio.create_task(self._run_read(work))
        self._reads.add(read)
        read.add_done_callback(self._on_read_done)
        return await asyncio.shield(read)

    async def _run_read(self, work: Callable[[sa.Connection], T]) -> T:
        async with self._readers.connect() as conn:
            return await conn.run_sync(work)

    def _on_read_done(self, read: asyncio.Task[Any]) -> None:
        self._reads.remove(read)
        if not read.cancelled():
            # Retrieve the exception: the caller may be gone, and asyncio would then log the failure.
            read.exception()

    async def _write(self, work: Callable[[sa.Connection], T]) -> T:
        return await self._enqueue(work, self._normal_writes)

    async def _write_with_priority(self, work: Callable[[sa.Connection], T]) -> T:
        return await self._enqueue(work, self._priority_writes)

    def _enqueue(self, work: Callable[[sa.Connection], T], waiting: deque[_QueuedWrite]) -> asyncio.Future[T]:
        if self._closed:
            raise StorageError("the database is closed")
        write = _QueuedWrite(work, self._loop.create_future())
        waiting.append(write)
        # Wake the writer after the loop's current callbacks. If it woke now, it would only wait for the GIL.
        self._loop.call_soon(self._wakeups.put, True)
        return write.done

    def _run_writer(self) -> None:
        running = True
        while running:
            running = self._wakeups.get()
            while self._priority_writes or self._normal_writes:
                self._loop.call_soon_threadsafe(self._deliver_results, self._commit_group())

    def _commit_group(self) -> list[_QueuedWrite]:
        """Run the queued writes in one transaction, and return them with their results or errors."""
        group: list[_QueuedWrite] = []
        execute = self._conn.exec_driver_sql
        try:
            execute("BEGIN IMMEDIATE")
            deadline = time.monotonic() + GROUP_SECONDS
            while waiting := self._priority_writes or self._normal_writes:
                if group and time.monotonic() > deadline:
                    break
                write = waiting.popleft()
                group.append(write)
                self._run_in_savepoint(write)
            execute("COMMIT")
        except DBAPIError as error:
            with suppress(DBAPIError):
                execute("ROLLBACK")
            # If the transaction could not even begin, every queued write has waited for the lock in vain.
            group = group or self._take_all_queued()
            for write in group:
                write.error = write.error or StorageError(str(error.orig))
                write.callbacks = []
        return group

    def _run_in_savepoint(self, write: _QueuedWrite) -> None:
        """Run one write, so that its failure does not undo the others of its group."""
        execute = self._conn.exec_driver_sql
        execute("SAVEPOINT write")
        try:
            write.result, write.callbacks = run_collecting_callbacks(self._conn, write.work)
        except Exception as error:
            write.error = error
            execute("ROLLBACK TO write")
        execute("RELEASE write")

    def _take_all_queued(self) -> list[_QueuedWrite]:
        queues = (self._priority_writes, self._normal_writes)
        return [waiting.popleft() for waiting in queues for _ in range(len(waiting))]

    def _deliver_results(self, group: list[_QueuedWrite]) -> None:
        for write in group:
            if write.done.cancelled():
                pass
            elif write.error:
                write.done.set_exception(write.error)
            else:
                write.done.set_result(write.result)
            for callback in write.callbacks:
                callback()
