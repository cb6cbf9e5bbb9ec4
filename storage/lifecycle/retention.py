"""Finds and deletes rows that are older than a given time, a few in each call. Unfinished work is never deleted."""

from collections.abc import Collection
from datetime import UTC, datetime

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table

from storage.queries import backups, session_removal
from storage.queries import counters as counter_rows
from storage.queries import sessions as session_rows
from storage.records import InputMode
from storage.schema import tables
from storage.schema.tables import audit, inbox, inputs, posts, runs, sessions, spending, tallies, turns, usage, warnings

BATCH_SIZE = 500


def old_families(conn: Connection, before: float) -> list[str]:
    """Return the heads of the families that may be idle.

    The newest come first, so that a fork goes before its original.
    """
    recently_used = sa.exists().where(turns.c.session_id == sessions.c.id, turns.c.started_at >= before)
    old = sa.select(sessions.c.id).where(
        sessions.c.descends_from.is_(None), sessions.c.created_at < before, ~recently_used
    )
    return list(conn.scalars(old.order_by(sessions.c.created_at.desc())))


def is_removable(conn: Connection, head: str, before: float) -> bool:
    """Return whether a family has been idle since `before`, and no other session depends on it."""
    members = session_removal.family_ids(head)
    replay = runs.alias()

    def any_of(table: Table, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
        return sa.exists().where(table.c.session_id.in_(members), *conditions)

    def still_active(table: Table) -> ColumnElement[bool]:
        return sa.func.coalesce(table.c.ended_at, before) >= before

    first_run = sa.func.coalesce(runs.c.replay_of, runs.c.id)
    being_replayed = sa.exists().where(replay.c.replay_of == first_run, replay.c.ended_at.is_(None))
    in_use = sa.or_(
        sa.exists().where(sessions.c.id.in_(members), sessions.c.wake_at.is_not(None)),
        any_of(turns, still_active(turns)),
        any_of(inputs, (inputs.c.mode != InputMode.CONTEXT) | (inputs.c.created_at >= before)),
        any_of(posts, (posts.c.shown < posts.c.revision) | (posts.c.created_at >= before)),
        any_of(runs, still_active(runs) | runs.c.callback_at.is_not(None) | being_replayed),
        any_of(tables.jobs),
        any_of(tables.chores),
    )
    return not (conn.scalar(sa.select(in_use)) or session_removal.has_dependents(conn, session_rows.get(conn, head)))


def remove_if_idle(conn: Connection, head: str, before: float) -> bool:
    """Lock a family and delete it if it is still removable. Return whether it was deleted."""
    session_rows.lock(conn, head)
    if idle := is_removable(conn, head, before):
        session_removal.remove_family(conn, head, keep_arguments=True)
    return idle


def existing_sessions(conn: Connection, session_ids: Collection[str]) -> set[str]:
    """Return those of the ids that belong to a stored session."""
    return set(conn.scalars(sa.select(sessions.c.id))) & set(session_ids)


def worktree_names(conn: Connection) -> set[str]:
    """Return the names of the worktrees that sessions have, or would get."""
    heads = sa.select(sessions.c.worktree, sessions.c.id).where(sessions.c.descends_from.is_(None))
    return {worktree or head for worktree, head in conn.execute(heads)}


def delete_old_posts(conn: Connection, before: float) -> int:
    """Delete old posts that belong to no session, such as DMs to approvers."""
    settled = (posts.c.session_id.is_(None), posts.c.shown == posts.c.revision, posts.c.prompt_id.is_(None))
    found = conn.scalars(sa.select(posts.c.id).where(*settled, posts.c.created_at < before).limit(BATCH_SIZE)).all()
    return session_removal.remove_posts(conn, posts.c.id.in_(found))


def delete_old_inbox_keys(conn: Connection, before: float) -> int:
    return _delete_some(conn, inbox, inbox.c.received_at < before, inbox.c.payload.is_(None))


def delete_old_warnings(conn: Connection, before: float) -> int:
    return _delete_some(conn, warnings, warnings.c.last_at < before)


def delete_old_counters(conn: Connection, before: float) -> int:
    kept = tallies.c.name.in_([backups.BACKUP_COUNTER, backups.RESTORE_COUNTER]) | tallies.c.name.startswith(
        counter_rows.SIGNATURE_PREFIX
    )
    return _delete_some(conn, tallies, tallies.c.at < before, ~kept)


def delete_old_usage(conn: Connection, before: float) -> int:
    return _delete_some(conn, usage, usage.c.at < before)


def delete_old_spending(conn: Connection, before: float) -> int:
    return _delete_some(conn, spending, spending.c.day < datetime.fromtimestamp(before, UTC).date().isoformat())


def delete_old_audit_events(conn: Connection, before: float) -> int:
    """Delete old audit events, except those of sessions that have a running turn."""
    under_way = sa.select(turns.c.session_id).where(turns.c.ended_at.is_(None))
    return _delete_some(conn, audit, audit.c.at < before, sa.func.coalesce(audit.c.session_id, "").not_in(under_way))


def _delete_some(conn: Connection, table: Table, *conditions: ColumnElement[bool]) -> int:
    batch = sa.select(*table.primary_key).where(*conditions).limit(BATCH_SIZE).correlate(None)
    # The conditions are checked again, in case another transaction has changed a row meanwhile.
    return conn.execute(table.delete().where(sa.tuple_(*table.primary_key).in_(batch), *conditions)).rowcount
