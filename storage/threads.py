"""A few threads with a connection to PostgreSQL each."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa

from storage.database import StorageError, T

_SLOW_SECONDS = 2


class Threads:
    def __init__(self, engine: sa.Engine, count: int) -> None:
        self._engine = engine
        self._executor = ThreadPoolExecutor(count, "database")
        self._local = threading.local()
        self._opened: list[sa.Connection] = []
        self._silent_at = 0.0

    async def run(self, work: Callable[[sa.Connection], T]) -> T:
        try:
            done = asyncio.get_running_loop().run_in_executor(self._executor, self._run, work, time.monotonic())
        except RuntimeError:
            raise StorageError("the database is closed") from None
        done.add_done_callback(lambda _: done.exception())  # Its caller may be gone, and a failure is then no news.
        return await asyncio.shield(done)

    async def close(self) -> None:
        await asyncio.to_thread(self._executor.shutdown)
        for conn in self._opened:
            conn.close()

    def _run(self, work: Callable[[sa.Connection], T], queued_at: float) -> T:
        if queued_at < self._silent_at:  # Or each in the queue would wait out a timeout of its own.
            raise StorageError("the database does not answer")
        conn, began = getattr(self._local, "conn", None), time.monotonic()
        try:
            if not conn:
                conn = self._local.conn = self._engine.connect()
                self._opened.append(conn)
            return work(conn)
        finally:
            if (not conn or conn.invalidated) and time.monotonic() > began + _SLOW_SECONDS:
                self._silent_at = time.monotonic()
            if conn and conn.invalidated:
                conn.rollback()  # After which it connects again by itself.
