"""Queries on sessions, and on the bindings that name each thread's current session.

A session's row is the lock for everything in the session: take it with `lock` or `claim` before writing. Both lock the
head of the family first, so that a parent and its children can write to each other.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import InputMode, Session, Thread, ThreadBinding, family_of
from storage.schema.columns import columns_of, new_id, values_of
from storage.schema.tables import bindings, inputs, sessions, turns

_INHERITED_FIELDS = (
    "agent",
    "places",
    "planning",
    "private_to",
    "handle",
    "heading",
    "project",
    "choices",
    "shown_in",
    "direct_with",
    "personal",
    "kind",
    "worktree",
    "automation",
)

_COLUMNS = columns_of(Session, sessions)
_INSERT = sessions.insert()
_GET = sa.select(*_COLUMNS).where(sessions.c.id == bindparam("key"))
_LOCK = _GET.with_for_update(key_share=True)
_UPDATE = sessions.update().where(sessions.c.id == bindparam("key"))
_CLAIM = _UPDATE.values(epoch=sessions.c.epoch + 1).returning(*_COLUMNS)
_CLAIM_FOR_JOB = _CLAIM.where(sessions.c.job == bindparam("own_job"))
_IN_ACCOUNTS = sessions.c.account.in_(bindparam("accounts", expanding=True))
_DUE = sa.select(sessions.c.id).where(_IN_ACCOUNTS, sessions.c.wake_at <= bindparam("now")).order_by(sessions.c.wake_at)
_COUNT_DUE = sa.select(sa.func.count()).where(
    sessions.c.wake_at <= bindparam("now"), sessions.c.automation == bindparam("automation")
)
_NEXT = (
    sa.select(sessions.c.wake_at)
    .where(_IN_ACCOUNTS, sessions.c.wake_at > bindparam("now"))
    .order_by(sessions.c.wake_at)
    .limit(1)
)
_BINDING = sa.select(*columns_of(ThreadBinding, bindings)).where(
    *(bindings.c[name] == bindparam(name) for name in ("account", "place", "root"))
)
_BIND = sa.text(
    "INSERT INTO bindings (account, place, root, session_id, sole, muted)"
    " VALUES (:account, :place, :root, :session_id, :sole, :muted) ON CONFLICT (account, place, root)"
    " DO UPDATE SET session_id = excluded.session_id, sole = excluded.sole, muted = excluded.muted"
)
_IN_THREAD = (
    sa.select(*_COLUMNS)
    .where(*(sessions.c[name] == bindparam(name) for name in ("account", "place", "root")))
    .order_by(sessions.c.created_at, sessions.c.id)
)
_UNFINISHED = sa.select(*_COLUMNS).where(
    sessions.c.id.in_(
        sa.union(
            sa.select(turns.c.session_id).where(turns.c.ended_at.is_(None)),
            sa.select(inputs.c.session_id).where(inputs.c.mode != InputMode.CONTEXT),
        )
    )
)
_CHILDREN = sa.select(*_COLUMNS).where(sessions.c.descends_from == bindparam("key"))
_UPDATE_FAMILY = sessions.update().where(
    (sessions.c.id == bindparam("key")) | (sessions.c.descends_from == bindparam("key"))
)
_AT_WORK = sa.or_(
    sa.exists().where(turns.c.session_id == sessions.c.id, turns.c.ended_at.is_(None)),
    sa.exists().where(inputs.c.session_id == sessions.c.id, inputs.c.mode != InputMode.CONTEXT),
)
_CHILDREN_AT_WORK = _CHILDREN.where(_AT_WORK)
_WAKE_TIMES = sa.select(sessions.c.place, sessions.c.root, sessions.c.wake_at).where(
    sessions.c.account == bindparam("account"), sessions.c.wake_at.is_not(None), sessions.c.private_to.is_(None)
)
# With the bare column, SQLite would group along the index of threads, and so would read all threads.
_root = sessions.c.root.concat(sa.literal_column("''"))
_RECENT_THREADS = (
    sa.select(sessions.c.place, _root)
    .join(turns)
    .where(sessions.c.account == bindparam("account"), turns.c.started_at > bindparam("since"))
    .group_by(sessions.c.place, _root)
    .order_by(sa.func.max(turns.c.started_at).desc())
    .limit(bindparam("limit"))
)


def in_place(session_id: sa.Column[str]) -> sa.Exists:
    """Return a condition that a session is in the place that the parameters `account` and `place` name.

    With a join instead, SQLite might start by scanning all sessions.
    """
    where = (sessions.c.account == bindparam("account"), sessions.c.place == bindparam("place"))
    return sa.exists().where(sessions.c.id == session_id, *where)


def create(conn: Connection, thread: Thread, now: float, **fields: Any) -> Session:
    """Create a session in a thread. `fields` set any other fields of `Session`."""
    session = Session(id=new_id(), account=thread.account, place=thread.place, root=thread.root, leaf_id=None, epoch=0)
    session = replace(session, **fields)
    in_dm = any(name.endswith(":dm") or name.startswith(("web:", "terminal:")) for name in session.places)
    session = replace(session, personal=bool(session.personal or session.direct_with or session.private_to or in_dm))
    head = session.family if session.parent_id else None
    conn.execute(_INSERT, values_of(session) | {"created_at": now, "descends_from": head})
    return session


def create_child(conn: Connection, parent: Session, now: float, **fields: Any) -> Session:
    """Create a child session, which posts where its parent does. The caller holds the parent's lock."""
    number = 1 + sum(child.parent_id == parent.id for child in descendants(conn, parent.id))
    inherited = {name: getattr(parent, name) for name in _INHERITED_FIELDS}
    return create(conn, parent.thread, now, id=f"{parent.id}.{number}", **(inherited | fields))


def descendants(conn: Connection, session_id: str, *, at_work: bool = False) -> list[Session]:
    """Return a session's descendants, each after its parent.

    With `at_work`, only those with a running turn or a waiting request.
    """
    rows = conn.execute(_CHILDREN_AT_WORK if at_work else _CHILDREN, {"key": family_of(session_id)})
    found = [Session(*row) for row in rows if row.id.startswith(f"{session_id}.")]
    return sorted(found, key=lambda session: [int(number) for number in session.id.split(".")[1:]])


def get(conn: Connection, session_id: str) -> Session:
    return Session(*conn.execute(_GET, {"key": session_id}).one())


def lock(conn: Connection, session_id: str) -> Session:
    """Lock a session until the transaction ends, and return it."""
    _lock_head(conn, session_id)
    return Session(*conn.execute(_LOCK, {"key": session_id}).one())


def claim(conn: Connection, session_id: str, job: int | None = None) -> Session | None:
    """Lock the session and start a new epoch, which locks out its previous owner.

    Return None if another queue job has it.
    """
    _lock_head(conn, session_id)
    if job is None:
        row = conn.execute(_CLAIM, {"key": session_id}).first()
    else:
        row = conn.execute(_CLAIM_FOR_JOB, {"key": session_id, "own_job": job}).first()
    return Session(*row) if row else None


def _lock_head(conn: Connection, session_id: str) -> None:
    if (head := family_of(session_id)) != session_id:
        conn.execute(_LOCK, {"key": head})


def change(conn: Connection, session_id: str, **fields: Any) -> None:
    conn.execute(_UPDATE, fields | {"key": session_id})


def change_family(conn: Connection, family: str, **fields: Any) -> None:
    conn.execute(_UPDATE_FAMILY, fields | {"key": family})


def set_wake(conn: Connection, session_id: str, at: float | None) -> None:
    """Set the time at which the session is next advanced. None means that it has nothing to do."""
    conn.execute(_UPDATE, {"key": session_id, "wake_at": at})


def is_sleeping(conn: Connection, session_id: str, now: float) -> bool:
    """Return whether the session is set to wake at a later time."""
    return bool(conn.scalar(sa.select(sessions.c.wake_at > now).where(sessions.c.id == session_id)))


def due(conn: Connection, accounts: Collection[str], now: float) -> tuple[list[str], float | None]:
    """Return the ids of the sessions that have work to do, and the time at which the next session will have some."""
    return list(conn.scalars(_DUE, {"accounts": list(accounts), "now": now})), next_wake(conn, accounts, now)


def next_wake(conn: Connection, accounts: Collection[str], now: float) -> float | None:
    return conn.execute(_NEXT, {"accounts": list(accounts), "now": now}).scalar_one_or_none()


def count(conn: Connection) -> int:
    return conn.execute(sa.select(sa.func.count()).select_from(sessions)).scalar_one()


def count_due(conn: Connection, now: float, automation: str = "") -> int:
    return conn.execute(_COUNT_DUE, {"now": now, "automation": automation}).scalar_one()


def in_thread(conn: Connection, thread: Thread) -> list[Session]:
    """Return all sessions of a thread, oldest first."""
    return [Session(*row) for row in conn.execute(_IN_THREAD, values_of(thread))]


def unfinished(conn: Connection) -> list[Session]:
    """Return every session that has a running turn, or a request that waits for a turn."""
    return [Session(*row) for row in conn.execute(_UNFINISHED.order_by(sessions.c.id))]


def wake_times(conn: Connection, account: str) -> list[tuple[Thread, float]]:
    """Return the wake time of each of an account's threads.

    A past time means work in progress, and a future time a wait.
    """
    return [(Thread(account, place, root), at) for place, root, at in conn.execute(_WAKE_TIMES, {"account": account})]


def recent_threads(conn: Connection, account: str, since: float, limit: int) -> list[Thread]:
    """Return the threads that have had a turn since a time, the most recent first."""
    rows = conn.execute(_RECENT_THREADS, {"account": account, "since": since, "limit": limit})
    return [Thread(account, place, root) for place, root in rows]


def get_binding(conn: Connection, thread: Thread) -> ThreadBinding | None:
    row = conn.execute(_BINDING, values_of(thread)).first()
    return ThreadBinding(*row) if row else None


def bind(conn: Connection, thread: Thread, new_binding: ThreadBinding) -> None:
    conn.execute(_BIND, values_of(thread) | values_of(new_binding))
