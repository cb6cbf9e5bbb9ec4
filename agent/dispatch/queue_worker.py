"""The Procrastinate worker that takes sessions from the cluster's job queue."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import structlog
from procrastinate import App, JobContext
from procrastinate.connector import BaseAsyncConnector
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager, NotificationCallback
from procrastinate.schema import SchemaManager
from sqlalchemy import Connection

from agent.dispatch.base import Wakeup
from storage.cluster import queue
from storage.engine.database import Database, StorageError

log = structlog.get_logger()

_NEVER_SECONDS = 86400.0


def install_queue(conn: Connection) -> None:
    """Create Procrastinate's tables and functions, if they do not exist yet."""
    queue.install(conn, SchemaManager.get_schema())


class QueueWorker:
    """Runs queue jobs, each of which advances one session.

    It is a Procrastinate worker on the bot's own connections, adapted to survive a database outage and to miss no
    new job.
    """

    def __init__(self, db: Database, concurrency: int, heartbeat_seconds: float) -> None:
        self._app = App(connector=_Connector(db))
        self._app.job_manager = self.jobs = _JobManager(self._app.connector, db)
        self._concurrency = concurrency
        self._heartbeat_seconds = heartbeat_seconds

    async def run(self, run_session: Callable[[str, int], Awaitable[None]]) -> None:
        @self._app.task(name=queue.TASK, queue=queue.QUEUE, pass_context=True)
        async def advance(context: JobContext, session_id: str) -> None:
            assert context.job.id
            await run_session(session_id, context.job.id)

        while True:
            try:
                await self._app.run_worker_async(
                    queues=[queue.QUEUE],
                    concurrency=self._concurrency,
                    fetch_job_polling_interval=self._heartbeat_seconds,
                    update_heartbeat_interval=self._heartbeat_seconds,
                    abort_job_polling_interval=_NEVER_SECONDS,
                    stalled_worker_timeout=_NEVER_SECONDS,
                    # Heartbeats stop as soon as the worker shuts down, so the dispatcher drains before that.
                    shutdown_graceful_timeout=0,
                    install_signal_handlers=False,
                )
            except Exception as error:
                task = asyncio.current_task()
                if task and task.cancelling():
                    return  # The worker was shutting down, and could not unregister itself.
                log.warning("the worker starts again", cause=str(error), exc_info=not isinstance(error, StorageError))
            await asyncio.sleep(self._heartbeat_seconds)


class _JobManager(JobManager):
    """Procrastinate's job manager, changed to take wake-ups from the dispatcher and to tolerate database errors."""

    def __init__(self, connector: Any, db: Database) -> None:
        super().__init__(connector)
        self.accepting = True
        self.running: set[int] = set()
        self._db = db
        self._wakeup = Wakeup()
        self._notified = False
        self._may_have_lost_jobs = False

    def notify_new_job(self) -> None:
        self._notified = True
        self._wakeup.notify()

    async def listen_for_jobs(
        self, *, on_notification: NotificationCallback, queues: Iterable[str] | None = None
    ) -> None:
        while await self._wakeup.wait(None):
            await on_notification(channel=queue.CHANNEL, notification={"type": "job_inserted", "job_id": 0})

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        """Take the next job. Procrastinate forgets a notification that arrives during a fetch, so fetch again then."""
        self._notified = True
        try:
            while self._notified and self.accepting:
                self._notified = False
                if self._may_have_lost_jobs:
                    # After a database error, a job may be assigned to this worker without running here. It would
                    # count as running for as long as this worker sends heartbeats.
                    self._may_have_lost_jobs = False
                    await self._db.write(queue.drop_all_but, worker_id, set(self.running))
                job = await super().fetch_job(queues, worker_id)
                if job and job.id:
                    self.running.add(job.id)
                    return job
        except StorageError:
            self._may_have_lost_jobs = True
        return None

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        """Delete the job. It may be gone already, if another replica decided that it had stalled."""
        assert job.id
        try:
            await self._db.write(queue.drop, job.id)
        except StorageError:
            self._may_have_lost_jobs = True
        self.running.remove(job.id)

    async def update_heartbeat(self, worker_id: int) -> None:
        with suppress(StorageError):
            await super().update_heartbeat(worker_id)


class _Connector(BaseAsyncConnector):
    """Runs Procrastinate's queries on the bot's own database connections."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def execute_query_async(self, query: str, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)

    async def execute_query_one_async(self, query: str, **arguments: Any) -> dict[str, Any]:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_all_async(self, query: str, **arguments: Any) -> list[dict[str, Any]]:
        def execute(conn: Connection) -> list[dict[str, Any]]:
            return [dict(row) for row in conn.exec_driver_sql(query, arguments).mappings()]

        return await self._db.write(execute)
