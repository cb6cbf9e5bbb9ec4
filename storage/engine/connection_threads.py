"""A small thread pool in which each thread has its own connection to PostgreSQL."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa

from storage.engine.database import StorageError, T

_SLOW_SECONDS = 2


class ConnectionThreads:
    """Runs functions on a fixed number of threads, each with its own connection.

    A function survives a cancelled caller.
    """

    def __init__(self, engine: sa.Engine, count: int) -> None:
        self._engine = engine
        self._executor = ThreadPoolExecutor(count, "database")
        self._local = threading.local()
        self._opened: list[sa.Connection] = []
        self._timed_out_at = 0.0

    async def run(self, work: Callable[[sa.Connection], T]) -> T:
        try:
            done = asyncio.get_running_loop().run_in_executor(self._executor, self._run, work, time.monotonic())
        except RuntimeError:
            raise StorageError("the database is closed") from None
        # Retrieve the exception: the caller may be gone, and asyncio would then log the failure.
        done.add_done_callback(lambda _: done.exception())
        return await asyncio.shield(done)

    async def close(self) -> None:
        await asyncio.to_thread(self._executor.shutdown)
        for conn in self._opened:
            conn.close()

    def _run(self, work: Callable[[sa.Connection], T], queued_at: float) -> T:
        # Fail at once, or each function in the queue would wait for a timeout of its own.
        if queued_at < self._timed_out_at:
            raise StorageError("the database does not answer")
        conn = getattr(self._local, "conn", None)
        began = time.monotonic()
        try:
            if not conn:
                conn = self._local.conn = self._engine.connect()
                self._opened.append(conn)
            return work(conn)
        finally:
            if (not conn or conn.invalidated) and time.monotonic() > began + _SLOW_SECONDS:
                self._timed_out_at = time.monotonic()
            if conn and conn.invalidated:
                # After the rollback, the connection reconnects by itself.
                conn.rollback()
