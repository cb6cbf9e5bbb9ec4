"""Watches the clock for the jobs, and clears out old runs and deliveries."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import SWEEP_SECONDS, Topic
from bot.automation.errand import JOBS
from bot.automation.jobs import Jobs, origin_of
from bot.automation.settings import HISTORY_SECONDS, RouteSettings
from storage import deliveries, jobs, runs
from storage.database import Database, StorageError

log = structlog.get_logger()

PRUNE_SECONDS = 3600


@dataclass(frozen=True)
class Scheduler:
    db: Database
    jobs: Jobs
    routes: Mapping[str, RouteSettings]
    clock: Callable[[], float] = time.time

    async def run(self) -> None:
        pruned_at = 0.0
        with self.jobs.dispatcher.listen(JOBS, Topic.DUE) as bell:
            while True:
                try:
                    next_at = await self.tick()
                    if self.clock() > pruned_at + PRUNE_SECONDS:
                        await self.db.write(self.prune, pruned_at := self.clock())
                except StorageError as error:
                    log.warning("can't look for jobs that are due", cause=str(error))
                    next_at = None
                await bell.wait(min(SWEEP_SECONDS, next_at - self.clock()) if next_at else SWEEP_SECONDS)

    async def tick(self) -> float | None:
        """Claim what is due. Gives the time at which to look again."""
        due, next_at = await self.db.read(jobs.due, self.clock())
        for name in due:
            try:
                await self.db.write(self.jobs.claim, name, self.clock())
            except ValueError:  # Such as a time zone that this machine no longer knows.
                log.exception("paused a job whose settings can't be read", job=name)
                await self.db.write(lambda conn, name: jobs.change(conn, name, paused=True), name)
        return self.clock() if due else next_at

    def prune(self, conn: Connection, now: float) -> None:
        runs.prune(conn, now - HISTORY_SECONDS)
        for name, route in self.routes.items():
            deliveries.forget_bodies(conn, name, now - route.keep)
        for job in jobs.every(conn):
            if job.authors and job.next_at is None and not runs.count_begun(conn, origin_of(job), now - 7 * 86400):
                jobs.remove(conn, job.name)  # A one-off from chat, a week after it ran.
