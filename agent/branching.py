"""Moves a session's active leaf, or begins a session at another's. No message is lost by it."""

from dataclasses import dataclass

from sqlalchemy import Connection

from agent import wording
from agent.context.history import MAX_MESSAGES
from storage import calls, inputs, messages, sessions, turns
from storage.records import Call, CallState, Input, Message, Mode, Role, Session


@dataclass(frozen=True)
class Exchange:
    """One turn as the history has it."""

    messages: list[Message]
    """From its request on."""
    calls: list[Call]
    effects: list[Call]
    """Its writes, and those that subagents have made since it began."""


def last_exchange(conn: Connection, session: Session) -> Exchange | None:
    path = messages.path(conn, session.leaf_id, MAX_MESSAGES)
    start = max((index for index, message in enumerate(path) if message.role is Role.REQUEST), default=None)
    if start is None:
        return None
    # A fork's last turn may be its original's.
    turn = turns.get(conn, path[start].turn_id)
    own = calls.of_turn(conn, turn.id)
    writes = [call for call in own if not call.read_only and call.state in (CallState.DONE, CallState.UNKNOWN)]
    since = calls.effects(conn, session.family, turn.started_at)
    return Exchange(path[start:], own, [*writes, *(call for call in since if call not in writes)])


def take_back(conn: Connection, session: Session, exchange: Exchange) -> None:
    """The model forgets the exchange, but for what it overheard. Its writes stay done, and would be asked about."""
    sessions.change(conn, session.id, leaf_id=exchange.messages[0].parent_id, skipped_to=0)
    calls.mark_undone(conn, session.id, (call.fingerprint for call in exchange.effects))
    waiting = inputs.unread(conn, session.id)
    for each in waiting:
        inputs.remove(conn, each.id)
    context = (each for each in exchange.messages if each.role is Role.CONTEXT and each.author != wording.TOOL)
    overheard = [as_input(message, Mode.CONTEXT) for message in context]
    for each in (*overheard, *waiting):
        inputs.add(conn, session.id, each)


def as_input(message: Message, mode: Mode) -> Input:
    assert message.author
    carried = (message.source, message.files, message.mentions, message.plans, message.behalf)
    return Input(0, message.author, message.text, mode, message.created_at, *carried, origin=message.origin)


def fork(conn: Connection, session: Session, now: float, **changes: object) -> Session:
    """A session with the same history. What was approved "for this session" does not go along."""
    kept = {
        name: getattr(session, name)
        for name in ("leaf_id", "agent", "places", "planning", "project", "choices", "trimmed_to", "direct_with")
    }
    copy = sessions.create(conn, session.thread, now, personal=session.personal, **kept | changes)
    calls.mark_undone(conn, copy.id, calls.undone_in(conn, session.id))
    for each in inputs.unread(conn, session.id):
        if each.mode is Mode.CONTEXT:
            inputs.add(conn, copy.id, each)
    return copy
