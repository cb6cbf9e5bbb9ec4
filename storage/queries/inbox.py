"""Queries on the inbox, where events are stored before they are acknowledged, and on each account's sync cursor."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import InboxRow
from storage.schema.columns import SafeText, columns_of, values_of
from storage.schema.tables import cursors, inbox


@dataclass(frozen=True, slots=True)
class InboxKey:
    """The identity of an event. Two deliveries with the same key are the same event."""

    account: str
    place: str
    message: str
    kind: str
    revision: str = ""


_ADD = sa.text(
    "INSERT INTO inbox (account, place, message, kind, revision, payload, received_at)"
    " VALUES (:account, :place, :message, :kind, :revision, :payload, :now) ON CONFLICT DO NOTHING"
).bindparams(*(bindparam(name, type_=SafeText) for name in ("place", "message", "revision", "payload")))
_UNHANDLED = (
    sa.select(*columns_of(InboxRow, inbox))
    .where(inbox.c.account == bindparam("account"), inbox.c.payload.is_not(None))
    .order_by(inbox.c.id)
)
# The `concat` stops the planner from using the index of keys, which holds every event that the place ever had.
_AHEAD = _UNHANDLED.where(inbox.c.id < bindparam("key"), inbox.c.place.concat("") == bindparam("place"))
_KNOWN = sa.select(inbox.c.id).where(*(column == bindparam(column.name) for column in columns_of(InboxKey, inbox)))
_HANDLE = inbox.update().where(inbox.c.id == bindparam("key"), inbox.c.payload.is_not(None)).values(payload=None)
_CURSOR = sa.select(cursors.c.position).where(cursors.c.account == bindparam("account"))
_MOVE = sa.text(
    "INSERT INTO cursors (account, position) VALUES (:account, :position)"
    " ON CONFLICT (account) DO UPDATE SET position = excluded.position"
)


def add(conn: Connection, key: InboxKey, payload: str | None, now: float) -> bool:
    """Store an event, or only its key if there is no payload. Return False if the event was seen before."""
    return conn.execute(_ADD, values_of(key) | {"payload": payload, "now": now}).rowcount == 1


def has(conn: Connection, key: InboxKey) -> bool:
    return conn.scalar(_KNOWN, values_of(key)) is not None


def received_at(conn: Connection, key: InboxKey) -> float:
    """Return when an event was received, or 0 if it is unknown."""
    return conn.scalar(_KNOWN.with_only_columns(inbox.c.received_at), values_of(key)) or 0


def accounts(conn: Connection) -> list[str]:
    """Return every account that has a row in the inbox."""
    return list(conn.scalars(sa.select(inbox.c.account).distinct()))


def unhandled(conn: Connection, account: str) -> list[InboxRow]:
    return [InboxRow(*row) for row in conn.execute(_UNHANDLED, {"account": account})]


def unhandled_before(conn: Connection, account: str, place: str, row_id: int) -> list[InboxRow]:
    """Return the earlier events of a place that have not been handled yet."""
    return [InboxRow(*row) for row in conn.execute(_AHEAD, {"account": account, "place": place, "key": row_id})]


def mark_handled(conn: Connection, row_id: int) -> bool:
    """Drop an event's payload and keep its key. Return False if something else handled the event first."""
    return conn.execute(_HANDLE, {"key": row_id}).rowcount == 1


def cursor(conn: Connection, account: str) -> str | None:
    return conn.execute(_CURSOR, {"account": account}).scalar_one_or_none()


def move_cursor(conn: Connection, account: str, position: str) -> None:
    conn.execute(_MOVE, {"account": account, "position": position})
