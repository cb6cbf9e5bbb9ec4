"""Events from the platforms, stored before they are acknowledged, and each account's sync cursor."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.columns import Text, columns_of, values_of
from storage.records import Arrival
from storage.tables import cursors, inbox


@dataclass(frozen=True, slots=True)
class Key:
    """What makes two deliveries the same event."""

    account: str
    place: str
    message: str
    kind: str
    revision: str = ""


_ADD = sa.text(
    "INSERT INTO inbox (account, place, message, kind, revision, payload, received_at)"
    " VALUES (:account, :place, :message, :kind, :revision, :payload, :now) ON CONFLICT DO NOTHING"
).bindparams(*(bindparam(name, type_=Text) for name in ("place", "message", "revision", "payload")))
_UNHANDLED = (
    sa.select(*columns_of(Arrival, inbox))
    .where(inbox.c.account == bindparam("account"), inbox.c.payload.is_not(None))
    .order_by(inbox.c.id)
)
# The `concat` keeps the planner off the index of keys, which holds every event that the place has had.
_AHEAD = _UNHANDLED.where(inbox.c.id < bindparam("key"), inbox.c.place.concat("") == bindparam("place"))
_KNOWN = sa.select(inbox.c.id).where(*(column == bindparam(column.name) for column in columns_of(Key, inbox)))
_HANDLE = inbox.update().where(inbox.c.id == bindparam("key"), inbox.c.payload.is_not(None)).values(payload=None)
_CURSOR = sa.select(cursors.c.position).where(cursors.c.account == bindparam("account"))
_MOVE = sa.text(
    "INSERT INTO cursors (account, position) VALUES (:account, :position)"
    " ON CONFLICT (account) DO UPDATE SET position = excluded.position"
)


def add(conn: Connection, key: Key, payload: str | None, now: float) -> bool:
    """Store an event, or with no payload only its key. False if it was seen before."""
    return conn.execute(_ADD, values_of(key) | {"payload": payload, "now": now}).rowcount == 1


def has(conn: Connection, key: Key) -> bool:
    return conn.scalar(_KNOWN, values_of(key)) is not None


def received_at(conn: Connection, key: Key) -> float:
    """0 for an event that is not known."""
    return conn.scalar(_KNOWN.with_only_columns(inbox.c.received_at), values_of(key)) or 0


def unhandled(conn: Connection, account: str) -> list[Arrival]:
    return [Arrival(*row) for row in conn.execute(_UNHANDLED, {"account": account})]


def ahead_of(conn: Connection, account: str, place: str, arrival_id: int) -> list[Arrival]:
    """A place's earlier events that are not handled yet."""
    return [Arrival(*row) for row in conn.execute(_AHEAD, {"account": account, "place": place, "key": arrival_id})]


def mark_handled(conn: Connection, arrival_id: int) -> bool:
    """Drop all but the key. False if something else handled it first."""
    return conn.execute(_HANDLE, {"key": arrival_id}).rowcount == 1


def cursor(conn: Connection, account: str) -> str | None:
    return conn.execute(_CURSOR, {"account": account}).scalar_one_or_none()


def move_cursor(conn: Connection, account: str, position: str) -> None:
    conn.execute(_MOVE, {"account": account, "position": position})
