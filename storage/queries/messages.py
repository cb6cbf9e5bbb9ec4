"""Queries on a session's messages. They form a tree, and the model sees the path from the root to the active leaf."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import Message, MessageRole, Origin, Thread, combine_origins
from storage.schema.columns import columns_of, values_without_id
from storage.schema.tables import messages, sessions
from storage.search import fulltext

_INDEX = fulltext.FullTextIndex("messages")
_INSERT = messages.insert().returning(messages.c.id)


def _path_query(*, to_summary: bool) -> sa.Select[*tuple[Any, ...]]:
    """Build the recursive query that walks from a leaf to the root, or only as far as the latest summary."""
    links = (messages.c.id, messages.c.parent_id, (messages.c.summary == "").label("unsummarised"))
    leaf = sa.select(*links, sa.literal_column("1", sa.Integer).label("depth")).where(
        messages.c.id == bindparam("leaf")
    )
    walk = leaf.cte("path", recursive=True)
    conditions = [messages.c.id == walk.c.parent_id, walk.c.depth < bindparam("limit")]
    if to_summary:
        conditions.append(walk.c.unsummarised)
    walk = walk.union_all(sa.select(*links, walk.c.depth + 1).where(*conditions))
    return sa.select(*columns_of(Message, messages)).join(walk, walk.c.id == messages.c.id).order_by(messages.c.id)


_PATH, _PATH_TO_SUMMARY = _path_query(to_summary=False), _path_query(to_summary=True)
_OF_SESSION = sa.select(*columns_of(Message, messages)).where(messages.c.session_id == bindparam("key"))
_LATEST = _OF_SESSION.order_by(messages.c.id.desc()).limit(bindparam("limit"))
_FIRST_REQUEST = _OF_SESSION.where(messages.c.role == MessageRole.REQUEST).order_by(messages.c.id).limit(1)
_FIRST_FROM = _OF_SESSION.where(messages.c.source == bindparam("source")).order_by(messages.c.id).limit(1)
_FROM_SOURCE = (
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


def add(conn: Connection, session_id: str, message: Message, audience: str = "") -> int:
    """Store a message and return its id. With an `audience`, a search by that audience finds the message."""
    message_id = int(conn.execute(_INSERT, values_without_id(message) | {"session_id": session_id}).scalar_one())
    if audience:
        _INDEX.add(conn, message_id, audience, message.text)
    return message_id


def get(conn: Connection, keys: Sequence[int]) -> list[Message]:
    """Return the messages with these ids, in the order of the ids."""
    rows = conn.execute(sa.select(*columns_of(Message, messages)).where(messages.c.id.in_(keys)))
    return sorted((Message(*row) for row in rows), key=lambda message: keys.index(message.id))


def search(conn: Connection, audiences: Sequence[str], query: str, limit: int) -> list[Message]:
    return get(conn, _INDEX.search(conn, audiences, query, limit))


def path(conn: Connection, leaf_id: int | None, limit: int) -> list[Message]:
    """Return the last `limit` messages on the path to a leaf, oldest first."""
    return [Message(*row) for row in conn.execute(_PATH, {"leaf": leaf_id, "limit": limit})]


def with_files_on_path(conn: Connection, leaf_id: int | None, limit: int) -> list[Message]:
    query = _PATH.where(sa.type_coerce(messages.c.files, sa.Text) != "[]")
    return [Message(*row) for row in conn.execute(query, {"leaf": leaf_id, "limit": limit})]


def on_path(conn: Connection, leaf_id: int | None, limit: int, message_id: int) -> Message | None:
    """Return the message with this id, if it is among the last `limit` messages on the path to the leaf."""
    row = conn.execute(_PATH.where(messages.c.id == message_id), {"leaf": leaf_id, "limit": limit}).first()
    return Message(*row) if row else None


def turns_on_path(conn: Connection, leaf_id: int | None, limit: int) -> set[str]:
    query = _PATH.with_only_columns(messages.c.turn_id, maintain_column_froms=True)
    return set(conn.scalars(query, {"leaf": leaf_id, "limit": limit}))


def path_from_summary(conn: Connection, leaf_id: int | None, limit: int) -> list[Message]:
    """Like `path`, but start at the latest message that has a summary."""
    return [Message(*row) for row in conn.execute(_PATH_TO_SUMMARY, {"leaf": leaf_id, "limit": limit})]


def set_summary(conn: Connection, message_id: int, summary: str, origin: Origin) -> None:
    conn.execute(_UPDATE, {"key": message_id, "summary": summary, "summary_origin": origin})


def origin_of_answers(conn: Connection, turn_id: str) -> Origin:
    """Return the combined origin of a turn's answers.

    After a steer, the last answer may have fewer restrictions than the first.
    """
    answers = sa.select(messages.c.origin).where(
        messages.c.turn_id == turn_id, messages.c.role == MessageRole.ASSISTANT
    )
    return combine_origins(*conn.scalars(answers.order_by(messages.c.id)))


def latest(conn: Connection, session_id: str, limit: int) -> list[Message]:
    """Return a session's own last messages, from all branches, oldest first."""
    return [Message(*row) for row in conn.execute(_LATEST, {"key": session_id, "limit": limit})][::-1]


def first_request(conn: Connection, session_id: str) -> Message | None:
    row = conn.execute(_FIRST_REQUEST, {"key": session_id}).first()
    return Message(*row) if row else None


def first_from(conn: Connection, session_id: str, source: str) -> Message | None:
    """Return the first message of a session that was made from this platform message."""
    row = conn.execute(_FIRST_FROM, {"key": session_id, "source": source}).first()
    return Message(*row) if row else None


def from_source(conn: Connection, account: str, place: str, source: str) -> list[tuple[str, Message]]:
    """Return the messages that were made from one platform message and its edits, each with its session's id."""
    rows = conn.execute(_FROM_SOURCE, {"account": account, "place": place, "source": source})
    return [(row[0], Message(*row[1:])) for row in rows]


def threads_of(conn: Connection, keys: Sequence[int]) -> dict[int, Thread]:
    """Return the thread of each of these messages, by the message's id."""
    query = sa.select(messages.c.id, *columns_of(Thread, sessions)).join_from(messages, sessions)
    return {row[0]: Thread(*row[1:]) for row in conn.execute(query.where(messages.c.id.in_(keys)))}


def rewrite(conn: Connection, message: Message) -> None:
    """Store a message's new content. If the message is in the search index, only its new words find it."""
    changes = {name: getattr(message, name) for name in ("text", "annotation", "source", "files", "mentions", "replay")}
    conn.execute(_UPDATE, changes | {"key": message.id})
    _INDEX.replace_text(conn, message.id, message.text)


def hide_from_search(conn: Connection, message_id: int) -> None:
    _INDEX.remove(conn, message_id)
