"""What happens to a job's row, each in one transaction and at a given time."""

from collections.abc import Mapping
from dataclasses import dataclass

import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from bot.automation.errand import JOBS, add_run
from bot.automation.settings import JobSpec
from storage import jobs, runs, tallies
from storage.records import Job, RunState

log = structlog.get_logger()


def spec_of(job: Job) -> JobSpec:
    return JobSpec.model_validate_json(job.settings)


def origin_of(job: Job) -> str:
    return f"job:{job.name}"


@dataclass(frozen=True)
class Jobs:
    dispatcher: Dispatcher

    def add(self, conn: Connection, job: Job) -> None:
        jobs.add(conn, job)
        self.dispatcher.signal(conn, Topic.DUE, JOBS)

    def change(self, conn: Connection, job: Job) -> None:
        """Store a job's new settings, time and authors. The caller holds the job's lock."""
        jobs.change(conn, job.name, settings=job.settings, next_at=job.next_at, authors=job.authors)
        self.dispatcher.signal(conn, Topic.DUE, JOBS)

    def sync(self, conn: Connection, configured: Mapping[str, JobSpec], now: float) -> None:
        """Bring the config's jobs in. One whose schedule is unchanged keeps its next time, even if that has passed."""
        tallies.take(conn, JOBS)  # As a lock, for replicas that start together.
        stored = {job.name: job for job in jobs.every(conn) if not job.authors}
        for name in stored.keys() - configured.keys():
            jobs.remove(conn, name)
        for name, wanted in configured.items():
            written, known = wanted.model_dump_json(exclude_defaults=True), stored.get(name)
            kept = known and spec_of(known).timing == wanted.timing
            next_at = known.next_at if known and kept else wanted.next_after(now)
            if not (kept or next_at):
                log.warning("a job's time has passed, so it will not run", job=name)
            if known:
                jobs.change(conn, name, settings=written, next_at=next_at)
            else:
                self.add(conn, Job(name, written, next_at))

    def claim(self, conn: Connection, name: str, now: float) -> None:
        """Make one run for all of a job's times that have come."""
        job = jobs.lock(conn, name)
        if not job or job.paused or job.next_at is None or job.next_at > now:
            return
        wanted = spec_of(job)
        hindrance = self.start(conn, job, now)
        if hindrance and wanted.at:
            jobs.change(conn, name, next_at=now + wanted.backoff)  # It has no next time to make up for this one.
            return
        jobs.change(conn, name, next_at=wanted.next_after(now, job.next_at))
        if hindrance and [run.result for run in runs.latest(conn, [origin_of(job)], 1)] != [hindrance]:
            skipped = {"state": RunState.SKIPPED, "result": hindrance, "ended_at": now, "due_at": None}
            add_run(conn, self.dispatcher, origin_of(job), now, **skipped)

    def start(self, conn: Connection, job: Job, now: float) -> str | None:
        """Add a run, or say why not. The caller holds the job's lock."""
        wanted, origin = spec_of(job), origin_of(job)
        if runs.count_unfinished(conn, origin):
            return "Its last run has not ended."
        if wanted.runs_per_day and runs.count_begun(conn, origin, wanted.day_began(now)) >= wanted.runs_per_day:
            return f"It has reached its cap of {wanted.runs_per_day} a day."
        add_run(conn, self.dispatcher, origin, now)
        return None

    def resume(self, conn: Connection, job: Job, now: float) -> float | None:
        """What it missed in the pause is not made up for, but for a one-off. Gives its next time."""
        wanted = spec_of(job)
        missed = job.paused and job.next_at is not None and job.next_at <= now and not wanted.at
        next_at = wanted.next_after(now, job.next_at) if missed else job.next_at
        jobs.change(conn, job.name, paused=False, next_at=next_at)
        self.dispatcher.signal(conn, Topic.DUE, JOBS)
        return next_at
