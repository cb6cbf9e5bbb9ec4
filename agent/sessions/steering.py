"""The ways to act on a session from outside its turn: add a message to it, or stop it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from storage.queries import inputs, sessions, turns
from storage.records import InputMode, PendingMessage, Person, Session, Turn

MAX_CONTEXT_MESSAGES = 200
"""How many messages that were not addressed to the bot are kept as context for its next turn."""
CONTEXT_GAP_NOTE = "Some of this thread's messages are missing here, because too many came since your last turn."


@dataclass(frozen=True)
class StopResult:
    """What a request to stop a session found to stop."""

    turn: bool
    """Whether a turn was running. That turn posts its own notice that it was stopped."""
    waiting: int
    """How many unread messages will now get no answer."""
    children: int = 0
    """How many of the session's subagents and workflow steps were working."""


@dataclass(frozen=True)
class SteeringService:
    """Adds messages to sessions and stops their turns, inside the caller's transaction.

    It only changes rows and wakes the session. The turn sees the change at its next commit.
    """

    dispatcher: Dispatcher

    def submit(self, conn: Connection, session_id: str, message: PendingMessage, wake_at: float | None = None) -> None:
        """Store a message. Depending on its mode it starts a turn, steers the running turn, or is only context."""
        session = sessions.lock(conn, session_id)
        inputs.add(conn, session_id, message)
        if session.automation and message.mode is not InputMode.CONTEXT and not message.author.automatic:
            sessions.change_family(conn, session.family, automation="")
        if message.mode is InputMode.CONTEXT:
            inputs.trim_context(conn, session_id, MAX_CONTEXT_MESSAGES, CONTEXT_GAP_NOTE)
        else:
            self.dispatcher.wake(conn, session, wake_at)
        if message.steers and session.leaf_id:
            self.dispatcher.signal(conn, WakeupTopic.SESSION, session_id)

    def stop(self, conn: Connection, session_id: str, person: Person) -> StopResult:
        """Stop the session's turn and those of its children. Waiting messages become context, and start no turn."""
        session = sessions.lock(conn, session_id)
        children = sessions.descendants(conn, session_id, at_work=True)
        for child in children:
            self._stop_session(conn, child, person)
        return replace(self._stop_session(conn, session, person), children=len(children))

    def stop_turn(self, conn: Connection, session_id: str, turn_id: str, person: Person) -> bool:
        """Stop one turn, and leave the waiting messages as they are. Return False if the turn was already over."""
        session = sessions.lock(conn, session_id)
        turn = turns.active(conn, session_id)
        if not turn or turn.id != turn_id or turn.stopped_by:
            return False
        self._mark_stopped(conn, session, turn, person)
        return True

    def stop_turns_of(self, conn: Connection, is_affected: Callable[[Person], bool], stopped_by: Person) -> None:
        """Stop every turn that one of the affected people has requested or steered, even in the middle of a step."""
        for turn in turns.all_active(conn):
            if any(map(is_affected, turn.authors)):
                self.stop_turn(conn, turn.session_id, turn.id, stopped_by)

    def _stop_session(self, conn: Connection, session: Session, person: Person) -> StopResult:
        waiting = [message for message in inputs.unread(conn, session.id) if message.mode is not InputMode.CONTEXT]
        for message in waiting:
            inputs.set_mode(conn, message.id, InputMode.CONTEXT)
        turn = turns.active(conn, session.id)
        if turn:
            self._mark_stopped(conn, session, turn, person)
        return StopResult(turn=turn is not None, waiting=len(waiting))

    def _mark_stopped(self, conn: Connection, session: Session, turn: Turn, person: Person) -> None:
        turns.save(conn, replace(turn, stopped_by=turn.stopped_by or person))
        self.dispatcher.wake(conn, session)
        self.dispatcher.signal(conn, WakeupTopic.SESSION, session.id)
