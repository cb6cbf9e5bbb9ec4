"""Records when a backup was last made and restored, and finds the turns that a restore has put in doubt."""

import re

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.queries import counters, runs, session_removal
from storage.records import MessageRole, Session
from storage.schema.tables import cursors, grants, inbox, leases, logins, messages, turns

RESTORE_COUNTER = "restore"
_AGENT_PREFIXES = ("agent:", "subagent:")


def record_restore(conn: Connection, at: float) -> None:
    counters.increment(conn, RESTORE_COUNTER, at)
    # Otherwise retention could delete an old inbox key as soon as its event is handled, and with it the proof that the
    # event was in the backup.
    conn.execute(inbox.update().where(inbox.c.payload.is_not(None)).values(received_at=at))


def delete_stale_state(conn: Connection) -> None:
    """Delete the rows of a restored database that can no longer be trusted.

    Logins and grants may have been revoked since the backup. From an old sync cursor, everything that was answered
    since would be delivered again. The replicas that held the leases are gone.
    """
    for table in (logins, grants, cursors, leases):
        conn.execute(table.delete())


def turn_predates_restore(conn: Connection, session: Session, turn_id: str) -> bool:
    """Return whether the turn works on a request that the restored backup held, directly or through subagents."""
    restored_at = counters.time_of(conn, RESTORE_COUNTER)
    if restored_at is None:
        return False
    family = session_removal.family_ids(session.family)
    query = sa.select(messages.c.role, messages.c.author, messages.c.source, messages.c.created_at)
    to_check = [turn_id]
    for checked in to_check:
        for role, author, source, at in conn.execute(query.where(messages.c.turn_id == checked)).all():
            from_agent = author and author.id.startswith(_AGENT_PREFIXES)
            is_request = from_agent or role in (MessageRole.REQUEST, MessageRole.STEER)
            if is_request and (at <= restored_at or _came_before(conn, session, source, restored_at)):
                return True
            if from_agent:
                running = (turns.c.started_at <= at, sa.func.coalesce(turns.c.ended_at, at) >= at)
                senders = conn.scalars(sa.select(turns.c.id).where(turns.c.session_id.in_(family), *running))
                to_check += [sender for sender in senders if sender not in to_check]
    return False


def _came_before(conn: Connection, session: Session, source: str, restored_at: float) -> bool:
    """Return whether the run or the inbox event behind a request is older than the restore."""
    match = re.fullmatch(r"run:(\d+):\d+", source)
    run = runs.get(conn, int(match[1])) if match else None
    if run:
        if run.created_at <= restored_at:
            return True
        source = run.source
    event = (inbox.c.account == session.account, inbox.c.place == session.place, inbox.c.message == source)
    return bool(conn.scalar(sa.select(sa.exists().where(*event, inbox.c.received_at <= restored_at))))


BACKUP_COUNTER = "backup"


def record_backup(conn: Connection, at: float) -> None:
    counters.increment(conn, BACKUP_COUNTER, at)


def last_backup_at(conn: Connection) -> float | None:
    return counters.time_of(conn, BACKUP_COUNTER)
