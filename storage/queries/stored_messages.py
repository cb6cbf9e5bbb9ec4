"""Lists the platform messages of which the database holds some content, thread by thread."""

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.records import Thread
from storage.schema.tables import copies, inputs, messages, sessions

MAX_MESSAGES_PER_THREAD = 2000
"""How many of a thread's latest messages are listed."""


def _stored(account: str) -> sa.Subquery:
    own = (
        sa.select(sessions.c.place, sessions.c.root, table.c.source.label("message"), table.c.created_at.label("at"))
        .join_from(table, sessions)
        .where(sessions.c.account == account, table.c.source != "")
        for table in (messages, inputs)
    )
    copied = sa.select(copies.c.place, copies.c.root, copies.c.message, copies.c.at)
    return sa.union_all(*own, copied.where(copies.c.account == account, copies.c.message != "")).subquery()


def of_thread(conn: Connection, thread: Thread, before: float) -> dict[str, float]:
    """Return the id of each message that was first stored before a time, with the time at which it was stored."""
    stored = _stored(thread.account)
    first = sa.func.min(stored.c.at)
    query = sa.select(stored.c.message, first).where(stored.c.place == thread.place, stored.c.root == thread.root)
    query = (
        query.group_by(stored.c.message).having(first < before).order_by(first.desc()).limit(MAX_MESSAGES_PER_THREAD)
    )
    return {row[0]: row[1] for row in conn.execute(query)}


def threads(conn: Connection, account: str, before: float) -> list[tuple[Thread, float]]:
    """Return the threads with messages stored before a time, each with its latest time, the most recent first."""
    stored = _stored(account)
    last = sa.func.max(stored.c.at)
    query = sa.select(stored.c.place, stored.c.root, last).where(stored.c.at < before)
    rows = conn.execute(query.group_by(stored.c.place, stored.c.root).order_by(last.desc()))
    return [(Thread(account, place, root), at) for place, root, at in rows]
