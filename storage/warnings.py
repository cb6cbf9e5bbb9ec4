"""Queries on the warnings for operators. Each subject has one row, which holds its latest text."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage import tallies
from storage.columns import Text, columns_of
from storage.tables import tallies as marks
from storage.tables import warnings


@dataclass(frozen=True, slots=True)
class Warned:
    """A warning for the operators, with how often and when it occurred."""

    subject: str
    text: str
    """The latest text, as Markdown."""
    count: int
    first_at: float
    last_at: float
    told_at: float | None
    """When the warning was last sent out, as opposed to only counted."""


_ALL = sa.select(*columns_of(Warned, warnings))
_RECORD = sa.text(
    "INSERT INTO warnings (subject, text, count, first_at, last_at) VALUES (:subject, :text, 1, :now, :now)"
    " ON CONFLICT (subject) DO UPDATE SET text = excluded.text, count = warnings.count + 1, last_at = excluded.last_at"
    " RETURNING subject, text, count, first_at, last_at, told_at"
).bindparams(bindparam("subject", type_=Text), bindparam("text", type_=Text))


def note(conn: Connection, subject: str, text: str, now: float) -> Warned:
    """Count an occurrence of a warning, and return the warning. Its row stays locked until the transaction ends."""
    return Warned(*conn.execute(_RECORD, {"subject": subject, "text": text, "now": now}).one())


def mark_told(conn: Connection, subject: str, now: float) -> None:
    conn.execute(warnings.update().where(warnings.c.subject == subject).values(told_at=now))


def told_at(conn: Connection, subject: str) -> float | None:
    return conn.execute(sa.select(warnings.c.told_at).where(warnings.c.subject == subject)).scalar_one_or_none()


def latest(conn: Connection, limit: int) -> list[Warned]:
    """Return the latest warnings, newest first."""
    return [Warned(*row) for row in conn.execute(_ALL.order_by(warnings.c.last_at.desc()).limit(limit))]


def unrelayed(conn: Connection, to: str, since: float) -> list[Warned]:
    """Return the warnings that were sent out since a time and have not been forwarded to `to` yet, oldest first."""
    relayed = sa.exists().where(
        marks.c.name == _relay_counter(to, "") + warnings.c.subject, marks.c.at >= warnings.c.told_at
    )
    waiting = _ALL.where(warnings.c.told_at >= since, ~relayed).order_by(warnings.c.told_at)
    return [Warned(*row) for row in conn.execute(waiting)]


def mark_relayed(conn: Connection, to: str, warning: Warned) -> None:
    mark = _relay_counter(to, warning.subject)
    tallies.take(conn, mark)
    tallies.save(conn, mark, warning.count, warning.told_at or 0)


def _relay_counter(to: str, subject: str) -> str:
    return f"relayed {to} {subject}"
