"""The interface to the database: `read(fn)` and `write(fn)`, where `fn` is a plain function that takes a connection."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import InterfaceError, OperationalError

P = ParamSpec("P")
T = TypeVar("T")
Callback = Callable[[], object]


class StorageError(Exception):
    """The database cannot be used right now: it is down, locked or full. A retry may work."""


def after_commit(conn: Connection, callback: Callback) -> None:
    """Run `callback` on the event loop once this write is committed. It never runs if the write is rolled back."""
    conn.info["after_commit"].append(callback)


def run_collecting_callbacks(conn: Connection, work: Callable[[Connection], T]) -> tuple[T, list[Callback]]:
    """Run `work`, and return its result with the callbacks that it passed to `after_commit`."""
    callbacks: list[Callback] = []
    conn.info["after_commit"] = callbacks
    return work(conn), callbacks


class Database(ABC):
    """Runs query functions on SQLite or PostgreSQL. A function runs to its end even if its caller is cancelled."""

    failed_writes = 0
    """How many writes have raised `StorageError`."""

    async def read(self, fn: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `fn` without changing anything.

        On SQLite, `fn` runs on the event loop between its statements, so do slow work after the read.
        """
        with _as_storage_error():
            return await self._read(lambda conn: fn(conn, *args, **kwargs))

    async def write(self, fn: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `fn` on another thread, as one transaction.

        After a `StorageError` from PostgreSQL, the transaction may still have been committed.
        """
        with self._counting_failure(), _as_storage_error():
            return await self._write(lambda conn: fn(conn, *args, **kwargs))

    async def write_with_priority(
        self, fn: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a short write that a platform is waiting for, ahead of the other writes.

        `fn` must be safe to run twice.
        """
        with self._counting_failure(), _as_storage_error():
            return await self._write_with_priority(lambda conn: fn(conn, *args, **kwargs))

    @contextmanager
    def _counting_failure(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            self.failed_writes += 1
            raise

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _read(self, work: Callable[[Connection], T]) -> T: ...

    @abstractmethod
    async def _write(self, work: Callable[[Connection], T]) -> T: ...

    @abstractmethod
    async def _write_with_priority(self, work: Callable[[Connection], T]) -> T: ...


@contextmanager
def _as_storage_error() -> Iterator[None]:
    try:
        yield
    except (OperationalError, InterfaceError) as error:
        raise StorageError(str(error.orig)) from error
