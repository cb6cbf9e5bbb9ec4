"""Sessions, and the bindings that name each thread's current one.

A session's row is the lock for everything in the session: take it with `lock` or `claim` before writing.
Both lock the head of its family first, so that a parent and its children can write to each other.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.columns import columns_of, new_id, values_of
from storage.records import Binding, Mode, Session, Thread, family_of
from storage.tables import bindings, inputs, sessions, turns

_COLUMNS = columns_of(Session, sessions)
_INSERT = sessions.insert()
_GET = sa.select(*_COLUMNS).where(sessions.c.id == bindparam("key"))
_LOCK = _GET.with_for_update(key_share=True)
_UPDATE = sessions.update().where(sessions.c.id == bindparam("key"))
_CLAIM = _UPDATE.values(epoch=sessions.c.epoch + 1).returning(*_COLUMNS)
_CLAIM_FOR_JOB = _CLAIM.where(sessions.c.job == bindparam("mine"))
_OURS = sessions.c.account.in_(bindparam("accounts", expanding=True))
_DUE = sa.select(sessions.c.id).where(_OURS, sessions.c.wake_at <= bindparam("now")).order_by(sessions.c.wake_at)
_COUNT_DUE = sa.select(sa.func.count()).where(
    sessions.c.wake_at <= bindparam("now"), sessions.c.automation == bindparam("automation")
)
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
            sa.select(inputs.c.session_id).where(inputs.c.mode != Mode.CONTEXT),
        )
    )
)
_CHILDREN = sa.select(*_COLUMNS).where(sessions.c.descends_from == bindparam("key"))
_UPDATE_FAMILY = sessions.update().where(
    (sessions.c.id == bindparam("key")) | (sessions.c.descends_from == bindparam("key"))
)
_AT_WORK = sa.or_(
    sa.exists().where(turns.c.session_id == sessions.c.id, turns.c.ended_at.is_(None)),
    sa.exists().where(inputs.c.session_id == sessions.c.id, inputs.c.mode != Mode.CONTEXT),
)
_CHILDREN_AT_WORK = _CHILDREN.where(_AT_WORK)
_AWAKE = sa.select(sessions.c.place, sessions.c.root, sessions.c.wake_at).where(
    sessions.c.account == bindparam("account"), sessions.c.wake_at.is_not(None), sessions.c.private_to.is_(None)
)
# By the bare column, SQLite would group along the index of threads, and so read all of them.
_root = sessions.c.root.concat(sa.literal_column("''"))
_LIVE = (
    sa.select(sessions.c.place, _root)
    .join(turns)
    .where(sessions.c.account == bindparam("account"), turns.c.started_at > bindparam("since"))
    .group_by(sessions.c.place, _root)
    .order_by(sa.func.max(turns.c.started_at).desc())
    .limit(bindparam("most"))
)


def in_place(session_id: sa.Column[str]) -> sa.Exists:
    """For the parameters `account` and `place`. With a join, SQLite might begin with all the sessions there are."""
    where = (sessions.c.account == bindparam("account"), sessions.c.place == bindparam("place"))
    return sa.exists().where(sessions.c.id == session_id, *where)


def create(conn: Connection, thread: Thread, now: float, **fields: Any) -> Session:
    session = replace(Session(new_id(), thread.account, thread.place, thread.root, leaf_id=None, epoch=0), **fields)
    in_dm = any(each.endswith(":dm") or each.startswith(("web:", "terminal:")) for each in session.places)
    session = replace(session, personal=bool(session.personal or session.direct_with or session.private_to or in_dm))
    head = session.family if session.parent_id else None
    conn.execute(_INSERT, values_of(session) | {"created_at": now, "descends_from": head})
    return session


def create_child(conn: Connection, parent: Session, now: float, **fields: Any) -> Session:
    """It posts where its parent does. The caller holds the lock."""
    number = 1 + sum(each.parent_id == parent.id for each in descendants(conn, parent.id))
    inherited = ("agent", "places", "planning", "private_to", "handle", "heading", "project", "choices", "shown_in")
    fields = {
        name: getattr(parent, name)
        for name in (*inherited, "direct_with", "personal", "kind", "worktree", "automation")
    } | fields
    return create(conn, parent.thread, now, id=f"{parent.id}.{number}", **fields)


def descendants(conn: Connection, session_id: str, *, at_work: bool = False) -> list[Session]:
    """Each after its parent. With `at_work`, only those that have a turn under way or a request that waits."""
    rows = conn.execute(_CHILDREN_AT_WORK if at_work else _CHILDREN, {"key": family_of(session_id)})
    found = [Session(*row) for row in rows if row.id.startswith(f"{session_id}.")]
    return sorted(found, key=lambda each: [int(number) for number in each.id.split(".")[1:]])


def get(conn: Connection, session_id: str) -> Session:
    return Session(*conn.execute(_GET, {"key": session_id}).one())


def lock(conn: Connection, session_id: str) -> Session:
    _lock_head(conn, session_id)
    return Session(*conn.execute(_LOCK, {"key": session_id}).one())


def claim(conn: Connection, session_id: str, job: int | None = None) -> Session | None:
    """Lock the session and begin a new epoch, which shuts out whoever held it before. None if it has another job."""
    _lock_head(conn, session_id)
    query, values = (_CLAIM, {}) if job is None else (_CLAIM_FOR_JOB, {"mine": job})
    row = conn.execute(query, values | {"key": session_id}).first()
    return Session(*row) if row else None


def _lock_head(conn: Connection, session_id: str) -> None:
    if (head := family_of(session_id)) != session_id:
        conn.execute(_LOCK, {"key": head})


def change(conn: Connection, session_id: str, **fields: Any) -> None:
    conn.execute(_UPDATE, fields | {"key": session_id})


def change_family(conn: Connection, family: str, **fields: Any) -> None:
    conn.execute(_UPDATE_FAMILY, fields | {"key": family})


def set_wake(conn: Connection, session_id: str, at: float | None) -> None:
    conn.execute(_UPDATE, {"key": session_id, "wake_at": at})


def sleeps(conn: Connection, session_id: str, now: float) -> bool:
    """Whether it is to be woken at a later time."""
    return bool(conn.scalar(sa.select(sessions.c.wake_at > now).where(sessions.c.id == session_id)))


def due(conn: Connection, accounts: Collection[str], now: float) -> tuple[list[str], float | None]:
    """The sessions with work to do, and the time at which the next will have some."""
    return list(conn.scalars(_DUE, {"accounts": list(accounts), "now": now})), next_wake(conn, accounts, now)


def next_wake(conn: Connection, accounts: Collection[str], now: float) -> float | None:
    return conn.execute(_NEXT, {"accounts": list(accounts), "now": now}).scalar_one_or_none()


def count_due(conn: Connection, now: float, automation: str = "") -> int:
    return conn.execute(_COUNT_DUE, {"now": now, "automation": automation}).scalar_one()


def in_thread(conn: Connection, thread: Thread) -> list[Session]:
    """Oldest first."""
    return [Session(*row) for row in conn.execute(_IN_THREAD, values_of(thread))]


def unfinished(conn: Connection) -> list[Session]:
    """Every session with a turn under way, or a request that waits for one."""
    return [Session(*row) for row in conn.execute(_UNFINISHED.order_by(sessions.c.id))]


def wake_times(conn: Connection, account: str) -> list[tuple[Thread, float]]:
    """A time that has passed means work under way, and a later one a wait."""
    return [(Thread(account, place, root), at) for place, root, at in conn.execute(_AWAKE, {"account": account})]


def live_threads(conn: Connection, account: str, since: float, most: int) -> list[Thread]:
    """The threads that have had a turn lately, the latest first."""
    rows = conn.execute(_LIVE, {"account": account, "since": since, "most": most})
    return [Thread(account, place, root) for place, root in rows]


def binding(conn: Connection, thread: Thread) -> Binding | None:
    row = conn.execute(_BINDING, values_of(thread)).first()
    return Binding(*row) if row else None


def bind(conn: Connection, thread: Thread, to: Binding) -> None:
    conn.execute(_BIND, values_of(thread) | values_of(to))
