"""Tells the sender of an event, such as an API client, what has become of that event."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.queries.inbox import InboxKey
from storage.records import PostKind, Thread
from storage.schema.columns import values_of
from storage.schema.tables import inbox, posts


@dataclass(frozen=True, slots=True)
class InboxStatus:
    """When an event reached the inbox, and whether it has been handled."""

    at: float
    handled: bool


def inbox_status(conn: Connection, key: InboxKey) -> InboxStatus | None:
    row = conn.execute(sa.select(inbox.c.received_at, inbox.c.payload.is_(None)).filter_by(**values_of(key))).first()
    return InboxStatus(row[0], bool(row[1])) if row else None


def first_notice(conn: Connection, thread: Thread, since: float, *, private: bool = False) -> str:
    """Return the text of the first notice in a thread since a time, or an empty string."""
    query = sa.select(posts.c.text).filter_by(kind=PostKind.NOTICE, **values_of(thread))
    query = query.where(posts.c.created_at >= since)
    if private:
        query = query.where(posts.c.private_to.is_not(None))
    return conn.scalar(query.order_by(posts.c.id).limit(1)) or ""
