"""Reads what the console lists across all sessions. Text comes only from sessions that the viewer may read."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.queries import outbox
from storage.queries.audit import AuditRow
from storage.records import (
    AuditEvent,
    MessageRole,
    OutboxEntry,
    Person,
    PromptState,
    Session,
    ToolCall,
    TurnState,
    UserPrompt,
)
from storage.reports.visible_sessions import AccessScope
from storage.schema.columns import columns_of
from storage.schema.tables import audit, calls, messages, posts, prompts, sessions, turns

STUCK_SECONDS = 60
"""A post that is still due after this long is listed as undelivered."""


@dataclass(frozen=True, slots=True)
class AskedQuestion:
    """A person's request, with the reason why the console lists it."""

    session_id: str
    turn_id: str
    places: tuple[str, ...]
    at: float
    asker: Person
    text: str
    why: str


@dataclass(frozen=True, slots=True)
class UndeliveredPost:
    """A post that the platform refused, or that is stuck in the outbox."""

    post: OutboxEntry
    refusal: str | None
    """The platform's reason. None while the post is still being tried."""
    readable: bool


def open_prompts(conn: Connection) -> list[UserPrompt]:
    """Return all open prompts, the nearest deadline first."""
    query = sa.select(*columns_of(UserPrompt, prompts)).where(prompts.c.state == PromptState.OPEN)
    return [UserPrompt(*row) for row in conn.execute(query.order_by(prompts.c.deadline))]


def get_call(conn: Connection, call_id: int) -> ToolCall:
    return ToolCall(*conn.execute(sa.select(*columns_of(ToolCall, calls)).where(calls.c.id == call_id)).one())


def branched_from(conn: Connection, session: Session) -> str | None:
    """Return the id of the session whose history this session continues, if there is such a session."""
    own = sa.select(messages.c.parent_id).where(messages.c.session_id == session.id).order_by(messages.c.id).limit(1)
    first = conn.execute(own).first()
    before = first.parent_id if first else session.leaf_id
    return conn.execute(sa.select(messages.c.session_id).where(messages.c.id == before)).scalar_one_or_none()


def display_names(conn: Connection, person_ids: list[str]) -> dict[str, str]:
    """Return the name that each of these people had in their latest turn."""
    last = sa.select(turns.c.authors).order_by(turns.c.started_at.desc()).limit(1)
    found = ((key, conn.scalar(last.where(turns.c.requester == key))) for key in person_ids)
    return {key: authors[0].name for key, authors in found if authors}


def places_of(conn: Connection, scope: AccessScope, session_ids: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the place names of those sessions that the viewer may read in full."""
    query = sa.select(sessions.c.id, sessions.c.places).where(sessions.c.id.in_(session_ids), scope.whole_session)
    return {row.id: row.places for row in conn.execute(query)}


def questions(conn: Connection, scope: AccessScope, turn_ids: list[str], why: str) -> list[AskedQuestion]:
    """Return the requests that started these turns, each with `why` as its reason."""
    query = _question_query(scope).add_columns(sa.literal(why)).where(turns.c.id.in_(turn_ids))
    return [AskedQuestion(*row) for row in conn.execute(query)]


def unanswered(conn: Connection, scope: AccessScope, since: float, limit: int) -> list[AskedQuestion]:
    """Return people's requests that failed, found nothing in the documents, or were met with silence."""
    missed = calls.alias("missed")
    found = calls.alias("found")
    another_found = sa.exists().where(
        found.c.turn_id == missed.c.turn_id, found.c.tool == missed.c.tool, ~_found_nothing(found)
    )
    in_vain = sa.exists().where(missed.c.turn_id == turns.c.id, _found_nothing(missed), ~another_found)
    silent = turns.c.uninvited & turns.c.quiet & messages.c.text.contains("?")
    failed = turns.c.state == TurnState.FAILED
    why = sa.case((failed, "The turn failed"), (in_vain, "Not in the documents"), else_="The bot kept silent")
    query = _question_query(scope).add_columns(why).where(turns.c.started_at >= since, failed | in_vain | silent)
    asked = [AskedQuestion(*row) for row in conn.execute(query.limit(limit))]
    return [question for question in asked if not question.asker.automatic]


def undelivered(conn: Connection, scope: AccessScope, now: float, limit: int) -> list[UndeliveredPost]:
    """Return the refused and the stuck posts, newest first."""
    stuck = (posts.c.shown < posts.c.revision) & ~posts.c.draft & (posts.c.created_at < now - STUCK_SECONDS)
    readable = posts.c.private_to.is_(None) & scope.whole_session
    query = sa.select(posts.c.marker, posts.c.refusal, readable).outerjoin_from(posts, sessions)
    rows = conn.execute(
        query.where(posts.c.refusal.is_not(None) | stuck).order_by(posts.c.id.desc()).limit(limit)
    ).all()
    return [UndeliveredPost(post, why, bool(seen)) for key, why, seen in rows if (post := outbox.get(conn, key))]


def audit_trail(conn: Connection, scope: AccessScope, before_id: int | None, limit: int) -> list[tuple[AuditRow, bool]]:
    """Return a page of audit events, newest first, each with whether the viewer may see its arguments and detail."""
    may_see = cache(partial(scope.may_see, conn))
    # A chat event with no session may come from a DM that retention has removed.
    from_chat = sa.or_(*(audit.c.what.startswith(prefix) for prefix in ("call ", "prompt ", "link ")))
    readable = scope.whole_session | (audit.c.session_id.is_(None) & ~from_chat)
    query = (
        sa.select(audit.c.id, calls.c.tool, calls.c.arguments, readable, calls.c.origin, *columns_of(AuditEvent, audit))
        .select_from(audit.outerjoin(calls).outerjoin(sessions, sessions.c.id == audit.c.session_id))
        .where(audit.c.id < before_id if before_id else sa.true())
    )
    rows = conn.execute(query.order_by(audit.c.id.desc()).limit(limit))
    return [
        (AuditRow(row.id, row.tool, row.arguments, AuditEvent(*row[5:])), bool(row[3]) and may_see(row.origin or ()))
        for row in rows
    ]


def _found_nothing(table: sa.FromClause) -> sa.ColumnElement[bool]:
    """Match the calls whose `ResultFacts` say that they found nothing. Quotes within JSON strings are escaped."""
    return sa.type_coerce(table.c.facts, sa.Text).contains('"found_nothing": true', autoescape=True)


def _question_query(scope: AccessScope) -> sa.Select[*tuple[Any, ...]]:
    words = sa.func.substr(messages.c.text, 1, 300)
    return (
        sa.select(sessions.c.id, turns.c.id, sessions.c.places, turns.c.started_at, messages.c.author, words)
        .select_from(turns.join(sessions).join(messages, messages.c.turn_id == turns.c.id))
        .where(messages.c.role == MessageRole.REQUEST, scope.whole_session, sessions.c.descends_from.is_(None))
        .order_by(turns.c.started_at.desc())
    )
