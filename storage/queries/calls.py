"""Queries on tool calls. A result is stored in its call's row, so no history can have a call without its result."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.records import CallState, Origin, ToolCall
from storage.schema.columns import columns_of, values_without_id
from storage.schema.tables import calls, messages, sessions, turns, undone

_MUTABLE_FIELDS = ("state", "result", "facts", "read_only", "reply", "rule", "origin")

_INSERT = calls.insert().returning(calls.c.id)
_UPDATE = calls.update().where(calls.c.id == bindparam("key"))
_ALL = sa.select(*columns_of(ToolCall, calls)).order_by(calls.c.id)
_OF_TURN = _ALL.where(calls.c.turn_id == bindparam("key"))
_OF_MESSAGES = _ALL.where(calls.c.message_id.in_(bindparam("keys", expanding=True)))
_LAST_RUN = (
    sa.select(calls.c.state)
    .where(calls.c.fingerprint == bindparam("key"), calls.c.state.in_([CallState.DONE, CallState.UNKNOWN]))
    .order_by(calls.c.settled_at.desc(), calls.c.id.desc())
    .limit(1)
)
_family = sa.select(sessions.c.id).where(
    (sessions.c.id == bindparam("session")) | (sessions.c.descends_from == bindparam("session"))
)
_LAST_RUN_IN = _LAST_RUN.join(turns).where(turns.c.session_id.in_(_family))
_EFFECTS = _ALL.join(turns).where(
    turns.c.session_id.in_(_family),
    calls.c.settled_at >= bindparam("since"),
    calls.c.state.in_([CallState.DONE, CallState.UNKNOWN]),
    sa.not_(calls.c.read_only),
)
_RESTRICTED_WRITES = (
    sa.select(messages.c.created_at, calls.c.settled_at, calls.c.origin)
    .join_from(calls, messages, calls.c.message_id == messages.c.id)
    .where(
        messages.c.session_id.in_(_family),
        sa.not_(calls.c.read_only),
        calls.c.state.in_([CallState.STARTED, CallState.DONE, CallState.FAILED, CallState.UNKNOWN]),
        sa.type_coerce(calls.c.origin, sa.Text) != "[]",
    )
)
_UNDO = sa.text("INSERT INTO undone (session_id, fingerprint) VALUES (:session, :key) ON CONFLICT DO NOTHING")
_UNDONE = sa.select(undone.c.fingerprint).where(undone.c.session_id == bindparam("session"))
_REDONE = undone.delete().where(undone.c.session_id == bindparam("session"), undone.c.fingerprint == bindparam("key"))


def add(conn: Connection, call: ToolCall) -> ToolCall:
    """Store a call, and return it with its id."""
    return replace(call, id=conn.execute(_INSERT, values_without_id(call)).scalar_one())


def save(conn: Connection, call: ToolCall, now: float) -> None:
    changes = {name: getattr(call, name) for name in _MUTABLE_FIELDS}
    conn.execute(_UPDATE, changes | {"key": call.id, "settled_at": None if call.open else now})


def save_whole_result(conn: Connection, call_id: int, result: str) -> None:
    """Store the untruncated result. It has a column of its own, so that loading a history does not read it."""
    conn.execute(_UPDATE, {"key": call_id, "whole_result": result})


def with_whole_result(conn: Connection, call_id: int) -> ToolCall | None:
    """Return the call with its untruncated result."""
    row = conn.execute(_ALL.add_columns(calls.c.whole_result).where(calls.c.id == call_id)).first()
    return replace(ToolCall(*row[:-1]), result=row.whole_result or row.result) if row else None


def of_turn(conn: Connection, turn_id: str) -> list[ToolCall]:
    return [ToolCall(*row) for row in conn.execute(_OF_TURN, {"key": turn_id})]


def of_messages(conn: Connection, message_ids: Sequence[int]) -> list[ToolCall]:
    return [ToolCall(*row) for row in conn.execute(_OF_MESSAGES, {"keys": message_ids})] if message_ids else []


def writes_since(conn: Connection, family: str, since: float) -> list[ToolCall]:
    """Return the writes of a session and its descendants that took effect, or may have, since a time."""
    return [ToolCall(*row) for row in conn.execute(_EFFECTS, {"session": family, "since": since})]


def restricted_writes(conn: Connection, family: str) -> list[tuple[float, float, Origin]]:
    """Return (requested at, ended at, origin) for each started write of a family that has a restricted origin."""
    rows = conn.execute(_RESTRICTED_WRITES, {"session": family})
    return [(start, end or math.inf, origin) for start, end, origin in rows]


def has_unknown_outcome(conn: Connection, fingerprint: str, family: str) -> bool:
    """Return whether an identical call was interrupted the last time it ran, either anywhere or in this family."""
    values = {"key": fingerprint, "session": family}
    return any(conn.scalar(query, values) is CallState.UNKNOWN for query in (_LAST_RUN, _LAST_RUN_IN))


def mark_undone(conn: Connection, session_id: str, fingerprints: Iterable[str]) -> None:
    """Record writes that took effect and that the session is about to be asked to do again."""
    for fingerprint in fingerprints:
        conn.execute(_UNDO, {"session": session_id, "key": fingerprint})


def undone_in(conn: Connection, session_id: str) -> set[str]:
    """Return the fingerprints that `mark_undone` recorded for a session."""
    return set(conn.scalars(_UNDONE, {"session": session_id}))


def mark_redone(conn: Connection, session_id: str, fingerprint: str) -> None:
    conn.execute(_REDONE, {"session": session_id, "key": fingerprint})
