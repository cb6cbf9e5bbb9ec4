"""A session's messages: a tree, of which the model sees the path to the active leaf."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.columns import columns_of, values_of
from storage.records import Message, Role
from storage.tables import messages, sessions

_INSERT = messages.insert().returning(messages.c.id)
_leaf = (
    sa.select(messages.c.id, messages.c.parent_id, sa.literal_column("1", sa.Integer).label("depth"))
    .where(messages.c.id == bindparam("leaf"))
    .cte("path", recursive=True)
)
_path = _leaf.union_all(
    sa.select(messages.c.id, messages.c.parent_id, _leaf.c.depth + 1).where(
        messages.c.id == _leaf.c.parent_id, _leaf.c.depth < bindparam("most")
    )
)
_PATH = sa.select(*columns_of(Message, messages)).join(_path, _path.c.id == messages.c.id).order_by(messages.c.id)
_OF_SESSION = sa.select(*columns_of(Message, messages)).where(messages.c.session_id == bindparam("key"))
_LATEST = _OF_SESSION.order_by(messages.c.id.desc()).limit(bindparam("most"))
_FIRST_REQUEST = _OF_SESSION.where(messages.c.role == Role.REQUEST).order_by(messages.c.id).limit(1)
_FIRST_FROM = _OF_SESSION.where(messages.c.source == bindparam("source")).order_by(messages.c.id).limit(1)
_FROM = (
    sa.select(messages.c.session_id, *columns_of(Message, messages))
    .join(sessions)
    .where(
        messages.c.source == bindparam("source"),
        sessions.c.account == bindparam("account"),
        sessions.c.place == bindparam("place"),
    )
    .order_by(messages.c.id)
)
_UPDATE = messages.update().where(messages.c.id == bindparam("key"))


def add(conn: Connection, session_id: str, message: Message) -> int:
    values = values_of(message)
    del values["id"]
    return int(conn.execute(_INSERT, values | {"session_id": session_id}).scalar_one())


def path(conn: Connection, leaf_id: int | None, most: int) -> list[Message]:
    """The last `most` messages on the way to a leaf, oldest first."""
    return [Message(*row) for row in conn.execute(_PATH, {"leaf": leaf_id, "most": most})]


def latest(conn: Connection, session_id: str, most: int) -> list[Message]:
    """A session's own last messages, on whichever branch, oldest first."""
    return [Message(*row) for row in conn.execute(_LATEST, {"key": session_id, "most": most})][::-1]


def first_request(conn: Connection, session_id: str) -> Message | None:
    row = conn.execute(_FIRST_REQUEST, {"key": session_id}).first()
    return Message(*row) if row else None


def first_from(conn: Connection, session_id: str, source: str) -> Message | None:
    row = conn.execute(_FIRST_FROM, {"key": session_id, "source": source}).first()
    return Message(*row) if row else None


def from_source(conn: Connection, account: str, place: str, source: str) -> list[tuple[str, Message]]:
    """What one platform message and its edits have become, with each message's session."""
    rows = conn.execute(_FROM, {"account": account, "place": place, "source": source})
    return [(row[0], Message(*row[1:])) for row in rows]


def erase(conn: Connection, message_id: int, placeholder: str) -> None:
    conn.execute(_UPDATE, {"key": message_id, "text": placeholder, "source": "", "files": (), "mentions": ()})
