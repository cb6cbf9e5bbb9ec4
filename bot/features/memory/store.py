"""Queries on memories: the facts that the agent was asked to keep, each stored under the audience that may see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import Person
from storage.schema.columns import columns_of, values_without_id
from storage.schema.tables import memories
from storage.search import fulltext


@dataclass(frozen=True, slots=True)
class Memory:
    """A fact that the agent keeps for later conversations."""

    id: int
    audience: str
    """Who may see the memory: a person, a place or a project."""
    text: str
    author: Person
    created_at: float


_FULLTEXT = fulltext.FullTextIndex("memories")
_INSERT = memories.insert().returning(memories.c.id)
_OF_AUDIENCES = sa.select(*columns_of(Memory, memories)).where(
    memories.c.audience.in_(bindparam("audiences", expanding=True))
)
_LATEST = (
    sa.select(*columns_of(Memory, memories))
    .where(memories.c.audience == bindparam("audience"))
    .order_by(memories.c.id.desc())
    .limit(bindparam("limit"))
)


def add(conn: Connection, memory: Memory) -> Memory:
    memory = replace(memory, id=conn.execute(_INSERT, values_without_id(memory)).scalar_one())
    _FULLTEXT.add(conn, memory.id, memory.audience, memory.text)
    return memory


def get(conn: Connection, audiences: Sequence[str], memory_ids: Sequence[int]) -> list[Memory]:
    """Return the memories with these ids, in the same order. Those of other audiences are left out."""
    rows = conn.execute(_OF_AUDIENCES.where(memories.c.id.in_(memory_ids)), {"audiences": audiences})
    return sorted((Memory(*row) for row in rows), key=lambda memory: memory_ids.index(memory.id))


def latest(conn: Connection, audiences: Sequence[str], limit: int) -> list[Memory]:
    """Return the newest memories of these audiences. Each audience gets its own query, so the index gives the order."""
    rows = (row for audience in set(audiences) for row in conn.execute(_LATEST, {"audience": audience, "limit": limit}))
    return sorted((Memory(*row) for row in rows), key=lambda memory: -memory.id)[:limit]


def search(conn: Connection, audiences: Sequence[str], query: str, limit: int) -> list[Memory]:
    return get(conn, audiences, _FULLTEXT.search(conn, audiences, query, limit))


def remove(conn: Connection, memory_id: int) -> None:
    conn.execute(memories.delete().where(memories.c.id == memory_id))
    _FULLTEXT.remove(conn, memory_id)
