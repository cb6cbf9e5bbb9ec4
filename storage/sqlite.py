"""SQLite: one thread commits the writes in groups, and the reads go through aiosqlite."""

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

from storage.database import Callback, Database, StorageError, T, run_collecting

READERS = 4
GROUP_SECONDS = 0.03
"""A group takes on no further write after this long, so that its first is not kept waiting by a flood."""
_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",
    "skip_autocommit_rollback": True,
    "hide_parameters": True,
    "connect_args": {"timeout": 10, "check_same_thread": False},
}


@dataclass(slots=True)
class _Write:
    work: Callable[[sa.Connection], Any]
    done: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None
    callbacks: list[Callback] = field(default_factory=list)


class Sqlite(Database):
    """Writes have a thread of their own, so that they share commits and outlast a cancelled caller."""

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
        # FULL, because a power cut must not undo a call's `started` mark or an acknowledged message.
        # `temp_store` is for what a savepoint could undo, which would otherwise spill into a file of its own.
        # `secure_delete` writes over what is deleted, which not every build of SQLite does by itself.
        for pragma in (
            "journal_mode=WAL",
            "synchronous=FULL",
            "foreign_keys=ON",
            "temp_store=MEMORY",
            "secure_delete=ON",
        ):
            self._conn.exec_driver_sql(f"PRAGMA {pragma}")
        self._loop = asyncio.get_running_loop()
        self._urgent: deque[_Write] = deque()
        self._others: deque[_Write] = deque()
        self._nudges: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="sqlite-writer", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._closed = True
        self._nudges.put(False)
        await asyncio.to_thread(self._thread.join)
        await asyncio.gather(*self._reads, return_exceptions=True)
        await self._readers.dispose()
        self._conn.close()

    async def _look(self, work: Callable[[sa.Connection], T]) -> T:
        """In a task of its own, because SQLAlchemy throws away a connection whose statement was cancelled."""
        if self._closed:
            raise StorageError("the database is closed")
        self._reads.add(read := asyncio.create_task(self._read(work)))
        read.add_done_callback(self._forget)
        return await asyncio.shield(read)

    async def _read(self, work: Callable[[sa.Connection], T]) -> T:
        async with self._readers.connect() as conn:
            return await conn.run_sync(work)

    def _forget(self, read: asyncio.Task[Any]) -> None:
        self._reads.remove(read)
        if not read.cancelled():
            read.exception()  # Its caller may be gone, and asyncio would then log the failure.

    async def _commit(self, work: Callable[[sa.Connection], T]) -> T:
        return await self._enqueue(work, self._others)

    async def _commit_first(self, work: Callable[[sa.Connection], T]) -> T:
        return await self._enqueue(work, self._urgent)

    def _enqueue(self, work: Callable[[sa.Connection], T], line: deque[_Write]) -> asyncio.Future[T]:
        if self._closed:
            raise StorageError("the database is closed")
        line.append(write := _Write(work, self._loop.create_future()))
        # Once the loop has done what it has in hand. Woken now, the writer would only wait for the interpreter.
        self._loop.call_soon(self._nudges.put, True)
        return write.done

    def _serve(self) -> None:
        going_on = True
        while going_on:
            going_on = self._nudges.get()
            while self._urgent or self._others:
                self._loop.call_soon_threadsafe(self._report, self._commit_group())

    def _commit_group(self) -> list[_Write]:
        group: list[_Write] = []
        execute = self._conn.exec_driver_sql
        try:
            execute("BEGIN IMMEDIATE")
            until = time.monotonic() + GROUP_SECONDS
            while (line := self._urgent or self._others) and not (group and time.monotonic() > until):
                group.append(write := line.popleft())
                execute("SAVEPOINT write")
                try:
                    write.result, write.callbacks = run_collecting(self._conn, write.work)
                except Exception as error:
                    write.error = error
                    execute("ROLLBACK TO write")
                execute("RELEASE write")
            execute("COMMIT")
        except DBAPIError as error:
            with suppress(DBAPIError):
                execute("ROLLBACK")
            # If it could not even begin, then all that wait have waited for the lock in vain.
            group = group or [line.popleft() for line in (self._urgent, self._others) for _ in range(len(line))]
            for write in group:
                write.error, write.callbacks = write.error or StorageError(str(error.orig)), []
        return group

    def _report(self, group: list[_Write]) -> None:
        for write in group:
            if write.done.cancelled():
                pass
            elif write.error:
                write.done.set_exception(write.error)
            else:
                write.done.set_result(write.result)
            for callback in write.callbacks:
                callback()
