"""Sessions and turns as far as one person may see them. The console and the API read them through this alone.

A person sees all of a session that is for their eyes alone, and the turns that they asked for in a place that they can
still read. An admin also sees every session that is not personal: whole where they can read its place, and elsewhere
only its figures. Within all of that, a message or a call is shown only if its origin allows.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection

from storage import audit, calls
from storage import messages as message_rows
from storage.columns import columns_of
from storage.records import Call, Deed, Message, Origin, Role, Run, Session, Spending, Turn, TurnState, family_of
from storage.screening import WITHHELD, screened_call, screened_message, withheld_call, withheld_message
from storage.tables import messages, sessions, turns, usage


@dataclass(frozen=True, slots=True)
class Sight:
    """What one person may see. Left at its defaults, that is only what is for them alone."""

    identities: tuple[str, ...]
    admin: bool
    may_see: Callable[[Connection, Origin], bool] = lambda _, origin: not origin
    open_accounts: Collection[str] = ()
    """The accounts whose places have no members to check, such as the web chat's."""
    places: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """The accounts and places that the person can read on their platform, each with the time from which on."""

    @property
    def own(self) -> ColumnElement[bool]:
        """A condition on `sessions`, as are the next three."""
        return sessions.c.direct_with.in_(self.identities) | sessions.c.private_to.in_(self.identities)

    @property
    def managed(self) -> ColumnElement[bool]:
        return ~sessions.c.personal & sessions.c.private_to.is_(None) if self.admin else sa.false()

    @property
    def whole_session(self) -> ColumnElement[bool]:
        return self.own | (self.managed & self.reads_place(sessions.c.created_at))

    @property
    def session(self) -> ColumnElement[bool]:
        """Whether the person may know of the session, if only of its figures."""
        asked = sa.exists().where(turns.c.session_id == sessions.c.id, self._asked).correlate(sessions)
        return self.own | self.managed | asked

    @property
    def turn(self) -> ColumnElement[bool]:
        """Whether the person may read a turn. A condition on `turns` joined with `sessions`."""
        return self.whole_session | self._asked

    @property
    def _asked(self) -> ColumnElement[bool]:
        return turns.c.requester.in_(self.identities) & self.reads_place(turns.c.started_at)

    def reads_place(self, at: ColumnElement[float]) -> ColumnElement[bool]:
        place = sa.tuple_(sessions.c.account, sessions.c.place)
        always = [each for each, since in self.places.items() if not since]
        lately = (place.in_([each]) & (at >= since) for each, since in self.places.items() if since)
        return sa.or_(sessions.c.account.in_(self.open_accounts), place.in_(always), *lately)


@dataclass(frozen=True, slots=True)
class Listed:
    session: Session
    created_at: float
    title: str
    """Made only of what may be seen."""
    whole: bool
    """False if only the viewer's own turns may be read."""
    private: bool
    """Whether nothing of it may be read, so that only its figures are shown."""


@dataclass(frozen=True, slots=True)
class Account:
    """All of one turn."""

    turn: Turn
    messages: list[Message]
    calls: list[Call]
    deeds: list[Deed]
    spent: Spending

    def seconds(self, call: Call) -> float | None:
        """How long it ran, if it has."""
        own = [each for each in self.deeds if each.call_id == call.id]
        started = next((each.at for each in own if each.what == "call started"), None)
        return own[-1].at - started if started and not call.open else None


_UNRESTRICTED = sa.type_coerce(messages.c.origin, sa.Text) == "[]"


def page(
    conn: Connection, sight: Sight, most: int, before: tuple[float, str] | None = None, *also: ColumnElement[bool]
) -> list[Listed]:
    """The newest first. `before` is the `created_at` and the id of the last one so far."""
    first_words = (
        sa.select(sa.func.substr(messages.c.text, 1, 200))
        .join_from(messages, turns)
        .where(messages.c.session_id == sessions.c.id, messages.c.role == Role.REQUEST, sight.turn, _UNRESTRICTED)
        .order_by(messages.c.id)
        .limit(1)
        .correlate(sessions)
        .scalar_subquery()
    )
    order = (sessions.c.created_at, sessions.c.id)
    query = sa.select(sessions.c.created_at, first_words, sight.whole_session, *columns_of(Session, sessions))
    query = query.where(sight.session, *also, *([sa.tuple_(*order) < before] if before else []))
    rows = conn.execute(query.order_by(*(each.desc() for each in order)).limit(most))
    found = ((Session(*row[3:]), row[0], row[1], bool(row[2])) for row in rows)
    return [
        Listed(each, at, (whole and each.title) or words or "", whole, not whole and words is None)
        for each, at, words, whole in found
    ]


def session(conn: Connection, sight: Sight, session_id: str) -> Listed | None:
    return next(iter(page(conn, sight, 1, None, sessions.c.id == session_id)), None)


def turn(conn: Connection, sight: Sight, turn_id: str) -> Turn | None:
    row = conn.execute(_turns(sight).where(turns.c.id == turn_id)).first()
    return _seen_turn(conn, sight, row) if row else None


def latest_turns(
    conn: Connection, sight: Sight, session_id: str, most: int, before: tuple[float, str] | None = None
) -> list[Turn]:
    """On whichever branch, the newest first. `before` is the `started_at` and the id of the last one so far."""
    order = (turns.c.started_at, turns.c.id)
    query = _turns(sight).where(turns.c.session_id == session_id, *([sa.tuple_(*order) < before] if before else []))
    return [
        _seen_turn(conn, sight, row)
        for row in conn.execute(query.order_by(*(each.desc() for each in order)).limit(most))
    ]


def wholly_seen(conn: Connection, sight: Sight, session_ids: Collection[str]) -> set[str]:
    return set(conn.scalars(sa.select(sessions.c.id).where(sessions.c.id.in_(session_ids), sight.whole_session)))


def places_to_check(conn: Connection, sight: Sight, session_id: str = "", turn_id: str = "") -> set[tuple[str, str]]:
    """The places whose members decide what this person may see: of one session or turn, or else of all."""
    asked_in = sa.select(turns.c.session_id).where(turns.c.requester.in_(sight.identities))
    query = sa.select(sessions.c.account, sessions.c.place).distinct()
    query = query.where(sessions.c.account.not_in(sight.open_accounts), sight.own.is_not(True))
    if session_id or turn_id:
        of_turn = sa.select(turns.c.session_id).where(turns.c.id == turn_id).scalar_subquery()
        query = query.where(sessions.c.id == (session_id or of_turn))
    return {(row.account, row.place) for row in conn.execute(query.where(sight.managed | sessions.c.id.in_(asked_in)))}


def may_read(conn: Connection, sight: Sight, turn_id: str) -> bool:
    readable = sa.select(turns.c.id).join_from(turns, sessions).where(turns.c.id == turn_id, sight.turn)
    return conn.scalar(readable) is not None


def screened(conn: Connection, sight: Sight, session_id: str, found: list[Message]) -> list[Message]:
    """Messages of turns that may be read, as their origins allow.

    A subagent's report can join anybody's turn, and no thread shows it. It stays its own requester's.
    """
    may_see = cache(partial(sight.may_see, conn))
    found = [screened_message(each, may_see) for each in found]
    others = {m.id for m in found if m.role is Role.CONTEXT and m.behalf and m.behalf[0].id not in sight.identities}
    if not others or wholly_seen(conn, sight, [session_id]):
        return found
    return [withheld_message(each) if each.id in others else each for each in found]


def account(conn: Connection, sight: Sight, of: Turn) -> Account:
    """For a turn that came from here. Of a turn that may not be read it has the figures and the tools' names."""
    rows = conn.execute(
        sa.select(*columns_of(Message, messages)).where(messages.c.turn_id == of.id).order_by(messages.c.id)
    )
    said, stored = [Message(*row) for row in rows], calls.of_turn(conn, of.id)
    if may_read(conn, sight, of.id):
        may_see = cache(partial(sight.may_see, conn))
        said, made = screened(conn, sight, of.session_id, said), [screened_call(each, may_see) for each in stored]
    else:
        said, made = list(map(withheld_message, said)), list(map(withheld_call, stored))
    # A denial's reason or the answer to a question tells of the call.
    hidden = {call.id for call, seen in zip(stored, made, strict=True) if call != seen}
    deeds = [
        replace(each, detail="") if each.call_id in hidden else each
        for each in audit.of_calls(conn, [each.id for each in made])
    ]
    sums = (usage.c.input_tokens + usage.c.output_tokens, usage.c.cached_tokens, usage.c.usd)
    counted = sa.select(sa.func.count(), *(sa.func.coalesce(sa.func.sum(each), 0) for each in sums))
    count, tokens, cached, usd = conn.execute(counted.where(usage.c.turn_id == of.id)).one()
    return Account(of, said, made, deeds, Spending(count, int(tokens), int(cached), float(usd)))


def _turns(sight: Sight) -> sa.Select[*tuple[Any, ...]]:
    columns = (*columns_of(Turn, turns), sight.turn.label("readable"))
    return sa.select(*columns).join_from(turns, sessions).where(sight.turn | sight.managed)


def _seen_turn(conn: Connection, sight: Sight, row: sa.Row[*tuple[Any, ...]]) -> Turn:
    """What a quiet turn says on the way is shown in no thread, and neither is a subagent's or a step's result."""
    turn = Turn(*row[:-1])
    if row.readable and (not turn.quiet or sight.may_see(conn, message_rows.origin_of_answers(conn, turn.id))):
        return turn
    posted = row.readable and (turn.state is not TurnState.DONE or family_of(turn.session_id) == turn.session_id)
    return replace(turn, reply_text="", caveats=(), result=turn.result if posted else turn.result and WITHHELD)


def readable_runs(conn: Connection, sight: Sight, found: Collection[Run]) -> set[int]:
    """The ids of the runs whose results may be read: a person's own or an admin's, where they can read the place."""
    own = {run.id for run in found if run.authors and run.authors[0].id in sight.identities}
    session_ids = [run.session_id or "" for run in found]
    whole = wholly_seen(conn, sight, session_ids)
    in_reach = set(
        conn.scalars(
            sa.select(sessions.c.id).where(sessions.c.id.in_(session_ids), sight.reads_place(sessions.c.created_at))
        )
    )
    return {
        run.id
        for run in found
        if run.session_id in whole or (run.id in own and run.session_id in in_reach) or not run.session_id
    }
