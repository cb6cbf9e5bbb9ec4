"""Queries on the warnings for operators. Each subject has one row, which holds its latest text."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.queries import counters
from storage.schema.columns import SafeText, columns_of
from storage.schema.tables import tallies as marks
from storage.schema.tables import warnings


@dataclass(frozen=True, slots=True)
class StoredWarning:
    """A warning for the operators, with how often and when it occurred."""

    subject: str
    text: str
    """The latest text, as Markdown."""
    count: int
    first_at: float
    last_at: float
    told_at: float | None
    """When the warning was last sent out, as opposed to only counted."""


_ALL = sa.select(*columns_of(StoredWarning, warnings))
_RECORD = sa.text(
    "INSERT INTO warnings (subject, text, count, first_at, last_at) VALUES (:subject, :text, 1, :now, :now)"
    " ON CONFLICT (subject) DO UPDATE SET text = excluded.text, count = warnings.count + 1, last_at = excluded.last_at"
    " RETURNING subject, text, count, first_at, last_at, told_at"
).bindparams(bindparam("subject", type_=SafeText), bindparam("text", type_=SafeText))


def record(conn: Connection, subject: str, text: str, now: float) -> StoredWarning:
    """Count an occurrence of a warning, and return the warning. Its row stays locked until the transaction ends."""
    return StoredWarning(*conn.execute(_RECORD, {"subject": subject, "text": text, "now": now}).one())


def mark_sent(conn: Connection, subject: str, now: float) -> None:
    conn.execute(warnings.update().where(warnings.c.subject == subject).values(told_at=now))


def last_sent_at(conn: Connection, subject: str) -> float | None:
    return conn.execute(sa.select(warnings.c.told_at).where(warnings.c.subject == subject)).scalar_one_or_none()


def latest(conn: Connection, limit: int) -> list[StoredWarning]:
    """Return the latest warnings, newest first."""
    return [StoredWarning(*row) for row in conn.execute(_ALL.order_by(warnings.c.last_at.desc()).limit(limit))]


def unrelayed(conn: Connection, to: str, since: float) -> list[StoredWarning]:
    """Return the warnings that were sent out since a time and have not been forwarded to `to` yet, oldest first."""
    relayed = sa.exists().where(
        marks.c.name == _relay_counter(to, "") + warnings.c.subject, marks.c.at >= warnings.c.told_at
    )
    waiting = _ALL.where(warnings.c.told_at >= since, ~relayed).order_by(warnings.c.told_at)
    return [StoredWarning(*row) for row in conn.execute(waiting)]


def mark_relayed(conn: Connection, to: str, warning: StoredWarning) -> None:
    mark = _relay_counter(to, warning.subject)
    counters.lock(conn, mark)
    counters.save(conn, mark, warning.count, warning.told_at or 0)


def _relay_counter(to: str, subject: str) -> str:
    return f"relayed {to} {subject}"
