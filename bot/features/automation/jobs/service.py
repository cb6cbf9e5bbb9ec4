"""`JobService`: the changes to a job's row, each made inside the caller's transaction at a given time."""

from collections.abc import Mapping
from dataclasses import dataclass

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from bot.features.automation.jobs import store
from bot.features.automation.runs.transaction import add_run
from bot.features.automation.settings import JobSpec
from storage.queries import counters, runs
from storage.records import Job, RunState

log = structlog.get_logger()

JOBS_WAKEUP_KEY = "jobs"
_SYNC_LOCK = "jobs"


def load_spec(job: Job) -> JobSpec:
    return JobSpec.model_validate_json(job.settings)


def job_origin(job: Job) -> str:
    """Return the `origin` that the job's runs have."""
    return f"job:{job.name}"


def short_name(name: str) -> str:
    """Return a job's name without the number that a job from chat has: "digest" for "digest.1234"."""
    return name.partition(".")[0]


def describe_next_run(job: Job) -> str | None:
    """Say when the job runs next, or that it is paused. Return None if it will not run again."""
    if job.paused:
        return "paused"
    return f"next on {load_spec(job).format_local(job.next_at)}" if job.next_at else None


@dataclass(frozen=True)
class JobService:
    """Stores jobs, keeps their next times, and creates their runs. `JobControls` checks who may do so."""

    dispatcher: Dispatcher

    def add(self, conn: Connection, job: Job) -> None:
        store.add(conn, job)
        self._wake_scheduler(conn)

    def update(self, conn: Connection, job: Job) -> None:
        """Store a job's new settings, time and authors. The caller holds the job's lock."""
        store.change(conn, job.name, settings=job.settings, next_at=job.next_at, authors=job.authors)
        self._wake_scheduler(conn)

    def sync(self, conn: Connection, configured: Mapping[str, JobSpec], now: float) -> None:
        """Make the stored jobs from the config match the config.

        A job whose schedule is unchanged keeps its next time, even if that time has passed.
        """
        counters.lock(conn, _SYNC_LOCK)  # Replicas may start together.
        stored = {job.name: job for job in store.list_all(conn) if not job.authors}
        for name in stored.keys() - configured.keys():
            store.remove(conn, name)
        for name, spec in configured.items():
            existing = stored.get(name)
            if existing and load_spec(existing).timing == spec.timing:
                next_at = existing.next_at
            else:
                next_at = spec.next_after(now)
                if not next_at:
                    log.warning("a job's time has passed, so it will not run", job=name)
            if existing:
                store.change(conn, name, settings=spec.to_stored_json(), next_at=next_at)
            else:
                self.add(conn, Job(name=name, settings=spec.to_stored_json(), next_at=next_at))

    def run_if_due(self, conn: Connection, name: str, now: float) -> None:
        """Create one run for all of the job's times that have come, and set its next time."""
        job = store.lock(conn, name)
        if not job or job.paused or job.next_at is None or job.next_at > now:
            return
        spec = load_spec(job)
        obstacle = self.try_to_run(conn, job, now)
        if obstacle and spec.at:
            # A one-off has no next time that would make up for this one, so it is tried again.
            store.change(conn, name, next_at=now + spec.backoff)
            return
        store.change(conn, name, next_at=spec.next_after(now, job.next_at))
        if obstacle:
            self._record_skip(conn, job, obstacle, now)

    def try_to_run(self, conn: Connection, job: Job, now: float) -> str | None:
        """Create a run of the job, or return why that is not possible. The caller holds the job's lock."""
        spec = load_spec(job)
        origin = job_origin(job)
        if runs.count_unfinished(conn, origin):
            return "Its last run has not ended."
        if spec.runs_per_day and runs.count_begun(conn, origin, spec.start_of_day(now)) >= spec.runs_per_day:
            return f"It has reached its cap of {spec.runs_per_day} a day."
        add_run(conn, self.dispatcher, origin, now)
        return None

    def resume(self, conn: Connection, job: Job, now: float) -> float | None:
        """Unpause a job, and return its next time. Only a one-off makes up for a time that it missed in the pause."""
        spec = load_spec(job)
        skips_missed_time = job.paused and job.next_at is not None and job.next_at <= now and not spec.at
        next_at = spec.next_after(now, job.next_at) if skips_missed_time else job.next_at
        store.change(conn, job.name, paused=False, next_at=next_at)
        self._wake_scheduler(conn)
        return next_at

    def _record_skip(self, conn: Connection, job: Job, reason: str, now: float) -> None:
        """Add a skipped run to the job's history, unless the latest run was skipped for the same reason."""
        origin = job_origin(job)
        if [run.result for run in runs.latest(conn, [origin], 1)] != [reason]:
            add_run(
                conn, self.dispatcher, origin, now, state=RunState.SKIPPED, result=reason, ended_at=now, due_at=None
            )

    def _wake_scheduler(self, conn: Connection) -> None:
        self.dispatcher.signal(conn, WakeupTopic.DUE, JOBS_WAKEUP_KEY)
