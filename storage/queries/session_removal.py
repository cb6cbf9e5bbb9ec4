"""Deletes a family of sessions with every row that depends on it, and finds the blobs that are still referenced."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from storage.records import Session, StoredFile
from storage.schema import tables
from storage.schema.columns import JsonColumn, values_of
from storage.schema.tables import audit, calls, deliveries, messages, parts, posts, prompts, runs, sessions, turns
from storage.search import fulltext

WORDS = fulltext.FullTextIndex("messages")


def family_ids(head: str) -> sa.Select[str]:
    """Return a subquery for the ids of a session and all its descendants."""
    member = sessions.alias()
    return sa.select(member.c.id).where((member.c.id == head) | (member.c.descends_from == head))


def in_same_thread(session: Session) -> ColumnElement[bool]:
    """Return a condition that matches the sessions of the same thread, which is where a session's forks are."""
    return sa.and_(*(sessions.c[name] == value for name, value in values_of(session.thread).items()))


def has_dependents(conn: Connection, head: Session) -> bool:
    """Return whether another session, such as a fork, shares the family's messages or shows its posts there."""
    members = family_ids(head.id)
    own = messages.alias()
    shared = sa.select(own.c.id).where(own.c.session_id.in_(members))
    depends = sa.or_(
        sessions.c.aside_of.in_(members),
        sessions.c.shown_in.in_(members),
        sessions.c.leaf_id.in_(shared),
        sa.exists().where(messages.c.session_id == sessions.c.id, messages.c.parent_id.in_(shared)),
    )
    return bool(conn.scalar(sa.select(sa.exists().where(in_same_thread(head), sessions.c.id.not_in(members), depends))))


def remove_family(conn: Connection, head: str, *, keep_arguments: bool) -> None:
    """Delete a family of sessions. No other session may depend on it (see `has_dependents`)."""
    members = family_ids(head)
    turn_ids = sa.select(turns.c.id).where(turns.c.session_id.in_(members))
    _detach_audit_events(conn, members, turn_ids, keep_arguments=keep_arguments)
    _detach_runs(conn, members)

    for markers in conn.scalars(sa.select(prompts.c.posts).where(prompts.c.session_id.in_(members))).all():
        remove_posts(conn, posts.c.marker.in_(markers))
    remove_posts(conn, posts.c.session_id.in_(members))
    WORDS.remove_all(conn, sa.select(messages.c.id).where(messages.c.session_id.in_(members)))
    of_sessions = (tables.inputs, tables.bindings, tables.grants, tables.undone, tables.chores, tables.runner_sessions)
    for table in (prompts, *of_sessions, tables.jobs, tables.copies):
        conn.execute(table.delete().where(table.c.session_id.in_(members)))
    for table in (tables.feedback, calls):
        conn.execute(table.delete().where(table.c.turn_id.in_(turn_ids)))
    for table in (messages, turns):
        conn.execute(table.delete().where(table.c.session_id.in_(members)))
    conn.execute(sessions.delete().where(sessions.c.id.in_(members)))


def _detach_audit_events(
    conn: Connection, members: sa.Select[str], turn_ids: sa.Select[str], *, keep_arguments: bool
) -> None:
    """Keep the family's audit events. Each event's detail takes over what the event showed of its call."""
    call = calls.c.tool + " " + calls.c.arguments if keep_arguments else calls.c.tool
    shown = sa.select(call).where(calls.c.id == audit.c.call_id).scalar_subquery()
    detail = sa.func.rtrim(shown + " " + audit.c.detail)
    of_calls = audit.c.call_id.in_(sa.select(calls.c.id).where(calls.c.turn_id.in_(turn_ids)))
    conn.execute(audit.update().where(of_calls).values(call_id=None, detail=detail))
    conn.execute(audit.update().where(audit.c.session_id.in_(members)).values(session_id=None))


def _detach_runs(conn: Connection, members: sa.Select[str]) -> None:
    """Keep the family's runs without their content, because their deliveries' keys still detect duplicates.

    The deliveries lose their bodies. They must not be replayed, since their earlier writes are forgotten.
    """
    first_runs = sa.select(sa.func.coalesce(runs.c.replay_of, runs.c.id)).where(runs.c.session_id.in_(members))
    of_runs = deliveries.c.run_id.in_(first_runs)
    conn.execute(deliveries.update().where(of_runs).values(body=None, headers=(), file=None))
    emptied = {"session_id": None, "worker_id": None, "title": "", "input": "", "result": "", "checklist": ""}
    conn.execute(runs.update().where(runs.c.session_id.in_(members)).values(**emptied, files=(), outputs=()))


def remove_posts(conn: Connection, which: ColumnElement[bool]) -> int:
    """Delete the posts that match a condition, and return how many there were."""
    _hand_over_groups(conn, which)
    conn.execute(parts.delete().where(parts.c.post.in_(sa.select(posts.c.marker).where(which))))
    return conn.execute(posts.delete().where(which)).rowcount


def _hand_over_groups(conn: Connection, which: ColumnElement[bool]) -> None:
    """If a group's leader is removed, the oldest remaining member takes over the message, which stays editable."""
    removed = sa.select(posts.c.marker).where(which).correlate(None)
    left = sa.select(posts.c.leader, posts.c.marker).where(posts.c.leader.in_(removed), posts.c.marker.not_in(removed))
    successors = {row.leader: row.marker for row in conn.execute(left.order_by(posts.c.id.desc()))}
    for leader, successor in successors.items():
        conn.execute(parts.update().where(parts.c.post == leader).values(post=successor))
        conn.execute(posts.update().where(posts.c.leader == leader).values(leader=successor))


def referenced_blobs(conn: Connection) -> set[str]:
    """Return the keys of all blobs that any column refers to."""
    keys: set[str] = set()
    for column in columns_holding(StoredFile):
        has_files = sa.type_coerce(column, sa.Text) != sa.literal_column("'[]'")
        for value in conn.scalars(sa.select(column).where(has_files)):
            files: Iterable[StoredFile] = value if isinstance(value, tuple) else (value,)
            keys |= {key for file in files for key in (file.blob, file.picture, file.transcript)}
    return keys


def has_unfinished_work(conn: Connection) -> bool:
    """Return whether an event, a turn or a run is unfinished. It may have stored a blob that no row refers to yet."""
    unfinished = (tables.inbox.c.payload.is_not(None), turns.c.ended_at.is_(None), runs.c.ended_at.is_(None))
    return any(conn.scalar(sa.select(sa.exists().where(condition))) for condition in unfinished)


def columns_holding(record: type) -> list[sa.Column[object]]:
    """Return the JSON columns that hold one record of this type, or a tuple of them."""
    columns = (column for table in tables.metadata.sorted_tables for column in table.c)
    shapes = (record, tuple[record, ...])  # type: ignore[valid-type]
    return [column for column in columns if isinstance(column.type, JsonColumn) and column.type.shape in shapes]
