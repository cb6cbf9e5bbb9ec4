"""The one way to the database: `read(fn)` and `write(fn)`, where `fn` is a plain function over a connection."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import InterfaceError, OperationalError
from sqlalchemy.ext.asyncio import AsyncEngine

P = ParamSpec("P")
T = TypeVar("T")
Callback = Callable[[], object]


class StorageError(Exception):
    """The database can't be used for now: it is down, locked or full. Trying again may work."""


def after_commit(conn: Connection, callback: Callback) -> None:
    """Have `callback` run on the event loop once this write is committed, and never if it is rolled back."""
    conn.info["after_commit"].append(callback)


def run_collecting(conn: Connection, work: Callable[[Connection], T]) -> tuple[T, list[Callback]]:
    callbacks: list[Callback] = []
    conn.info["after_commit"] = callbacks
    return work(conn), callbacks


class Database(ABC):
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine
        self._running: set[asyncio.Task[Any]] = set()

    async def read(self, fn: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        async def read() -> T:
            async with self._engine.connect() as conn:
                return await conn.run_sync(fn, *args, **kwargs)

        try:
            return await self._to_the_end(read())
        except (OperationalError, InterfaceError) as error:
            raise StorageError(str(error.orig)) from error

    async def write(self, fn: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `fn` as one transaction. It commits even if the caller is cancelled meanwhile."""
        try:
            return await self._commit(lambda conn: fn(conn, *args, **kwargs))
        except (OperationalError, InterfaceError) as error:
            raise StorageError(str(error.orig)) from error

    async def close(self) -> None:
        await asyncio.gather(*self._running, return_exceptions=True)
        await self._engine.dispose()

    @abstractmethod
    async def _commit(self, work: Callable[[Connection], T]) -> T: ...

    async def _to_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        # A driver that is cancelled in mid-statement throws its connection away.
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return await asyncio.shield(task)
