"""What the console lists across all sessions. Words come only from sessions that the `Sight` takes in."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from storage import outbox
from storage.audit import Line
from storage.browsing import Sight
from storage.columns import columns_of
from storage.records import Call, Deed, Person, Post, Prompt, PromptState, Role, Session, TurnState
from storage.tables import audit, calls, messages, posts, prompts, sessions, turns

STUCK_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Question:
    session_id: str
    turn_id: str
    places: tuple[str, ...]
    at: float
    asker: Person
    text: str
    why: str


@dataclass(frozen=True, slots=True)
class Undelivered:
    post: Post
    refusal: str | None
    """None while it is still being tried."""
    readable: bool


def open_prompts(conn: Connection) -> list[Prompt]:
    """The most pressing first."""
    query = sa.select(*columns_of(Prompt, prompts)).where(prompts.c.state == PromptState.OPEN)
    return [Prompt(*row) for row in conn.execute(query.order_by(prompts.c.deadline))]


def call(conn: Connection, call_id: int) -> Call:
    return Call(*conn.execute(sa.select(*columns_of(Call, calls)).where(calls.c.id == call_id)).one())


def branched_from(conn: Connection, session: Session) -> str | None:
    own = sa.select(messages.c.parent_id).where(messages.c.session_id == session.id).order_by(messages.c.id).limit(1)
    before = first.parent_id if (first := conn.execute(own).first()) else session.leaf_id
    return conn.execute(sa.select(messages.c.session_id).where(messages.c.id == before)).scalar_one_or_none()


def names(conn: Connection, person_ids: list[str]) -> dict[str, str]:
    """As each was called in their last turn."""
    last = sa.select(turns.c.authors).order_by(turns.c.started_at.desc()).limit(1)
    found = ((key, conn.scalar(last.where(turns.c.requester == key))) for key in person_ids)
    return {key: authors[0].name for key, authors in found if authors}


def places_of(conn: Connection, sight: Sight, session_ids: list[str]) -> dict[str, tuple[str, ...]]:
    query = sa.select(sessions.c.id, sessions.c.places).where(sessions.c.id.in_(session_ids), sight.whole_session)
    return {row.id: row.places for row in conn.execute(query)}


def questions(conn: Connection, sight: Sight, turn_ids: list[str], why: str) -> list[Question]:
    query = _asked(sight).add_columns(sa.literal(why)).where(turns.c.id.in_(turn_ids))
    return [Question(*row) for row in conn.execute(query)]


def unanswered(conn: Connection, sight: Sight, since: float, no_match: str, most: int) -> list[Question]:
    """`no_match` is how the result of a search begins that has found nothing."""
    missed, found = calls.alias("missed"), calls.alias("found")
    other_luck = sa.exists().where(
        found.c.turn_id == missed.c.turn_id, found.c.tool == missed.c.tool, ~found.c.result.startswith(no_match)
    )
    in_vain = sa.exists().where(missed.c.turn_id == turns.c.id, missed.c.result.startswith(no_match), ~other_luck)
    silent = turns.c.uninvited & turns.c.quiet & messages.c.text.contains("?")
    failed = turns.c.state == TurnState.FAILED
    why = sa.case((failed, "The turn failed"), (in_vain, "Not in the documents"), else_="The bot kept silent")
    query = _asked(sight).add_columns(why).where(turns.c.started_at >= since, failed | in_vain | silent)
    return [each for row in conn.execute(query.limit(most)) if not (each := Question(*row)).asker.automatic]


def undelivered(conn: Connection, sight: Sight, now: float, most: int) -> list[Undelivered]:
    stuck = (posts.c.shown < posts.c.revision) & ~posts.c.draft & (posts.c.created_at < now - STUCK_SECONDS)
    readable = posts.c.private_to.is_(None) & sight.whole_session
    query = sa.select(posts.c.marker, posts.c.refusal, readable).outerjoin_from(posts, sessions)
    rows = conn.execute(query.where(posts.c.refusal.is_not(None) | stuck).order_by(posts.c.id.desc()).limit(most)).all()
    return [Undelivered(post, why, bool(seen)) for key, why, seen in rows if (post := outbox.get(conn, key))]


def trail(conn: Connection, sight: Sight, before_id: int | None, most: int) -> list[tuple[Line, bool]]:
    """The newest first, each with whether its arguments and its detail may be seen."""
    may_see = cache(partial(sight.may_see, conn))
    # Such a line with no session may be of a DM's that retention has removed.
    from_chat = sa.or_(*(audit.c.what.startswith(each) for each in ("call ", "prompt ", "link ")))
    readable = sight.whole_session | (audit.c.session_id.is_(None) & ~from_chat)
    query = (
        sa.select(audit.c.id, calls.c.tool, calls.c.arguments, readable, calls.c.origin, *columns_of(Deed, audit))
        .select_from(audit.outerjoin(calls).outerjoin(sessions, sessions.c.id == audit.c.session_id))
        .where(audit.c.id < before_id if before_id else sa.true())
    )
    rows = conn.execute(query.order_by(audit.c.id.desc()).limit(most))
    return [
        (Line(row.id, row.tool, row.arguments, Deed(*row[5:])), bool(row[3]) and may_see(row.origin or ()))
        for row in rows
    ]


def _asked(sight: Sight) -> sa.Select[*tuple[Any, ...]]:
    words = sa.func.substr(messages.c.text, 1, 300)
    return (
        sa.select(sessions.c.id, turns.c.id, sessions.c.places, turns.c.started_at, messages.c.author, words)
        .select_from(turns.join(sessions).join(messages, messages.c.turn_id == turns.c.id))
        .where(messages.c.role == Role.REQUEST, sight.whole_session, sessions.c.descends_from.is_(None))
        .order_by(turns.c.started_at.desc())
    )
