"""Queries on the runs of webhooks, jobs and workflows. Always lock a run's session before the run."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.queries import sessions
from storage.records import Run, RunState, Thread
from storage.schema import tables
from storage.schema.columns import columns_of, values_of, values_without_id
from storage.schema.tables import runs

_INSERT = runs.insert().returning(runs.c.id)
_UPDATE = runs.update().where(runs.c.id == bindparam("run"))
_ALL = sa.select(*columns_of(Run, runs))
_GET = _ALL.where(runs.c.id == bindparam("run"))
_LOCK = _GET.with_for_update(key_share=True)
_in_accounts = runs.c.account.in_(bindparam("accounts", expanding=True))
_of_origin = runs.c.origin == bindparam("origin")
_unfinished = runs.c.ended_at.is_(None)
_DUE_TIMES = (
    sa.select(runs.c.origin, runs.c.due_at)
    .where(_in_accounts, runs.c.due_at.is_not(None))
    .order_by(runs.c.due_at.desc())
)
_FIRST_DUE = (
    _ALL.where(_in_accounts, _of_origin, _unfinished, runs.c.due_at <= bindparam("now")).order_by(runs.c.id).limit(1)
)
_WAKE = runs.update().where(runs.c.worker_id == bindparam("worker"), _unfinished, runs.c.state == RunState.WORKING)
_UNFINISHED = sa.select(sa.func.count()).where(_of_origin, _unfinished)
_BEGUN = sa.select(sa.func.count()).where(
    _of_origin, runs.c.created_at >= bindparam("since"), runs.c.state != RunState.SKIPPED
)
_LATEST = _ALL.order_by(runs.c.id.desc()).limit(bindparam("limit"))
_LAST_WITH_KEY = _LATEST.where(_of_origin, runs.c.key == bindparam("key"), runs.c.session_id.is_not(None))
_OF_SESSION = _ALL.where(runs.c.session_id == bindparam("session")).order_by(runs.c.id)
_IN_PLACE = _ALL.join(tables.sessions, tables.sessions.c.id == runs.c.session_id).where(
    tables.sessions.c.account == bindparam("where"), tables.sessions.c.place == bindparam("place")
)
_OF_DELIVERY = _ALL.where((runs.c.id == bindparam("run")) | (runs.c.replay_of == bindparam("run")))
_CALLBACKS = _ALL.where(runs.c.callback_at.is_not(None)).order_by(runs.c.callback_at).limit(bindparam("limit"))


def add(conn: Connection, run: Run) -> Run:
    """Store a run, and return it with its id."""
    return replace(run, id=conn.execute(_INSERT, values_without_id(run)).scalar_one())


def change(conn: Connection, run_id: int, **fields: Any) -> None:
    conn.execute(_UPDATE, fields | {"run": run_id})


def get(conn: Connection, run_id: int) -> Run | None:
    row = conn.execute(_GET, {"run": run_id}).first() if 0 < run_id < 2**63 else None
    return Run(*row) if row else None


def lock(conn: Connection, run: Run) -> Run:
    """Lock a run and its session, and return the run's current state."""
    if run.session_id:
        sessions.lock(conn, run.session_id)
    return Run(*conn.execute(_LOCK, {"run": run.id}).one())


def due_times(conn: Connection, accounts: Collection[str]) -> dict[str, float]:
    """Return, for each origin, the time at which its earliest run is due."""
    # The earliest time comes last, and so stays in the dict. For a GROUP BY, SQLite would read every run.
    return {str(origin): at for origin, at in conn.execute(_DUE_TIMES, {"accounts": list(accounts)})}


def first_due(conn: Connection, accounts: Collection[str], origin: str, now: float) -> Run | None:
    row = conn.execute(_FIRST_DUE, {"accounts": list(accounts), "origin": origin, "now": now}).first()
    return Run(*row) if row else None


def wake_awaiting(conn: Connection, worker_id: str, now: float) -> bool:
    """Make the runs that wait for this session due. Return False if there are none."""
    return conn.execute(_WAKE, {"worker": worker_id, "due_at": now}).rowcount > 0


def count_unfinished(conn: Connection, origin: str) -> int:
    return conn.scalar(_UNFINISHED, {"origin": origin}) or 0


def count_begun(conn: Connection, origin: str, since: float) -> int:
    return conn.scalar(_BEGUN, {"origin": origin, "since": since}) or 0


def latest(conn: Connection, origins: Collection[str], limit: int) -> list[Run]:
    """Return the latest runs of these origins, newest first."""
    return [Run(*row) for row in conn.execute(_LATEST.where(runs.c.origin.in_(origins)), {"limit": limit})]


def last_with_key(conn: Connection, origin: str, key: str) -> Run | None:
    row = conn.execute(_LAST_WITH_KEY, {"origin": origin, "key": key, "limit": 1}).first()
    return Run(*row) if row else None


def has_other_keys(conn: Connection, thread: Thread, run: Run) -> bool:
    """Return whether the thread also holds deliveries of the run's route that have another key, or no key."""
    same_thread = (tables.sessions.c[name] == value for name, value in values_of(thread).items())
    in_thread = runs.c.session_id.in_(sa.select(tables.sessions.c.id).where(*same_thread))
    others = sa.exists().where(in_thread, runs.c.origin == run.origin, runs.c.key.is_distinct_from(run.key))
    return bool(conn.scalar(sa.select(others)))


def of_session(conn: Connection, session_id: str, *, unfinished: bool = False) -> list[Run]:
    query = _OF_SESSION.where(_unfinished) if unfinished else _OF_SESSION
    return [Run(*row) for row in conn.execute(query, {"session": session_id})]


def all_unfinished(conn: Connection) -> list[Run]:
    return [Run(*row) for row in conn.execute(_ALL.where(_unfinished).order_by(runs.c.id))]


def unfinished_in(conn: Connection, account: str, place: str) -> list[Run]:
    return [Run(*row) for row in conn.execute(_IN_PLACE.where(_unfinished), {"where": account, "place": place})]


def from_source(conn: Connection, account: str, place: str, source: str) -> list[Run]:
    query = _IN_PLACE.where(runs.c.source == source)
    return [Run(*row) for row in conn.execute(query, {"where": account, "place": place})]


def of_delivery(conn: Connection, first_run_id: int) -> list[Run]:
    """Return a delivery's first run and all of its replays."""
    return [Run(*row) for row in conn.execute(_OF_DELIVERY, {"run": first_run_id})]


def with_pending_callback(conn: Connection, limit: int) -> list[Run]:
    """Return the runs whose callback has not been delivered yet, the earliest due first."""
    return [Run(*row) for row in conn.execute(_CALLBACKS, {"limit": limit})]


def prune(conn: Connection, before: float) -> None:
    """Delete the runs that ended before a time and have no callback pending."""
    conn.execute(runs.delete().where(runs.c.ended_at < before, runs.c.callback_at.is_(None)))
