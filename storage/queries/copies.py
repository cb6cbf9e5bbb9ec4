"""Queries on which chat messages and files each tool result has copied, so that a deletion can reach the copies."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from storage.records import CopiedContent, Thread
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import copies, inbox, sessions

UNKNOWN_ACCOUNT = "?"
"""The account of a copy that was made before copies were recorded. Its result has to be searched."""


@dataclass(frozen=True, slots=True)
class StoredCopy:
    """A `CopiedContent` record together with the session and the call that hold the copy."""

    id: int
    session_id: str
    call_id: int | None
    """None if the content arrived as a message, as a linked thread does."""
    at: float
    copy: CopiedContent


def add(conn: Connection, session_id: str, call_id: int | None, copied: Sequence[CopiedContent], now: float) -> None:
    if copied:
        holder = {"session_id": session_id, "call_id": call_id, "at": now}
        conn.execute(copies.insert(), [values_of(copy) | holder for copy in dict.fromkeys(copied)])


def find(conn: Connection, *conditions: ColumnElement[bool]) -> list[StoredCopy]:
    query = sa.select(
        copies.c.id, copies.c.session_id, copies.c.call_id, copies.c.at, *columns_of(CopiedContent, copies)
    )
    rows = conn.execute(query.where(*conditions).order_by(copies.c.id))
    return [StoredCopy(row.id, row.session_id, row.call_id, row.at, CopiedContent(*row[4:])) for row in rows]


def of_call(conn: Connection, call_id: int) -> list[CopiedContent]:
    return [stored.copy for stored in find(conn, copies.c.call_id == call_id)]


def of_message(conn: Connection, account: str, place: str, message: str) -> list[StoredCopy]:
    return find(conn, copies.c.account == account, copies.c.place == place, copies.c.message == message)


def of_blobs(conn: Connection, thread: Thread, blobs: Collection[str]) -> list[StoredCopy]:
    """Return the copies of these files that a thread's own calls have made."""
    session_ids = sa.select(sessions.c.id).where(
        *(sessions.c[name] == value for name, value in values_of(thread).items())
    )
    return find(conn, copies.c.session_id.in_(session_ids), copies.c.blob.in_(blobs)) if blobs else []


def of_answers(conn: Connection, thread: Thread, since: float) -> list[StoredCopy]:
    """Return the copies that any call has made of the bot's own messages in a thread."""
    in_thread = (copies.c.account == thread.account, copies.c.place == thread.place, copies.c.root == thread.root)
    return find(conn, *in_thread, copies.c.at >= since, copies.c.author == "", copies.c.mark != "")


def unrecorded(conn: Connection, since: float = 0) -> list[StoredCopy]:
    """Return the results from before copies were recorded, which may contain any message."""
    return find(conn, copies.c.account == UNKNOWN_ACCOUNT, copies.c.at >= since)


def remove(conn: Connection, found: Collection[StoredCopy]) -> None:
    for stored in found:
        conn.execute(copies.delete().where(copies.c.id == stored.id))


def changed_since(conn: Connection, copied: Sequence[CopiedContent], since: float) -> list[CopiedContent]:
    """Return the copies whose message was deleted or edited since a time, and so perhaps after it was read."""
    changed = []
    for account, place in {(copy.account, copy.place) for copy in copied if copy.message}:
        by_message = {copy.message: copy for copy in copied if (copy.account, copy.place) == (account, place)}
        events = sa.select(inbox.c.message).where(
            inbox.c.account == account,
            inbox.c.place == place,
            inbox.c.message.in_(by_message),
            inbox.c.received_at >= since,
            (inbox.c.kind == "deletion") | ((inbox.c.kind == "message") & (inbox.c.revision != "")),
        )
        changed += [by_message[message] for message in conn.scalars(events)]
    return changed
