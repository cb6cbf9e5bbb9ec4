"""Procrastinate's jobs, each of which has one session advanced. Only on PostgreSQL.

A session names its job, and no other may claim it. A job is never tried again: one that is lost or has stalled is
replaced by a new one, so a worker that thaws can't finish what is now another's.
"""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from storage import postgres

PREFIX = "procrastinate_"
QUEUE, TASK = "threadhand", "advance"
CHANNEL = f"procrastinate_queue_v1#{QUEUE}"

_PRIORITY = "CASE WHEN automation = '' THEN 1 ELSE 0 END"
"""While every worker is full, people's sessions go before automation's."""
_NEW_JOB = (
    f"(procrastinate_defer_jobs_v1(ARRAY[ROW('{QUEUE}', '{TASK}', {_PRIORITY}, NULL, NULL,"
    " jsonb_build_object('session_id', id), NULL)]::procrastinate_job_to_defer_v1[]))[1]"
)
_WAKE = sa.text(f"UPDATE sessions SET wake_at = :now, job = coalesce(job, {_NEW_JOB}) WHERE id = :id")
_RELEASE = sa.text(
    "UPDATE sessions SET job = CASE WHEN wake_at <= :now THEN job END WHERE id = :id AND job = :job RETURNING job"
)
_JOBLESS = "wake_at <= :now AND NOT EXISTS (SELECT 1 FROM procrastinate_jobs j WHERE j.id = sessions.job)"
_LOCK_JOBLESS = sa.text(
    f"SELECT id FROM sessions WHERE account = ANY(:accounts) AND {_JOBLESS}"
    " ORDER BY wake_at LIMIT :most FOR NO KEY UPDATE SKIP LOCKED"
)
_REPLACE = sa.text(
    f"UPDATE sessions SET job = {_NEW_JOB}, epoch = epoch + 1 WHERE id = ANY(:ids) AND {_JOBLESS} RETURNING id"
)
# While the server was down no heart could beat, so each has the whole time again from its start.
_DROP_STALLED = sa.text(
    "DELETE FROM procrastinate_jobs WHERE id IN ("
    " SELECT j.id FROM procrastinate_jobs j LEFT JOIN procrastinate_workers w ON w.id = j.worker_id"
    " WHERE j.status = 'doing' AND (w.id IS NULL"
    "  OR greatest(w.last_heartbeat, pg_postmaster_start_time()) < now() - make_interval(secs => :seconds))"
    " FOR UPDATE OF j SKIP LOCKED)"
)
_DROP = sa.text("DELETE FROM procrastinate_jobs WHERE id = :job")
_DROP_OTHERS = sa.text(
    "DELETE FROM procrastinate_jobs WHERE worker_id = :worker AND status = 'doing' AND id <> ALL(CAST(:jobs AS int8[]))"
)


def install(conn: Connection, schema: str) -> None:
    postgres.lock(conn, PREFIX)
    if not conn.scalar(sa.text("SELECT to_regclass('procrastinate_jobs')")):
        conn.exec_driver_sql(schema.replace("%", "%%"))


def wake(conn: Connection, session_id: str, now: float) -> None:
    conn.execute(_WAKE, {"id": session_id, "now": now})


def release(conn: Connection, session_id: str, job: int, now: float) -> bool:
    """False if the session was woken meanwhile, and so keeps this job."""
    return conn.scalar(_RELEASE, {"id": session_id, "job": job, "now": now}) is None


def replace_lost(conn: Connection, accounts: Collection[str], now: float, most: int) -> list[str]:
    """Give a job to each session that is due and has none, and shut out whoever held it."""
    # In two statements, because the first would not see a job that was committed while it ran.
    ids = list(conn.scalars(_LOCK_JOBLESS, {"accounts": list(accounts), "now": now, "most": most}))
    return list(conn.scalars(_REPLACE, {"ids": ids, "now": now})) if ids else []


def drop_stalled(conn: Connection, seconds: float) -> int:
    return conn.execute(_DROP_STALLED, {"seconds": seconds}).rowcount


def drop(conn: Connection, job: int) -> None:
    conn.execute(_DROP, {"job": job})


def drop_all_but(conn: Connection, worker: int, jobs: Collection[int]) -> None:
    conn.execute(_DROP_OTHERS, {"worker": worker, "jobs": list(jobs)})
