"""Queries on the table of jobs, which holds those from the config and those from chat.

A job's row is the lock for adding a run of it.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import Job
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import jobs

_INSERT = jobs.insert()
_HAS_NAME = jobs.c.name == bindparam("key")
_UPDATE = jobs.update().where(_HAS_NAME)
_DELETE = jobs.delete().where(_HAS_NAME)
_ALL = sa.select(*columns_of(Job, jobs)).order_by(jobs.c.name)
_GET = _ALL.where(_HAS_NAME)
_LOCK = _GET.with_for_update()
_DUE = sa.select(jobs.c.name).where(sa.not_(jobs.c.paused), jobs.c.next_at <= bindparam("now")).order_by(jobs.c.next_at)
_NEXT_DUE_AT = sa.select(sa.func.min(jobs.c.next_at)).where(sa.not_(jobs.c.paused), jobs.c.next_at > bindparam("now"))


def add(conn: Connection, job: Job) -> None:
    conn.execute(_INSERT, values_of(job))


def change(conn: Connection, name: str, **fields: Any) -> None:
    conn.execute(_UPDATE, fields | {"key": name})


def remove(conn: Connection, name: str) -> None:
    conn.execute(_DELETE, {"key": name})


def get(conn: Connection, name: str) -> Job | None:
    row = conn.execute(_GET, {"key": name}).first()
    return Job(*row) if row else None


def lock(conn: Connection, name: str) -> Job | None:
    row = conn.execute(_LOCK, {"key": name}).first()
    return Job(*row) if row else None


def list_all(conn: Connection) -> list[Job]:
    return [Job(*row) for row in conn.execute(_ALL)]


def due(conn: Connection, now: float) -> tuple[list[str], float | None]:
    """Return the names of the jobs that are due, and the time at which the next of the others will be."""
    return list(conn.scalars(_DUE, {"now": now})), conn.scalar(_NEXT_DUE_AT, {"now": now})
