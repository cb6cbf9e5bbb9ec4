"""Queries on named counters, each with a time. They serve rate limits, and remember when something last happened."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.schema.columns import SafeText
from storage.schema.tables import tallies

SIGNATURE_PREFIX = "signed delivery "
"""Starts the names of the counters that remember a webhook's signature. They expire with their deliveries."""

_LOCK = sa.text(
    "INSERT INTO tallies (name, count, at) VALUES (:name, 0, 0)"
    " ON CONFLICT (name) DO UPDATE SET count = tallies.count RETURNING count, at"
).bindparams(bindparam("name", type_=SafeText))
_SAVE = sa.text("UPDATE tallies SET count = :count, at = :at WHERE name = :name").bindparams(
    bindparam("name", type_=SafeText)
)
_TIME = sa.select(tallies.c.at).where(tallies.c.name == bindparam("name"))


def lock(conn: Connection, name: str) -> tuple[int, float]:
    """Return a counter's count and time, locked until the transaction ends. A new counter starts at zero."""
    count, at = conn.execute(_LOCK, {"name": name}).one()
    return count, at


def save(conn: Connection, name: str, count: int, at: float) -> None:
    conn.execute(_SAVE, {"name": name, "count": count, "at": at})


def increment(conn: Connection, name: str, at: float) -> None:
    """Add one to a counter, and set its time."""
    previous, _ = lock(conn, name)
    save(conn, name, previous + 1, at)


def time_of(conn: Connection, name: str) -> float | None:
    return conn.execute(_TIME, {"name": name}).scalar_one_or_none()
