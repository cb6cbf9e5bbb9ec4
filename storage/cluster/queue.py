"""Queries on Procrastinate's queue, in which each job advances one session. PostgreSQL only.

A session names its job, and no other job may claim the session. A job is never retried. A lost or stalled job is
replaced by a new job, so a frozen worker that resumes cannot finish what now belongs to another worker.
"""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.engine import postgres

TABLE_PREFIX = "procrastinate_"
QUEUE = "threadhand"
TASK = "advance"
CHANNEL = f"procrastinate_queue_v1#{QUEUE}"

_PRIORITY = "CASE WHEN automation = '' THEN 1 ELSE 0 END"
"""While every worker is busy, people's sessions go before automation's sessions."""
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
    " ORDER BY wake_at LIMIT :limit FOR NO KEY UPDATE SKIP LOCKED"
)
_REPLACE = sa.text(
    f"UPDATE sessions SET job = {_NEW_JOB}, epoch = epoch + 1 WHERE id = ANY(:ids) AND {_JOBLESS} RETURNING id"
)
# No worker could send a heartbeat while the server was down, so each gets its full time again from the server's start.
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
    """Create Procrastinate's tables from its SQL `schema`, unless they exist."""
    postgres.advisory_lock(conn, TABLE_PREFIX)
    if not conn.scalar(sa.text("SELECT to_regclass('procrastinate_jobs')")):
        conn.exec_driver_sql(schema.replace("%", "%%"))


def wake(conn: Connection, session_id: str, now: float) -> None:
    """Make a session due, and give it a job unless it has one."""
    conn.execute(_WAKE, {"id": session_id, "now": now})


def release(conn: Connection, session_id: str, job: int, now: float) -> bool:
    """Take a finished job off its session. Return False if the session was woken meanwhile, and so keeps the job."""
    return conn.scalar(_RELEASE, {"id": session_id, "job": job, "now": now}) is None


def replace_lost(conn: Connection, accounts: Collection[str], now: float, limit: int) -> list[str]:
    """Give a job to each due session that has none, and lock out the previous owner. Return those sessions' ids."""
    # This takes two statements, because the first does not see a job that is committed while it runs.
    ids = list(conn.scalars(_LOCK_JOBLESS, {"accounts": list(accounts), "now": now, "limit": limit}))
    return list(conn.scalars(_REPLACE, {"ids": ids, "now": now})) if ids else []


def drop_stalled(conn: Connection, seconds: float) -> int:
    """Delete the running jobs whose worker has sent no heartbeat for `seconds`. Return how many there were."""
    return conn.execute(_DROP_STALLED, {"seconds": seconds}).rowcount


def drop(conn: Connection, job: int) -> None:
    conn.execute(_DROP, {"job": job})


def drop_all_but(conn: Connection, worker: int, jobs: Collection[int]) -> None:
    """Delete the jobs that the queue shows as running on this worker, except for `jobs`."""
    conn.execute(_DROP_OTHERS, {"worker": worker, "jobs": list(jobs)})
