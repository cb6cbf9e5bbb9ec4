"""`JobScheduler`: the background loop that creates runs for due jobs, and prunes old runs and deliveries."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import SWEEP_SECONDS, Topic
from bot.automation.jobs import JOBS_WAKEUP_KEY, Jobs, origin_of
from bot.automation.settings import HISTORY_SECONDS, RouteSettings
from storage import deliveries, jobs, runs
from storage.database import Database, StorageError

log = structlog.get_logger()

PRUNE_INTERVAL_SECONDS = 3600
KEEP_ENDED_JOB_SECONDS = 7 * 86400
"""How long a one-off job from chat is still listed after it has run."""


@dataclass(frozen=True)
class Scheduler:
    """Sleeps until the next job is due, and creates its run. One process of a cluster runs it."""

    db: Database
    jobs: Jobs
    routes: Mapping[str, RouteSettings]
    clock: Callable[[], float] = time.time

    async def run(self) -> None:
        pruned_at = 0.0
        with self.jobs.dispatcher.listen(JOBS_WAKEUP_KEY, Topic.DUE) as bell:
            while True:
                try:
                    next_at = await self.tick()
                    if self.clock() > pruned_at + PRUNE_INTERVAL_SECONDS:
                        pruned_at = self.clock()
                        await self.db.write(self.prune, pruned_at)
                except StorageError as error:
                    log.warning("can't look for jobs that are due", cause=str(error))
                    next_at = None
                await bell.wait(min(SWEEP_SECONDS, next_at - self.clock()) if next_at else SWEEP_SECONDS)

    async def tick(self) -> float | None:
        """Create a run for each job that is due, and return the time at which to look again."""
        due_names, next_at = await self.db.read(jobs.due, self.clock())
        for name in due_names:
            try:
                await self.db.write(self.jobs.run_if_due, name, self.clock())
            except ValueError:  # Such as a time zone that this machine no longer knows.
                log.exception("paused a job whose settings can't be read", job=name)
                await self.db.write(lambda conn, name: jobs.change(conn, name, paused=True), name)
        return self.clock() if due_names else next_at

    def prune(self, conn: Connection, now: float) -> None:
        """Delete old runs, the bodies of old deliveries, and one-off jobs from chat that ran long ago."""
        runs.prune(conn, now - HISTORY_SECONDS)
        for name, route in self.routes.items():
            deliveries.forget_bodies(conn, name, now - route.keep)
        for job in jobs.every(conn):
            has_ended = job.authors and job.next_at is None
            if has_ended and not runs.count_begun(conn, origin_of(job), now - KEEP_ENDED_JOB_SECONDS):
                jobs.remove(conn, job.name)
