"""A session's messages: a tree, of which the model sees the path to the active leaf."""

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.columns import columns_of
from storage.records import Message, Person, Role, Turn
from storage.tables import messages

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


def add(
    conn: Connection,
    turn: Turn,
    parent_id: int | None,
    role: Role,
    author: Person | None,
    text: str,
    at: float,
) -> int:
    place = {"session_id": turn.session_id, "turn_id": turn.id, "parent_id": parent_id}
    row = conn.execute(_INSERT, place | {"role": role, "author": author, "text": text, "created_at": at})
    return int(row.scalar_one())


def path(conn: Connection, leaf_id: int | None, most: int) -> list[Message]:
    """The last `most` messages on the way to a leaf, oldest first."""
    return [Message(*row) for row in conn.execute(_PATH, {"leaf": leaf_id, "most": most})]
