"""Queries on pending messages, which wait in a session until the model reads them."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.queries.sessions import in_place
from storage.records import InputMode, PendingMessage, Person
from storage.schema.columns import columns_of, values_without_id
from storage.schema.tables import inputs, sessions

_INSERT = inputs.insert()
_UNREAD = (
    sa.select(*columns_of(PendingMessage, inputs)).where(inputs.c.session_id == bindparam("key")).order_by(inputs.c.id)
)
_UPDATE = inputs.update().where(inputs.c.id == bindparam("key"))
_DELETE = inputs.delete().where(inputs.c.id == bindparam("key"))
# A context message with someone's rights behind it is a subagent's report, and is never dropped.
_context = (
    inputs.c.session_id == bindparam("key"),
    inputs.c.mode == InputMode.CONTEXT,
    sa.type_coerce(inputs.c.behalf, sa.Text) == "[]",
)
_OVER_LIMIT = sa.select(inputs.c.id).where(*_context).order_by(inputs.c.id.desc()).offset(bindparam("limit"))
_GAP_SOURCE = "gap"
_GAP = sa.select(inputs.c.id).where(inputs.c.session_id == bindparam("key"), inputs.c.source == _GAP_SOURCE)
_REQUESTERS = sa.select(inputs.c.session_id, inputs.c.author).where(
    inputs.c.mode != InputMode.CONTEXT, in_place(inputs.c.session_id)
)
_FROM_SOURCE = (
    sa.select(inputs.c.session_id, *columns_of(PendingMessage, inputs))
    .join(sessions)
    .where(
        inputs.c.source == bindparam("source"),
        sessions.c.account == bindparam("account"),
        sessions.c.place == bindparam("place"),
    )
)


def add(conn: Connection, session_id: str, message: PendingMessage) -> None:
    conn.execute(_INSERT, values_without_id(message) | {"session_id": session_id})


def unread(conn: Connection, session_id: str) -> list[PendingMessage]:
    return [PendingMessage(*row) for row in conn.execute(_UNREAD, {"key": session_id})]


def set_mode(conn: Connection, input_id: int, mode: InputMode) -> None:
    conn.execute(_UPDATE, {"key": input_id, "mode": mode})


def rewrite(conn: Connection, message: PendingMessage) -> None:
    """Store a pending message's new content."""
    changes = {"text": message.text, "annotation": message.annotation, "files": message.files}
    conn.execute(_UPDATE, changes | {"key": message.id})


def remove(conn: Connection, input_id: int) -> None:
    conn.execute(_DELETE, {"key": input_id})


def trim_context(conn: Connection, session_id: str, limit: int, note: str) -> None:
    """Keep only the latest `limit` context messages. One message with the text `note` replaces all the others."""
    over_limit = conn.scalars(_OVER_LIMIT, {"key": session_id, "limit": limit}).all()
    if not over_limit:
        return
    *dropped, oldest = over_limit
    conn.execute(inputs.delete().where(inputs.c.id.in_(dropped)))
    gap = PendingMessage(
        id=0, author=Person("", "System"), text=note, mode=InputMode.CONTEXT, created_at=0, source=_GAP_SOURCE
    )
    conn.execute(inputs.update().where(inputs.c.id == oldest).values(values_without_id(gap)))


def has_gap(conn: Connection, session_id: str) -> bool:
    """Return whether context messages were dropped since the model last read."""
    return conn.scalar(_GAP, {"key": session_id}) is not None


def requesters_in(conn: Connection, account: str, place: str) -> list[tuple[str, Person]]:
    """Return the session and the author of each unread request in a place."""
    return [(row.session_id, row.author) for row in conn.execute(_REQUESTERS, {"account": account, "place": place})]


def from_source(conn: Connection, account: str, place: str, source: str) -> list[tuple[str, PendingMessage]]:
    """Return the pending messages that were made from one platform message, each with its session's id."""
    rows = conn.execute(_FROM_SOURCE, {"account": account, "place": place, "source": source})
    return [(row[0], PendingMessage(*row[1:])) for row in rows]
