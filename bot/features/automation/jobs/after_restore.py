"""Keeps a restored bot from running jobs whose time has passed, since they may have run after the backup was taken."""

from contextlib import suppress

from sqlalchemy import Connection

from bot.features.automation.jobs import store
from bot.features.automation.jobs.service import load_spec


def skip_missed_jobs(conn: Connection, now: float) -> list[str]:
    """Move each overdue job to its next time, and return what the operator must be told.

    A job that has no next time is paused, so that a person decides whether it still has to run.
    """
    paused = []
    for job in store.list_all(conn):
        if job.paused or job.next_at is None or job.next_at > now:
            continue
        next_at = None
        with suppress(ValueError):  # Such as a time zone that this machine does not know.
            next_at = load_spec(job).next_after(now, job.next_at)
        store.change(conn, job.name, next_at=next_at or job.next_at, paused=not next_at)
        if not next_at:
            paused.append(job.name)
    if not paused:
        return []
    return [f"Paused, since they may have run: {', '.join(paused)}. `!jobs resume NAME` runs one."]
