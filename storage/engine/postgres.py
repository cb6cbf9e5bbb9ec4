"""The PostgreSQL engine, through psycopg: each write is its own transaction, and row locks keep writes in order."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import cast

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from storage.engine.connection_threads import ConnectionThreads
from storage.engine.database import Database, StorageError, T, run_collecting_callbacks
from storage.schema.columns import new_id

WRITERS = 4
READERS = 2
NOTIFY_CHANNEL = "threadhand"
"""The NOTIFY channel on which `notify` sends."""
FROZEN_SECONDS = 5
"""How long a process that froze in the middle of a transaction keeps its locks."""
DEADLOCK_TRIES = 3
# SQLSTATE codes.
_DEADLOCK = "40P01"
_IDLE_TOO_LONG = "25P03"
_READ_ONLY = "25006"
# With these, a server that has vanished causes an error and not an endless wait.
_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "5", "keepalives_interval": "2"}
_NOTIFY = "SELECT pg_notify(%s, payload) FROM unnest(CAST(%s AS text[])) payload"
_LOCK = sa.text("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))")


class PostgresDatabase(Database):
    """A `Database` on a PostgreSQL server, with separate threads for reads, writes and priority writes."""

    def __init__(self, url: sa.URL, name: str = "", writers: int = WRITERS, setting: str = "") -> None:
        self.name = name or f"threadhand {new_id()}"
        """The name by which the server and the other replicas know this process."""
        self._url = url.set(query=_TIMEOUTS | dict(url.query) | {"application_name": self.name})
        engine = sa.create_engine(
            self._url,
            poolclass=sa.NullPool,
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            hide_parameters=True,
        )
        settings = f"SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'; {setting}"
        sa.event.listen(engine, "connect", lambda conn, _: conn.execute(settings))
        self._batch: list[Callable[[sa.Connection], object]] = []
        self._batch_task: asyncio.Task[list[object] | None] | None = None
        self._writers = ConnectionThreads(engine, writers)
        self._priority_writer = ConnectionThreads(engine, 1)
        self._readers = ConnectionThreads(engine, READERS)

    def with_own_connections(self, writers: int, setting: str = "") -> "PostgresDatabase":
        """Open more connections to the same database, for work that must not wait behind the turns.

        The caller closes them.
        """
        return PostgresDatabase(self._url, self.name, writers, setting)

    async def notifications(self, *channels: str) -> AsyncIterator[tuple[str, str] | None]:
        """Yield None once listening has started, then each notification's channel and payload.

        Raises `StorageError`.
        """
        import psycopg

        _, address = self._url.get_dialect()().create_connect_args(self._url)
        try:
            async with await psycopg.AsyncConnection.connect(**address, autocommit=True) as conn:
                for channel in channels:
                    await conn.execute(psycopg.sql.SQL("LISTEN {}").format(psycopg.sql.Identifier(channel)))
                yield None
                async for notification in conn.notifies():
                    yield notification.channel, notification.payload
        except psycopg.Error as error:
            raise StorageError(str(error)) from error

    async def close(self) -> None:
        if self._batch_task:
            await self._batch_task
        for threads in (self._writers, self._priority_writer, self._readers):
            await threads.close()

    async def _read(self, work: Callable[[sa.Connection], T]) -> T:
        return await self._readers.run(partial(_run_with_reconnect, work=work))

    async def _write(self, work: Callable[[sa.Connection], T]) -> T:
        return await self._writers.run(partial(_run_transaction, work, asyncio.get_running_loop()))

    async def _write_with_priority(self, work: Callable[[sa.Connection], T]) -> T:
        """Run the waiting priority writes in one transaction, because a platform allows only seconds for a flood."""
        if not self._batch:
            self._batch_task = asyncio.create_task(self._commit_batch(self._batch_task))
        position = len(self._batch)
        self._batch.append(work)
        assert self._batch_task
        results = await asyncio.shield(self._batch_task)
        if results is None:
            return await self._write(work)
        return cast(T, results[position])

    async def _commit_batch(self, previous: Awaitable[object] | None) -> list[object] | None:
        """Return the batch's results, or None if it failed. Each write is then tried alone, and gets its own error."""
        if previous:
            await previous
        batch = self._batch
        self._batch = []

        def run_all(conn: sa.Connection) -> list[object]:
            return [work(conn) for work in batch]

        try:
            return await self._priority_writer.run(partial(_run_transaction, run_all, asyncio.get_running_loop()))
        except Exception:
            return None


def notify(conn: sa.Connection, payload: str) -> None:
    """Send a notification to all replicas once this write commits."""
    conn.info[NOTIFY_CHANNEL].add(payload)


def advisory_lock(conn: sa.Connection, name: str) -> None:
    """Take a lock on a name, for something that has no row to lock. The lock lasts until the transaction ends."""
    conn.execute(_LOCK, {"name": name})


def _run_with_reconnect(conn: sa.Connection, work: Callable[[sa.Connection], T]) -> T:
    """Run `work`, and once more if the connection was lost. An idle connection shows its loss only at its next use."""
    try:
        return work(conn)
    except DBAPIError as error:
        if not error.connection_invalidated:
            raise
    conn.rollback()
    return work(conn)


def _run_transaction(work: Callable[[sa.Connection], T], loop: asyncio.AbstractEventLoop, conn: sa.Connection) -> T:
    """Run `work` as one transaction, and retry it after a deadlock."""
    tries = 0
    while True:
        _run_with_reconnect(conn, lambda conn: conn.exec_driver_sql("BEGIN"))
        try:
            payloads = conn.info[NOTIFY_CHANNEL] = set[str]()
            result, callbacks = run_collecting_callbacks(conn, work)
            if payloads:
                conn.exec_driver_sql(_NOTIFY, (NOTIFY_CHANNEL, list(payloads)))
            conn.exec_driver_sql("COMMIT")
        except Exception as error:
            if not conn.invalidated:
                with suppress(DBAPIError):
                    conn.exec_driver_sql("ROLLBACK")
            state = getattr(getattr(error, "orig", None), "sqlstate", None)
            if state == _IDLE_TOO_LONG:
                raise StorageError(f"a transaction stood still for {FROZEN_SECONDS} s") from error
            if state == _READ_ONLY:
                conn.invalidate()  # The next connection may find the new primary.
                raise StorageError("the database is read-only") from error
            tries += 1
            if state != _DEADLOCK or tries == DEADLOCK_TRIES:
                raise
        else:
            for callback in callbacks:
                loop.call_soon_threadsafe(callback)
            return result
