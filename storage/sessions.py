"""Sessions, and the bindings that name each thread's current one.

A session's row is the lock for everything in the session: take it with `lock` or `claim` before writing.
"""

from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.columns import columns_of, new_id, values_of
from storage.records import Binding, Session, Thread
from storage.tables import bindings, sessions

_COLUMNS = columns_of(Session, sessions)
_INSERT = sessions.insert()
_GET = sa.select(*_COLUMNS).where(sessions.c.id == bindparam("key"))
_LOCK = _GET.with_for_update(key_share=True)
_UPDATE = sessions.update().where(sessions.c.id == bindparam("key"))
_CLAIM = _UPDATE.values(epoch=sessions.c.epoch + 1).returning(*_COLUMNS)
_OURS = sessions.c.account.in_(bindparam("accounts", expanding=True))
_DUE = sa.select(sessions.c.id).where(_OURS, sessions.c.wake_at <= bindparam("now")).order_by(sessions.c.wake_at)
_NEXT = (
    sa.select(sessions.c.wake_at)
    .where(_OURS, sessions.c.wake_at > bindparam("now"))
    .order_by(sessions.c.wake_at)
    .limit(1)
)
_BINDING = sa.select(*columns_of(Binding, bindings)).where(
    *(bindings.c[name] == bindparam(name) for name in ("account", "place", "root"))
)
_BIND = sa.text(
    "INSERT INTO bindings (account, place, root, session_id, sole)"
    " VALUES (:account, :place, :root, :session_id, :sole) ON CONFLICT (account, place, root)"
    " DO UPDATE SET session_id = excluded.session_id, sole = excluded.sole"
)


def create(conn: Connection, thread: Thread, now: float) -> Session:
    session = Session(new_id(), thread.account, thread.place, thread.root, leaf_id=None, epoch=0)
    conn.execute(_INSERT, values_of(session) | {"created_at": now})
    return session


def get(conn: Connection, session_id: str) -> Session:
    return Session(*conn.execute(_GET, {"key": session_id}).one())


def lock(conn: Connection, session_id: str) -> Session:
    return Session(*conn.execute(_LOCK, {"key": session_id}).one())


def claim(conn: Connection, session_id: str) -> Session:
    """Lock the session and begin a new epoch, which shuts out whoever held it before."""
    return Session(*conn.execute(_CLAIM, {"key": session_id}).one())


def set_leaf(conn: Connection, session_id: str, message_id: int) -> None:
    conn.execute(_UPDATE, {"key": session_id, "leaf_id": message_id})


def set_root(conn: Connection, session_id: str, root: str) -> None:
    conn.execute(_UPDATE, {"key": session_id, "root": root})


def set_wake(conn: Connection, session_id: str, at: float | None) -> None:
    conn.execute(_UPDATE, {"key": session_id, "wake_at": at})


def due(conn: Connection, accounts: Collection[str], now: float) -> tuple[list[str], float | None]:
    """The sessions with work to do, and the time at which the next will have some."""
    values = {"accounts": list(accounts), "now": now}
    return list(conn.scalars(_DUE, values)), conn.scalar(_NEXT, values)


def binding(conn: Connection, thread: Thread) -> Binding | None:
    row = conn.execute(_BINDING, values_of(thread)).first()
    return Binding(*row) if row else None


def bind(conn: Connection, thread: Thread, to: Binding) -> None:
    conn.execute(_BIND, values_of(thread) | values_of(to))
