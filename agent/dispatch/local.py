"""Dispatch inside one process: a task for each running session, and one timer for all parked sessions."""

import asyncio
import time
from collections.abc import Collection, Sequence

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, AdvanceSession, EventBus, Wakeup, WakeupTopic
from agent.dispatch.telemetry import TelemetryObserver
from storage.engine.database import Database, StorageError, after_commit
from storage.queries import sessions
from storage.records import Session

log = structlog.get_logger()


class LocalDispatcher(EventBus):
    """The `Dispatcher` of a single process. It runs the sessions of `accounts` as asyncio tasks.

    The caller must hold the lock that keeps other processes away from those accounts.
    """

    def __init__(self, db: Database, accounts: Collection[str], observers: Sequence[TelemetryObserver] = ()) -> None:
        super().__init__(observers)
        self.draining = False
        self._db = db
        self._accounts = accounts
        self._timer = Wakeup()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._woken_while_running: set[str] = set()
        self._advance: AdvanceSession | None = None

    def wake(self, conn: Connection, session: Session, at: float | None = None) -> None:
        sessions.set_wake(conn, session.id, at or time.time())
        self.signal(conn, WakeupTopic.WORK, session.account)
        if session.account not in self._accounts:
            return
        if at:
            after_commit(conn, self._timer.notify)
        else:
            after_commit(conn, lambda: self._start_session(session.id))

    async def run(self, advance: AdvanceSession) -> None:
        self._advance = advance
        try:
            while True:
                await self._timer.wait(await self._sweep())
        finally:
            self._advance = None
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def drain(self, seconds: float) -> None:
        self.draining = True
        self._advance = None
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    async def _sweep(self) -> float:
        """Start the sessions that are due. Return the seconds until the next sweep."""
        try:
            due, next_at = await self._db.read(sessions.due, self._accounts, time.time())
        except StorageError as error:
            log.warning("can't look for waiting sessions", cause=str(error))
            return SWEEP_SECONDS
        for session_id in due:
            if session_id not in self._tasks:
                self._start_session(session_id)
        return min(SWEEP_SECONDS, next_at - time.time()) if next_at else SWEEP_SECONDS

    def _start_session(self, session_id: str) -> None:
        if session_id in self._tasks:
            # The task may have made its last commit already, so it must advance the session once more.
            self._woken_while_running.add(session_id)
        elif self._advance:
            self._tasks[session_id] = asyncio.create_task(self._run_session(session_id, self._advance))

    async def _run_session(self, session_id: str, advance: AdvanceSession) -> None:
        try:
            await advance(session_id, None)
            while session_id in self._woken_while_running and self._advance:
                self._woken_while_running.remove(session_id)
                await advance(session_id, None)
        except StorageError as error:
            log.warning("a turn waits for the database", session=session_id, cause=str(error))
        except Exception:
            log.exception("a session could not be advanced", session=session_id)
        finally:
            self._woken_while_running.discard(session_id)
            del self._tasks[session_id]
