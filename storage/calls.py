"""Tool calls. A result lives in its call's row, so no history can hold one without the other."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from storage.columns import columns_of, values_of_new
from storage.records import Call, CallState
from storage.tables import calls, sessions, turns, undone

_INSERT = calls.insert().returning(calls.c.id)
_UPDATE = calls.update().where(calls.c.id == bindparam("key"))
_ALL = sa.select(*columns_of(Call, calls)).order_by(calls.c.id)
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
_UNDO = sa.text("INSERT INTO undone (session_id, fingerprint) VALUES (:session, :key) ON CONFLICT DO NOTHING")
_UNDONE = sa.select(undone.c.fingerprint).where(undone.c.session_id == bindparam("session"))
_REDONE = undone.delete().where(undone.c.session_id == bindparam("session"), undone.c.fingerprint == bindparam("key"))


def add(conn: Connection, call: Call) -> Call:
    """Store a call, and give it back with its id."""
    return replace(call, id=conn.execute(_INSERT, values_of_new(call)).scalar_one())


def save(conn: Connection, call: Call, now: float) -> None:
    changes = {name: getattr(call, name) for name in ("state", "result", "read_only", "reply", "rule", "origin")}
    conn.execute(_UPDATE, changes | {"key": call.id, "settled_at": None if call.open else now})


def keep_whole(conn: Connection, call_id: int, result: str) -> None:
    """Apart from the record, so that reading a history does not read it."""
    conn.execute(_UPDATE, {"key": call_id, "whole_result": result})


def whole_result(conn: Connection, call_id: int) -> tuple[int, str] | None:
    """With the id of the call's message."""
    whole = sa.func.coalesce(calls.c.whole_result, calls.c.result)
    row = conn.execute(sa.select(calls.c.message_id, whole).where(calls.c.id == call_id)).first()
    return (row[0], row[1]) if row else None


def of_turn(conn: Connection, turn_id: str) -> list[Call]:
    return [Call(*row) for row in conn.execute(_OF_TURN, {"key": turn_id})]


def of_messages(conn: Connection, message_ids: Sequence[int]) -> list[Call]:
    return [Call(*row) for row in conn.execute(_OF_MESSAGES, {"keys": message_ids})] if message_ids else []


def effects(conn: Connection, family: str, since: float) -> list[Call]:
    """The writes of a session and its descendants that have had their effect since then, or may have."""
    return [Call(*row) for row in conn.execute(_EFFECTS, {"session": family, "since": since})]


def in_doubt(conn: Connection, fingerprint: str, family: str) -> bool:
    """Whether this very call was cut off when it last ran, be that anywhere or in this family of sessions."""
    values = {"key": fingerprint, "session": family}
    return any(conn.scalar(last, values) is CallState.UNKNOWN for last in (_LAST_RUN, _LAST_RUN_IN))


def mark_undone(conn: Connection, session_id: str, fingerprints: Iterable[str]) -> None:
    """Note writes that had their effect, and that the session is about to be asked for again."""
    for fingerprint in fingerprints:
        conn.execute(_UNDO, {"session": session_id, "key": fingerprint})


def undone_in(conn: Connection, session_id: str) -> set[str]:
    return set(conn.scalars(_UNDONE, {"session": session_id}))


def mark_redone(conn: Connection, session_id: str, fingerprint: str) -> None:
    conn.execute(_REDONE, {"session": session_id, "key": fingerprint})
