"""Queries on turns. A unique index allows each session at most one turn that has not ended."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.queries.sessions import in_place
from storage.records import Turn
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import turns

_INSERT = turns.insert()
_UPDATE = turns.update().where(turns.c.id == bindparam("key"))
_GET = sa.select(*columns_of(Turn, turns)).where(turns.c.id == bindparam("key"))
_ALL_ACTIVE = sa.select(*columns_of(Turn, turns)).where(turns.c.ended_at.is_(None))
_ACTIVE = _ALL_ACTIVE.where(turns.c.session_id == bindparam("key"))
_LAST = (
    sa.select(*columns_of(Turn, turns))
    .where(turns.c.session_id == bindparam("key"))
    .order_by(turns.c.started_at.desc())
    .limit(1)
)
_ACTIVE_IN = _ALL_ACTIVE.where(in_place(turns.c.session_id))


def add(conn: Connection, turn: Turn) -> None:
    conn.execute(_INSERT, values_of(turn) | {"requester": turn.requester.id})


def save(conn: Connection, turn: Turn) -> None:
    values = values_of(turn)
    # These never change, and updating them would rewrite every index on them.
    del values["session_id"], values["started_at"]
    conn.execute(_UPDATE, {"key": values.pop("id")} | values)


def get(conn: Connection, turn_id: str) -> Turn:
    return Turn(*conn.execute(_GET, {"key": turn_id}).one())


def active(conn: Connection, session_id: str) -> Turn | None:
    row = conn.execute(_ACTIVE, {"key": session_id}).first()
    return Turn(*row) if row else None


def last(conn: Connection, session_id: str) -> Turn | None:
    row = conn.execute(_LAST, {"key": session_id}).first()
    return Turn(*row) if row else None


def ended_since(conn: Connection, session_id: str, since: float) -> list[Turn]:
    """Return the session's turns that have ended since a time, oldest first."""
    ended = sa.select(*columns_of(Turn, turns)).where(turns.c.session_id == session_id, turns.c.ended_at >= since)
    return [Turn(*row) for row in conn.execute(ended.order_by(turns.c.started_at))]


def all_active(conn: Connection) -> list[Turn]:
    return [Turn(*row) for row in conn.execute(_ALL_ACTIVE.order_by(turns.c.session_id))]


def active_in(conn: Connection, account: str, place: str) -> list[Turn]:
    rows = conn.execute(_ACTIVE_IN, {"account": account, "place": place})
    return sorted((Turn(*row) for row in rows), key=lambda turn: turn.started_at)
