"""Queries on the outbox: what each thread should show, and how much of that the platform shows already."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import OutboxEntry, PostContent, PostKind, PostPart, Thread
from storage.schema.columns import columns_of, values_of
from storage.schema.tables import parts, posts

MAX_NEW_DRAFTS = 16
"""How many unsent drafts `due` returns.

Under load, far more wait than a platform can show, and each would be read again and again.
"""

_CONTENT = [column.name for column in columns_of(PostContent, posts)]
_INSERT = posts.insert()
_UPDATE = posts.update().where(posts.c.marker == bindparam("key"))
_REVISE = _UPDATE.values(revision=posts.c.revision + 1).returning(posts.c.revision - posts.c.shown)
_LOCK = sa.select(posts.c.shown, posts.c.revision).where(posts.c.marker == bindparam("key")).with_for_update()
_PART = [column.label(f"part_{column.name}") for column in columns_of(PostPart, parts)]
_WITH_PARTS = sa.select(posts, *_PART).outerjoin(parts).order_by(posts.c.id, parts.c.number)
_GET = _WITH_PARTS.where(posts.c.marker == bindparam("key"))
_is_due = (posts.c.account == bindparam("key"), posts.c.shown < posts.c.revision)
_first_drafts = (
    sa.select(posts.c.id)
    .where(*_is_due, posts.c.draft)
    .order_by(posts.c.automation != "", posts.c.id)
    .limit(MAX_NEW_DRAFTS)
)
_DUE = _WITH_PARTS.where(
    *_is_due, ~posts.c.draft | parts.c.marker.is_not(None) | posts.c.id.in_(_first_drafts.correlate(None))
)
_latest = sa.select(posts.c.id).where(posts.c.session_id == bindparam("key")).order_by(posts.c.id.desc())
_OF_SESSION = _WITH_PARTS.where(posts.c.id.in_(_latest.limit(bindparam("limit")).correlate(None)))
_REFUSED = sa.select(posts.c.refusal, sa.func.count()).where(posts.c.refusal.is_not(None)).group_by(posts.c.refusal)
_LAST_IN = sa.select(sa.func.max(posts.c.created_at)).where(
    posts.c.account == bindparam("account"), posts.c.place == bindparam("place")
)
_PROMPTS_IN = (
    sa.select(posts.c.prompt_id)
    .where(*(posts.c[name] == bindparam(name) for name in ("account", "place", "root")), posts.c.prompt_id.is_not(None))
    .order_by(posts.c.id)
)
_IN_GROUP = _WITH_PARTS.where(posts.c.leader == bindparam("key"))
_first_posts = (
    sa.select(sa.func.min(posts.c.id))
    .where(posts.c.session_id.in_(bindparam("sessions", expanding=True)))
    .group_by(posts.c.session_id)
)
_GROUPED_OPENERS = sa.select(posts.c.session_id, posts.c.kind, posts.c.text).where(
    posts.c.id.in_(_first_posts.correlate(None)), posts.c.leader.is_not(None)
)
_UNSENT_SINCE = sa.select(posts.c.created_at).where(posts.c.marker == bindparam("key"), posts.c.shown == 0)
_THREAD_OPENERS = posts.update().where(posts.c.session_id == bindparam("key"), posts.c.opens_thread)
_SAVE_PART = sa.text(
    "INSERT INTO parts (post, number, marker, digest, ref) VALUES (:post, :number, :marker, :digest, :ref)"
    " ON CONFLICT (post, number) DO UPDATE SET marker = excluded.marker, digest = excluded.digest, ref = excluded.ref"
)
_DROP_PART = parts.delete().where(parts.c.post == bindparam("post"), parts.c.number == bindparam("number"))
_DELIVERY_RESULT = (
    sa.select(parts.c.ref, posts.c.refusal)
    .outerjoin_from(posts, parts)
    .where(posts.c.marker == bindparam("key"), posts.c.shown == posts.c.revision)
    .order_by(parts.c.number)
)
_TURN_OF_MESSAGE = (
    sa.select(posts.c.turn_id)
    .join(parts)
    .where(parts.c.ref == bindparam("ref"), *(posts.c[name] == bindparam(name) for name in ("account", "place")))
)


@dataclass(frozen=True, slots=True)
class PostDeliveryResult:
    """The result of delivering a post: it was shown, or the platform refused it."""

    ref: str | None
    """The platform's id for the post's first message, if any was sent."""
    refusal: str | None


def add(conn: Connection, post: OutboxEntry) -> None:
    values = values_of(post)
    del values["parts"], values["thread"], values["content"]
    conn.execute(_INSERT, values | values_of(post.thread) | values_of(post.content) | {"shown": 0})


def revise(conn: Connection, marker: str, content: PostContent, *, draft: bool = False) -> int:
    """Give a post new content. Return how many revisions the platform is behind, or 0 if there is no such post."""
    return conn.scalar(_REVISE, values_of(content) | {"key": marker, "draft": draft}) or 0


def get(conn: Connection, marker: str) -> OutboxEntry | None:
    return next(iter(_posts(conn.execute(_GET, {"key": marker}))), None)


def accounts(conn: Connection) -> list[str]:
    """Return every account that has a post in the outbox."""
    return list(conn.scalars(sa.select(posts.c.account).distinct()))


def due(conn: Connection, account: str) -> list[OutboxEntry]:
    """Return the posts whose newest revision is not shown yet, oldest first.

    Only the first few unsent drafts are included.
    """
    return _posts(conn.execute(_DUE, {"key": account}))


def of_session(conn: Connection, session_id: str, limit: int) -> list[OutboxEntry]:
    return _posts(conn.execute(_OF_SESSION, {"key": session_id, "limit": limit}))


def unsent_since(conn: Connection, marker: str) -> float | None:
    """Return when the post was created, if it has been neither shown nor refused yet."""
    return conn.execute(_UNSENT_SINCE, {"key": marker}).scalar_one_or_none()


def form_group(conn: Connection, leader: OutboxEntry, others: Sequence[OutboxEntry]) -> None:
    """Record that these posts, none of which has been sent, go into the leader's message."""
    markers = [post.marker for post in (leader, *others)]
    conn.execute(posts.update().where(posts.c.marker.in_(markers)).values(leader=leader.marker))


def in_group(conn: Connection, leader_marker: str) -> list[OutboxEntry]:
    """Return the posts that share the leader's message, including the leader, oldest first."""
    return _posts(conn.execute(_IN_GROUP, {"key": leader_marker}))


def refresh_group(conn: Connection, follower: OutboxEntry) -> None:
    """Make the leader due because a follower has changed. If the leader was removed, there is nothing to edit."""
    leader = conn.execute(_LOCK, {"key": follower.leader}).first()
    if not leader:
        mark_shown(conn, follower)
    elif leader.shown == leader.revision:
        conn.execute(_UPDATE.values(revision=posts.c.revision + 1), {"key": follower.leader})


def shared_headings(conn: Connection, entries: Sequence[OutboxEntry]) -> dict[str, str]:
    """Return the heading of each of the posts' sessions that shares its thread because its first post was grouped.

    The heading is empty if the first post was a whole answer.
    """
    rows = conn.execute(_GROUPED_OPENERS, {"sessions": list({post.session_id for post in entries})})
    return {row.session_id: row.text if row.kind is PostKind.NOTICE else "" for row in rows}


def prompts_shown_in(conn: Connection, thread: Thread) -> list[str]:
    """Return the ids of the open prompts that a thread shows, whether they are its own or copies."""
    return list(conn.scalars(_PROMPTS_IN, values_of(thread)))


def last_posted_at(conn: Connection, account: str, place: str) -> float:
    return conn.scalar(_LAST_IN, {"account": account, "place": place}) or 0


def delivery_result(conn: Connection, marker: str) -> PostDeliveryResult | None:
    """Return the result of delivering a post, or None while the post is still due."""
    row = conn.execute(_DELIVERY_RESULT, {"key": marker}).first()
    return PostDeliveryResult(*row) if row else None


def turn_of_message(conn: Connection, account: str, place: str, ref: str) -> str:
    """Return the id of the turn whose reply includes this platform message, or an empty string."""
    return conn.scalar(_TURN_OF_MESSAGE, {"account": account, "place": place, "ref": ref}) or ""


def move(conn: Connection, marker: str, to: Thread, private_to: str | None) -> None:
    """Change the address of a post that has not been sent."""
    conn.execute(_UPDATE, values_of(to) | {"key": marker, "private_to": private_to})


def readdress_thread_openers(conn: Connection, session_id: str, **address: str | None) -> None:
    """Change the address of all of a session's posts that were waiting to open its thread."""
    conn.execute(_THREAD_OPENERS, address | {"key": session_id, "opens_thread": False})


def mark_shown(conn: Connection, post: OutboxEntry, refusal: str | None = None) -> None:
    """Record that this revision needs no further attempt: it is shown, or was refused permanently."""
    conn.execute(_UPDATE, {"key": post.marker, "shown": post.revision, "refusal": refusal})


def clear_refusal(conn: Connection, marker: str, *, again: bool) -> str | None:
    """Forget that a post was refused, and with `again` make it due again. Return its account if it had been refused."""
    change = _UPDATE.where(posts.c.refusal.is_not(None)).values(refusal=None, revision=posts.c.revision + int(again))
    return conn.execute(change.returning(posts.c.account), {"key": marker}).scalar_one_or_none()


def mark_unconfirmed(conn: Connection, marker: str) -> bool:
    """Treat every part of a post as a send with an unknown result, so that the publisher looks for it again.

    Return False and change nothing while the post is due, because a delivery may be in progress.
    """
    state = conn.execute(_LOCK, {"key": marker}).first()
    if state and state.shown < state.revision:
        return False
    conn.execute(parts.update().where(parts.c.post == marker).values(ref=None, digest=""))
    conn.execute(_UPDATE.values(revision=posts.c.revision + 1), {"key": marker})
    return True


def count_refusals(conn: Connection) -> dict[str, int]:
    """Return how many posts were refused for each reason."""
    return {str(reason): count for reason, count in conn.execute(_REFUSED)}


def save_part(conn: Connection, marker: str, part: PostPart) -> None:
    conn.execute(_SAVE_PART, values_of(part) | {"post": marker})


def drop_part(conn: Connection, marker: str, number: int) -> None:
    conn.execute(_DROP_PART, {"post": marker, "number": number})


def _posts(rows: Iterable[Any]) -> list[OutboxEntry]:
    """Build posts from rows of `_WITH_PARTS`, which has one row for each part."""
    found = []
    for _, group in groupby(rows, key=lambda row: row.id):
        row, *others = group
        found.append(
            OutboxEntry(
                marker=row.marker,
                thread=Thread(row.account, row.place, row.root),
                kind=row.kind,
                content=PostContent(*(getattr(row, name) for name in _CONTENT)),
                created_at=row.created_at,
                session_id=row.session_id,
                draft=row.draft,
                private_to=row.private_to,
                handle=row.handle,
                opens_thread=row.opens_thread,
                unless_in=row.unless_in,
                requester=row.requester,
                turn_id=row.turn_id,
                revision=row.revision,
                automation=row.automation,
                leader=row.leader,
                parts=tuple(PostPart(*r[-len(_PART) :]) for r in (row, *others) if r.part_marker),
            )
        )
    return found
