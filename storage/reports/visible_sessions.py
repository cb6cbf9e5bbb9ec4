"""Reads sessions and turns as far as one person may see them. The console and the API read them only through here.

A person sees all of a session that is private to them, and the turns that they requested in a place that they can still
read. An admin also sees every session that is not personal: in full where they can read its place, and elsewhere only
its figures. Within all of that, a message or a call is shown only if its origin allows.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from storage.queries import audit, calls
from storage.queries import messages as message_rows
from storage.records import (
    AuditEvent,
    CallState,
    Message,
    MessageRole,
    Origin,
    Run,
    Session,
    Spending,
    ToolCall,
    Turn,
    TurnState,
    family_of,
)
from storage.records.redaction import WITHHELD, redact_call, redact_message, withhold_call, withhold_message
from storage.schema.columns import columns_of
from storage.schema.tables import messages, sessions, turns, usage


@dataclass(frozen=True, slots=True)
class AccessScope:
    """What one person may see, expressed as SQL conditions. With the defaults, that is only what is private to them."""

    identities: tuple[str, ...]
    admin: bool
    may_see: Callable[[Connection, Origin], bool] = lambda _, origin: not origin
    """Tells whether the person may see content with a given origin."""
    open_accounts: Collection[str] = ()
    """The accounts whose places have no members to check, such as the web chat's."""
    places: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """The (account, place) pairs that the person can read on their platform, each with the time from which they can."""

    @property
    def own(self) -> ColumnElement[bool]:
        """Matches the rows of `sessions` that are private to the person."""
        return sessions.c.direct_with.in_(self.identities) | sessions.c.private_to.in_(self.identities)

    @property
    def managed(self) -> ColumnElement[bool]:
        """Matches the rows of `sessions` that the person oversees as an admin."""
        return ~sessions.c.personal & sessions.c.private_to.is_(None) if self.admin else sa.false()

    @property
    def whole_session(self) -> ColumnElement[bool]:
        """Matches the rows of `sessions` that the person may read in full."""
        return self.own | (self.managed & self.reads_place(sessions.c.created_at))

    @property
    def session(self) -> ColumnElement[bool]:
        """Matches the rows of `sessions` that the person may know of, even if only by their figures."""
        asked = sa.exists().where(turns.c.session_id == sessions.c.id, self._requested).correlate(sessions)
        return self.own | self.managed | asked

    @property
    def turn(self) -> ColumnElement[bool]:
        """Matches the rows of `turns`, joined with `sessions`, that the person may read."""
        return self.whole_session | self._requested

    @property
    def _requested(self) -> ColumnElement[bool]:
        return turns.c.requester.in_(self.identities) & self.reads_place(turns.c.started_at)

    def reads_place(self, at: ColumnElement[float]) -> ColumnElement[bool]:
        """Match the rows of `sessions` in whose place the person can read what was posted at the time `at`."""
        place = sa.tuple_(sessions.c.account, sessions.c.place)
        unlimited = [key for key, since in self.places.items() if not since]
        limited = (place.in_([key]) & (at >= since) for key, since in self.places.items() if since)
        return sa.or_(sessions.c.account.in_(self.open_accounts), place.in_(unlimited), *limited)


@dataclass(frozen=True, slots=True, kw_only=True)
class VisibleSession:
    """A session as it is listed for one viewer."""

    session: Session
    created_at: float
    title: str
    """A title that is made only of what the viewer may see."""
    whole: bool
    """False if only the viewer's own turns may be read."""
    private: bool
    """Whether the viewer may read nothing of the session, so that only its figures are shown."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnDetails:
    """A turn with its messages, tool calls, audit events and spending, as one viewer may see them."""

    turn: Turn
    messages: list[Message]
    calls: list[ToolCall]
    audit_events: list[AuditEvent]
    spent: Spending

    def seconds(self, call: ToolCall) -> float | None:
        """Return how long a call ran, or None if it has not started or not ended."""
        events = [event for event in self.audit_events if event.call_id == call.id]
        started = next((event.at for event in events if event.call_state is CallState.STARTED), None)
        return events[-1].at - started if started and not call.open else None


_UNRESTRICTED = sa.type_coerce(messages.c.origin, sa.Text) == "[]"


def list_sessions(
    conn: Connection,
    scope: AccessScope,
    limit: int,
    before: tuple[float, str] | None = None,
    *conditions: ColumnElement[bool],
) -> list[VisibleSession]:
    """Return a page of sessions, newest first.

    `before` is the `created_at` and the id of the previous page's last session.
    """
    first_words = (
        sa.select(sa.func.substr(messages.c.text, 1, 200))
        .join_from(messages, turns)
        .where(
            messages.c.session_id == sessions.c.id, messages.c.role == MessageRole.REQUEST, scope.turn, _UNRESTRICTED
        )
        .order_by(messages.c.id)
        .limit(1)
        .correlate(sessions)
        .scalar_subquery()
    )
    query = sa.select(sessions.c.created_at, first_words, scope.whole_session, *columns_of(Session, sessions))
    query = query.where(scope.session, *conditions)
    if before:
        query = query.where(sa.tuple_(sessions.c.created_at, sessions.c.id) < before)
    rows = conn.execute(query.order_by(sessions.c.created_at.desc(), sessions.c.id.desc()).limit(limit))
    return [_visible_session(row) for row in rows]


def top_level_sessions(
    conn: Connection, scope: AccessScope, limit: int, before: tuple[float, str] | None
) -> list[VisibleSession]:
    """Like `list_sessions`, but without the sessions of subagents and of workflows' steps."""
    return list_sessions(conn, scope, limit, before, sessions.c.descends_from.is_(None))


def sessions_by_id(conn: Connection, scope: AccessScope, ids: Collection[str], limit: int) -> list[VisibleSession]:
    """Return those of the sessions that are visible, newest first."""
    return list_sessions(conn, scope, limit, None, sessions.c.id.in_(ids))


def _visible_session(row: sa.Row[*tuple[Any, ...]]) -> VisibleSession:
    created_at, first_words, whole, *fields = row
    found = Session(*fields)
    title = found.title if whole and found.title else first_words or ""
    return VisibleSession(
        session=found, created_at=created_at, title=title, whole=bool(whole), private=not whole and first_words is None
    )


def get_session(conn: Connection, scope: AccessScope, session_id: str) -> VisibleSession | None:
    return next(iter(list_sessions(conn, scope, 1, None, sessions.c.id == session_id)), None)


def get_turn(conn: Connection, scope: AccessScope, turn_id: str) -> Turn | None:
    row = conn.execute(_turn_query(scope).where(turns.c.id == turn_id)).first()
    return _redacted_turn(conn, scope, row) if row else None


def latest_turns(
    conn: Connection, scope: AccessScope, session_id: str, limit: int, before: tuple[float, str] | None = None
) -> list[Turn]:
    """Return a page of a session's turns from all branches, newest first.

    `before` is the `started_at` and the id of the previous page's last turn.
    """
    query = _turn_query(scope).where(turns.c.session_id == session_id)
    if before:
        query = query.where(sa.tuple_(turns.c.started_at, turns.c.id) < before)
    rows = conn.execute(query.order_by(turns.c.started_at.desc(), turns.c.id.desc()).limit(limit))
    return [_redacted_turn(conn, scope, row) for row in rows]


def fully_readable(conn: Connection, scope: AccessScope, session_ids: Collection[str]) -> set[str]:
    """Return the ids of those sessions that the viewer may read in full."""
    return set(conn.scalars(sa.select(sessions.c.id).where(sessions.c.id.in_(session_ids), scope.whole_session)))


def places_to_check(
    conn: Connection, scope: AccessScope, session_id: str = "", turn_id: str = ""
) -> set[tuple[str, str]]:
    """Return the places whose membership decides what the viewer may see of one session or turn, or else of all."""
    asked_in = sa.select(turns.c.session_id).where(turns.c.requester.in_(scope.identities))
    query = sa.select(sessions.c.account, sessions.c.place).distinct()
    query = query.where(sessions.c.account.not_in(scope.open_accounts), scope.own.is_not(True))
    if session_id or turn_id:
        of_turn = sa.select(turns.c.session_id).where(turns.c.id == turn_id).scalar_subquery()
        query = query.where(sessions.c.id == (session_id or of_turn))
    return {(row.account, row.place) for row in conn.execute(query.where(scope.managed | sessions.c.id.in_(asked_in)))}


def may_read_turn(conn: Connection, scope: AccessScope, turn_id: str) -> bool:
    readable = sa.select(turns.c.id).join_from(turns, sessions).where(turns.c.id == turn_id, scope.turn)
    return conn.scalar(readable) is not None


def redact_messages(conn: Connection, scope: AccessScope, session_id: str, found: list[Message]) -> list[Message]:
    """Redact the messages of readable turns according to their origins.

    A subagent's report can join anybody's turn, and no thread shows it. So it stays private to its own requester.
    """
    may_see = cache(partial(scope.may_see, conn))
    redacted = [redact_message(message, may_see) for message in found]
    reports = [message for message in redacted if message.role is MessageRole.CONTEXT and message.behalf]
    for_others = {report.id for report in reports if report.behalf[0].id not in scope.identities}
    if not for_others or fully_readable(conn, scope, [session_id]):
        return redacted
    return [withhold_message(message) if message.id in for_others else message for message in redacted]


def turn_details(conn: Connection, scope: AccessScope, found: Turn) -> TurnDetails:
    """Return the details of a turn that this module has returned.

    For a turn that the viewer may not read, the details hold only the figures and the tools' names.
    """
    query = sa.select(*columns_of(Message, messages)).where(messages.c.turn_id == found.id).order_by(messages.c.id)
    stored_messages = [Message(*row) for row in conn.execute(query)]
    stored_calls = calls.of_turn(conn, found.id)
    if may_read_turn(conn, scope, found.id):
        may_see = cache(partial(scope.may_see, conn))
        shown_messages = redact_messages(conn, scope, found.session_id, stored_messages)
        shown_calls = [redact_call(call, may_see) for call in stored_calls]
    else:
        shown_messages = [withhold_message(message) for message in stored_messages]
        shown_calls = [withhold_call(call) for call in stored_calls]
    # The reason for a denial, or the answer to a question, would reveal something of a hidden call.
    hidden = {stored.id for stored, shown in zip(stored_calls, shown_calls, strict=True) if stored != shown}
    events = audit.of_calls(conn, [call.id for call in shown_calls])
    events = [replace(event, detail="") if event.call_id in hidden else event for event in events]
    return TurnDetails(
        turn=found, messages=shown_messages, calls=shown_calls, audit_events=events, spent=_spending_of(conn, found.id)
    )


def _spending_of(conn: Connection, turn_id: str) -> Spending:
    columns = (usage.c.input_tokens + usage.c.output_tokens, usage.c.cached_tokens, usage.c.usd)
    query = sa.select(sa.func.count(), *(sa.func.coalesce(sa.func.sum(column), 0) for column in columns))
    count, tokens, cached, usd = conn.execute(query.where(usage.c.turn_id == turn_id)).one()
    return Spending(count, int(tokens), int(cached), float(usd))


def _turn_query(scope: AccessScope) -> sa.Select[*tuple[Any, ...]]:
    columns = (*columns_of(Turn, turns), scope.turn.label("readable"))
    return sa.select(*columns).join_from(turns, sessions).where(scope.turn | scope.managed)


def _redacted_turn(conn: Connection, scope: AccessScope, row: sa.Row[*tuple[Any, ...]]) -> Turn:
    """Return a turn without the text that the viewer may not see.

    No thread shows what a quiet turn writes between its calls, or the result of a subagent or a workflow step.
    """
    found = Turn(*row[:-1])
    if row.readable and (not found.quiet or scope.may_see(conn, message_rows.origin_of_answers(conn, found.id))):
        return found
    is_child = family_of(found.session_id) != found.session_id
    result_was_posted = row.readable and not (is_child and found.state is TurnState.DONE)
    result = WITHHELD if found.result and not result_was_posted else found.result
    return replace(found, reply_text="", caveats=(), result=result)


def readable_runs(conn: Connection, scope: AccessScope, found: Collection[Run]) -> set[int]:
    """Return the ids of the runs whose results the viewer may read.

    Those are the viewer's own runs, or any run for an admin, in the places that the viewer can read.
    """
    own = {run.id for run in found if run.authors and run.authors[0].id in scope.identities}
    session_ids = [run.session_id or "" for run in found]
    whole = fully_readable(conn, scope, session_ids)
    readable_place = scope.reads_place(sessions.c.created_at)
    in_reach = set(conn.scalars(sa.select(sessions.c.id).where(sessions.c.id.in_(session_ids), readable_place)))
    return {
        run.id
        for run in found
        if run.session_id in whole or (run.id in own and run.session_id in in_reach) or not run.session_id
    }
