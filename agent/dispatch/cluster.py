"""Dispatch across the replicas that share one PostgreSQL: a queue job for each running session, NOTIFY for wake-ups."""

import asyncio
import time
from collections.abc import Collection, Sequence
from functools import partial

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, AdvanceSession, EventBus, Wakeup, WakeupTopic
from agent.dispatch.connectivity import ConnectivityTracker
from agent.dispatch.queue_worker import QueueWorker, install_queue
from agent.dispatch.settings import ClusterSettings
from agent.dispatch.telemetry import TelemetryObserver
from storage.cluster import queue
from storage.engine import postgres
from storage.engine.database import StorageError, after_commit
from storage.engine.postgres import PostgresDatabase
from storage.queries import sessions
from storage.records import Session

log = structlog.get_logger()

RECONNECT_SECONDS = 0.25
_BATCH = 500


class ClusterDispatcher(EventBus):
    """The `Dispatcher` of one replica. It runs this replica's share of the sessions of `accounts`.

    Call `install` before any session is woken.
    """

    def __init__(
        self,
        db: PostgresDatabase,
        accounts: Collection[str],
        settings: ClusterSettings,
        observers: Sequence[TelemetryObserver] = (),
    ) -> None:
        super().__init__(observers)
        self.draining = False
        self._db = db
        self._accounts = accounts
        self._settings = settings
        self._timer = Wakeup()
        self._connectivity = ConnectivityTracker(settings.dead_after)
        # With a query plan that was cached while the queue was empty, each fetch in a burst would take half a second.
        self._queue_db = db.with_own_connections(2, "SET plan_cache_mode = force_custom_plan")
        self._worker = QueueWorker(self._queue_db, settings.turns, settings.heartbeat_seconds)

    async def install(self) -> None:
        """Create the queue's tables if they do not exist yet."""
        await self._db.write(install_queue)

    def wake(self, conn: Connection, session: Session, at: float | None = None) -> None:
        if at or session.account not in self._accounts:
            sessions.set_wake(conn, session.id, at or time.time())
            after_commit(conn, self._timer.notify)
        else:
            queue.wake(conn, session.id, time.time())
        self.signal(conn, WakeupTopic.WORK, session.account)

    def signal(self, conn: Connection, topic: WakeupTopic, key: str) -> None:
        super().signal(conn, topic, key)
        postgres.notify(conn, f"{self._db.name}/{topic}/{key}")

    async def run(self, advance: AdvanceSession) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._listen_for_notifications())
                group.create_task(self._worker.run(partial(self._run_session, advance)))
                while True:
                    await self._timer.wait(await self._sweep())
        finally:
            await self._queue_db.close()

    async def drain(self, seconds: float) -> None:
        self.draining = True
        self._worker.jobs.accepting = False
        deadline = time.monotonic() + seconds
        while self._worker.jobs.running and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def _run_session(self, advance: AdvanceSession, session_id: str, queue_job: int) -> None:
        """Advance a session until its queue job can be released. After any other end, a sweep gives it a new job."""
        try:
            await advance(session_id, queue_job)
            while not (await self._db.write(_release, session_id, queue_job) or self.draining):
                await advance(session_id, queue_job)
        except StorageError as error:
            log.warning("a turn waits for the database", session=session_id, cause=str(error))
        except Exception:
            log.exception("a session could not be advanced", session=session_id)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _sweep(self) -> float:
        """Queue the sessions that are due and have no job. Return the seconds until the next sweep."""
        try:
            next_at = await self._queue_db.write(self._queue_due_sessions)
            self._connectivity.record_heartbeat()
        except StorageError as error:
            log.warning("can't look for waiting sessions", cause=str(error))
            next_at = None
        interval = self._settings.heartbeat_seconds
        return min(interval, next_at - time.time()) if next_at else interval

    def _queue_due_sessions(self, conn: Connection) -> float | None:
        """Queue the due sessions, and those of dead replicas. Return the time at which the next session is due."""
        now = time.time()
        if self._connectivity.is_stable:
            stalled = queue.drop_stalled(conn, self._settings.dead_after)
            if stalled:
                after_commit(
                    conn, lambda: log.warning("a replica has fallen silent, and its turns move", turns=stalled)
                )
        queued = queue.replace_lost(conn, self._accounts, now, _BATCH)
        for session_id in queued:
            self.signal(conn, WakeupTopic.SESSION, session_id)
        return now if len(queued) == _BATCH else sessions.next_wake(conn, self._accounts, now)

    async def _listen_for_notifications(self) -> None:
        while True:
            try:
                async for notification in self._db.notifications(postgres.NOTIFY_CHANNEL, queue.CHANNEL):
                    self._on_notification(notification)
            except StorageError:
                await asyncio.sleep(RECONNECT_SECONDS)

    def _on_notification(self, notification: tuple[str, str] | None) -> None:
        if notification is None:
            # The connection is new. Any signal may have been sent while nobody listened, so wake every listener.
            for topic, key in list(self._listeners):
                self._notify(topic, key)
            self._worker.jobs.notify_new_job()
            return
        channel, payload = notification
        if channel == queue.CHANNEL:
            self._worker.jobs.notify_new_job()
            return
        match payload.split("/", 2):
            case [sender, topic, key] if sender != self._db.name:
                self._notify(topic, key)


def _release(conn: Connection, session_id: str, queue_job: int) -> bool:
    # Lock before reading the clock. Otherwise a wake that got in first would seem not to be due yet.
    sessions.lock(conn, session_id)
    return queue.release(conn, session_id, queue_job, time.time())
