"""Branches a session's message tree: undoes its last turn, or forks it into a new session. No message is deleted."""

from dataclasses import dataclass

from sqlalchemy import Connection

from agent.context.history import MAX_MESSAGES
from agent.util import model_texts
from storage.queries import calls, inputs, messages, sessions, turns
from storage.records import CallState, InputMode, Message, MessageRole, PendingMessage, Session, ToolCall

_FORKED_FIELDS = ("leaf_id", "agent", "places", "planning", "project", "choices", "trimmed_to", "direct_with")


@dataclass(frozen=True)
class TurnHistory:
    """The messages and tool calls of one past turn."""

    messages: list[Message]
    """The turn's request, and every message after it."""
    calls: list[ToolCall]
    effects: list[ToolCall]
    """The turn's own writes, and those that subagents have made since it began."""


def last_turn(conn: Connection, session: Session) -> TurnHistory | None:
    """Load the last turn on the session's active branch."""
    path = messages.path(conn, session.leaf_id, MAX_MESSAGES)
    start = max((index for index, message in enumerate(path) if message.role is MessageRole.REQUEST), default=None)
    if start is None:
        return None
    # The turn is found through its message, because a fork's last turn may belong to the original session.
    turn = turns.get(conn, path[start].turn_id)
    own_calls = calls.of_turn(conn, turn.id)
    writes = [call for call in own_calls if not call.read_only and call.state in (CallState.DONE, CallState.UNKNOWN)]
    other_writes = [call for call in calls.writes_since(conn, session.family, turn.started_at) if call not in writes]
    return TurnHistory(path[start:], own_calls, [*writes, *other_writes])


def undo_turn(conn: Connection, session: Session, turn: TurnHistory) -> None:
    """Move the session back to before the turn, so that the model forgets it.

    Messages that were only context are kept. The turn's writes stay done, and repeating one needs an approval.
    """
    sessions.change(conn, session.id, leaf_id=turn.messages[0].parent_id, skipped_to=0)
    calls.mark_undone(conn, session.id, (call.fingerprint for call in turn.effects))
    overheard = [
        as_input(message, InputMode.CONTEXT)
        for message in turn.messages
        if message.role is MessageRole.CONTEXT and message.author != model_texts.TOOL_AUTHOR
    ]
    # The waiting messages are added again, so that they come after the overheard ones.
    waiting = inputs.unread(conn, session.id)
    for pending in waiting:
        inputs.remove(conn, pending.id)
    for pending in (*overheard, *waiting):
        inputs.add(conn, session.id, pending)


def as_input(message: Message, mode: InputMode) -> PendingMessage:
    """Turn a message of the history back into one that waits to be read."""
    assert message.author
    return PendingMessage(
        id=0,
        author=message.author,
        text=message.text,
        mode=mode,
        created_at=message.created_at,
        source=message.source,
        files=message.files,
        mentions=message.mentions,
        plans=message.plans,
        behalf=message.behalf,
        origin=message.origin,
        annotation=message.annotation,
    )


def fork(conn: Connection, session: Session, now: float, **changes: object) -> Session:
    """Create a session with the same history. Approvals "for this session" are not copied."""
    inherited = {name: getattr(session, name) for name in _FORKED_FIELDS}
    copy = sessions.create(conn, session.thread, now, personal=session.personal, **inherited | changes)
    calls.mark_undone(conn, copy.id, calls.undone_in(conn, session.id))
    for pending in inputs.unread(conn, session.id):
        if pending.mode is InputMode.CONTEXT:
            inputs.add(conn, copy.id, pending)
    return copy
