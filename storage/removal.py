"""Deletes a family of sessions with all that hangs on it, and says which files are still named."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from storage import tables, words
from storage.columns import Packed, values_of
from storage.records import File, Session
from storage.tables import audit, calls, deliveries, messages, parts, posts, prompts, runs, sessions, turns

WORDS = words.Index("messages")


def family(head: str) -> sa.Select[str]:
    member = sessions.alias()
    return sa.select(member.c.id).where((member.c.id == head) | (member.c.descends_from == head))


def beside(session: Session) -> ColumnElement[bool]:
    """The sessions of its thread, which is where its forks are."""
    return sa.and_(*(sessions.c[name] == value for name, value in values_of(session.thread).items()))


def is_leaned_on(conn: Connection, head: Session) -> bool:
    """Whether another session, such as a fork, shares its messages or shows its posts there."""
    ours = family(head.id)
    own = messages.alias()
    shared = sa.select(own.c.id).where(own.c.session_id.in_(ours))
    leans = sa.or_(
        sessions.c.aside_of.in_(ours),
        sessions.c.shown_in.in_(ours),
        sessions.c.leaf_id.in_(shared),
        sa.exists().where(messages.c.session_id == sessions.c.id, messages.c.parent_id.in_(shared)),
    )
    return bool(conn.scalar(sa.select(sa.exists().where(beside(head), sessions.c.id.not_in(ours), leans))))


def remove(conn: Connection, head: str, *, keep_arguments: bool) -> None:
    """Nothing may lean on it. Its lines of the audit trail stay, and take over what they showed of their calls."""
    ours = family(head)
    of_turns = sa.select(turns.c.id).where(turns.c.session_id.in_(ours))
    call = calls.c.tool + " " + calls.c.arguments if keep_arguments else calls.c.tool
    shown = sa.select(call).where(calls.c.id == audit.c.call_id).scalar_subquery()
    of_calls = audit.c.call_id.in_(sa.select(calls.c.id).where(calls.c.turn_id.in_(of_turns)))
    conn.execute(
        audit.update().where(of_calls).values(call_id=None, detail=sa.func.rtrim(shown + " " + audit.c.detail))
    )
    conn.execute(audit.update().where(audit.c.session_id.in_(ours)).values(session_id=None))

    # A run stays, for its delivery's key. That can't be replayed any more, since its earlier writes are forgotten.
    first_runs = sa.select(sa.func.coalesce(runs.c.replay_of, runs.c.id)).where(runs.c.session_id.in_(ours))
    of_runs = deliveries.c.run_id.in_(first_runs)
    conn.execute(deliveries.update().where(of_runs).values(body=None, headers=(), file=None))
    emptied = {"session_id": None, "worker_id": None, "title": "", "input": "", "result": "", "checklist": ""}
    conn.execute(runs.update().where(runs.c.session_id.in_(ours)).values(**emptied, files=(), outputs=()))

    for markers in conn.scalars(sa.select(prompts.c.posts).where(prompts.c.session_id.in_(ours))).all():
        remove_posts(conn, posts.c.marker.in_(markers))
    remove_posts(conn, posts.c.session_id.in_(ours))
    WORDS.remove_all(conn, sa.select(messages.c.id).where(messages.c.session_id.in_(ours)))
    of_sessions = (tables.inputs, tables.bindings, tables.grants, tables.undone, tables.chores, tables.runner_sessions)
    for table in (prompts, *of_sessions, tables.jobs, tables.copies):
        conn.execute(table.delete().where(table.c.session_id.in_(ours)))
    for table in (tables.feedback, calls):
        conn.execute(table.delete().where(table.c.turn_id.in_(of_turns)))
    for table in (messages, turns):
        conn.execute(table.delete().where(table.c.session_id.in_(ours)))
    conn.execute(sessions.delete().where(sessions.c.id.in_(ours)))


def remove_posts(conn: Connection, which: ColumnElement[bool]) -> int:
    _hand_over_groups(conn, which)
    conn.execute(parts.delete().where(parts.c.post.in_(sa.select(posts.c.marker).where(which))))
    return conn.execute(posts.delete().where(which)).rowcount


def _hand_over_groups(conn: Connection, which: ColumnElement[bool]) -> None:
    """Where a group's leader is removed, its oldest remaining member takes over the message, which stays editable."""
    removed = sa.select(posts.c.marker).where(which).correlate(None)
    left = sa.select(posts.c.leader, posts.c.marker).where(posts.c.leader.in_(removed), posts.c.marker.not_in(removed))
    successors = {row.leader: row.marker for row in conn.execute(left.order_by(posts.c.id.desc()))}
    for leader, successor in successors.items():
        conn.execute(parts.update().where(parts.c.post == leader).values(post=successor))
        conn.execute(posts.update().where(posts.c.leader == leader).values(leader=successor))


def named_blobs(conn: Connection) -> set[str]:
    """By any column that holds files."""
    named: set[str] = set()
    for column in holding(File):
        for value in conn.scalars(
            sa.select(column).where(sa.type_coerce(column, sa.Text) != sa.literal_column("'[]'"))
        ):
            files: Iterable[File] = value if isinstance(value, tuple) else (value,)
            named |= {key for file in files for key in (file.blob, file.picture, file.transcript)}
    return named


def anything_under_way(conn: Connection) -> bool:
    """Whether an event, a turn or a run is unfinished, and so may have stored a blob that no row names yet."""
    unfinished = (tables.inbox.c.payload.is_not(None), turns.c.ended_at.is_(None), runs.c.ended_at.is_(None))
    return any(conn.scalar(sa.select(sa.exists().where(each))) for each in unfinished)


def holding(record: type) -> list[sa.Column[object]]:
    """The columns that hold one such record, or several."""
    columns = (column for table in tables.metadata.sorted_tables for column in table.c)
    shapes = (record, tuple[record, ...])  # type: ignore[valid-type]
    return [column for column in columns if isinstance(column.type, Packed) and column.type.shape in shapes]
