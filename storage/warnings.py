"""What the operators have been warned of: one row for each subject, with its latest words."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage import tallies
from storage.columns import Text, columns_of
from storage.tables import tallies as marks
from storage.tables import warnings


@dataclass(frozen=True, slots=True)
class Warned:
    subject: str
    text: str
    """Markdown."""
    count: int
    first_at: float
    last_at: float
    told_at: float | None
    """When it was last sent out, and not only counted."""


_ALL = sa.select(*columns_of(Warned, warnings))
_NOTE = sa.text(
    "INSERT INTO warnings (subject, text, count, first_at, last_at) VALUES (:subject, :text, 1, :now, :now)"
    " ON CONFLICT (subject) DO UPDATE SET text = excluded.text, count = warnings.count + 1, last_at = excluded.last_at"
    " RETURNING subject, text, count, first_at, last_at, told_at"
).bindparams(bindparam("subject", type_=Text), bindparam("text", type_=Text))


def note(conn: Connection, subject: str, text: str, now: float) -> Warned:
    """Its row stays locked until the transaction ends."""
    return Warned(*conn.execute(_NOTE, {"subject": subject, "text": text, "now": now}).one())


def mark_told(conn: Connection, subject: str, now: float) -> None:
    conn.execute(warnings.update().where(warnings.c.subject == subject).values(told_at=now))


def told_at(conn: Connection, subject: str) -> float | None:
    return conn.execute(sa.select(warnings.c.told_at).where(warnings.c.subject == subject)).scalar_one_or_none()


def latest(conn: Connection, most: int) -> list[Warned]:
    """Newest first."""
    return [Warned(*row) for row in conn.execute(_ALL.order_by(warnings.c.last_at.desc()).limit(most))]


def unrelayed(conn: Connection, to: str, since: float) -> list[Warned]:
    """Those that were sent out since then and have not gone this way yet, oldest first."""
    relayed = sa.exists().where(marks.c.name == _mark(to, "") + warnings.c.subject, marks.c.at >= warnings.c.told_at)
    waiting = _ALL.where(warnings.c.told_at >= since, ~relayed).order_by(warnings.c.told_at)
    return [Warned(*row) for row in conn.execute(waiting)]


def mark_relayed(conn: Connection, to: str, warning: Warned) -> None:
    tallies.take(conn, mark := _mark(to, warning.subject))
    tallies.save(conn, mark, warning.count, warning.told_at or 0)


def _mark(to: str, subject: str) -> str:
    return f"relayed {to} {subject}"
