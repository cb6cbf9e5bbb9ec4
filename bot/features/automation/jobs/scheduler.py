"""`JobScheduler`: the background loop that creates runs for due jobs, and prunes old runs and deliveries."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, WakeupTopic
from bot.features.automation.jobs import store
from bot.features.automation.jobs.service import JOBS_WAKEUP_KEY, JobService, job_origin
from bot.features.automation.settings import HISTORY_SECONDS, WebhookSettings
from bot.features.automation.webhooks.store import forget_bodies
from storage.engine.database import Database, StorageError
from storage.queries import runs

log = structlog.get_logger()

PRUNE_INTERVAL_SECONDS = 3600
KEEP_ENDED_JOB_SECONDS = 7 * 86400
"""How long a one-off job from chat is still listed after it has run."""


@dataclass(frozen=True)
class JobScheduler:
    """Sleeps until the next job is due, and creates its run. One process of a cluster runs it."""

    db: Database
    jobs: JobService
    routes: Mapping[str, WebhookSettings]
    clock: Callable[[], float] = time.time

    async def run(self) -> None:
        pruned_at = 0.0
        with self.jobs.dispatcher.listen(JOBS_WAKEUP_KEY, WakeupTopic.DUE) as wakeup:
            while True:
                try:
                    next_at = await self.tick()
                    if self.clock() > pruned_at + PRUNE_INTERVAL_SECONDS:
                        pruned_at = self.clock()
                        await self.db.write(self.prune, pruned_at)
                except StorageError as error:
                    log.warning("can't look for jobs that are due", cause=str(error))
                    next_at = None
                await wakeup.wait(min(SWEEP_SECONDS, next_at - self.clock()) if next_at else SWEEP_SECONDS)

    async def tick(self) -> float | None:
        """Create a run for each job that is due, and return the time at which to look again."""
        due_names, next_at = await self.db.read(store.due, self.clock())
        for name in due_names:
            try:
                await self.db.write(self.jobs.run_if_due, name, self.clock())
            except ValueError:  # Such as a time zone that this machine no longer knows.
                log.exception("paused a job whose settings can't be read", job=name)
                await self.db.write(lambda conn, name: store.change(conn, name, paused=True), name)
        return self.clock() if due_names else next_at

    def prune(self, conn: Connection, now: float) -> None:
        """Delete old runs, the bodies of old deliveries, and one-off jobs from chat that ran long ago."""
        runs.prune(conn, now - HISTORY_SECONDS)
        for name, route in self.routes.items():
            forget_bodies(conn, name, now - route.keep)
        for job in store.list_all(conn):
            has_ended = job.authors and job.next_at is None
            if has_ended and not runs.count_begun(conn, job_origin(job), now - KEEP_ENDED_JOB_SECONDS):
                store.remove(conn, job.name)
