"""Queries on the chores that are still to be done. A session has at most one chore of each kind."""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import Chore, ChoreKind
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import chores, sessions

_same = (chores.c.session_id == bindparam("session_id"), chores.c.kind == bindparam("kind"))
_WAITING = (
    sa.select(*columns_of(Chore, chores))
    .join(sessions)
    .where(sessions.c.account.in_(bindparam("accounts", expanding=True)))
    .order_by(chores.c.kind != ChoreKind.COMPACT, sessions.c.created_at)
    .limit(bindparam("limit"))
)


def put(conn: Connection, chore: Chore) -> None:
    """Store a chore, replacing the session's chore of the same kind. The caller holds the session's lock."""
    conn.execute(chores.delete().where(*_same), {"session_id": chore.session_id, "kind": chore.kind})
    conn.execute(chores.insert(), values_of(chore))


def remove(conn: Connection, chore: Chore) -> None:
    """Remove a finished chore, unless a later turn has replaced it."""
    key = {"session_id": chore.session_id, "kind": chore.kind}
    conn.execute(chores.delete().where(*_same, chores.c.turn_id == chore.turn_id), key)


def waiting(conn: Connection, accounts: Collection[str], limit: int) -> list[Chore]:
    """Return the chores of these accounts. Those that a person asked for come first."""
    return [Chore(*row) for row in conn.execute(_WAITING, {"accounts": list(accounts), "limit": limit})]
