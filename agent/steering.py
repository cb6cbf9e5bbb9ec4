"""What people do to a session from outside: add a message to it, or stop its turn."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from agent.permissions.directory import OPERATOR, Directory
from storage import inputs, sessions, turns
from storage.records import Input, Mode, Person, Session, Turn

MAX_OVERHEARD = 200
"""How many of the messages that were not for the bot wait for its next turn."""
OVERHEARD_GAP = "Some of this thread's messages are missing here, because too many came since your last turn."


@dataclass(frozen=True)
class Stopped:
    turn: bool
    """Whether a turn was under way. It will say itself that it was stopped."""
    waiting: int
    """How many unread messages will now get no answer."""
    children: int = 0
    """How many of its subagents and workflow steps were at work."""


@dataclass(frozen=True)
class Steering:
    dispatcher: Dispatcher

    def submit(self, conn: Connection, session_id: str, message: Input, wake_at: float | None = None) -> None:
        """Store a message. It starts a turn, steers the running one, or is only there to be read."""
        session = sessions.lock(conn, session_id)
        inputs.add(conn, session_id, message)
        if session.automation and message.mode is not Mode.CONTEXT and not message.author.automatic:
            sessions.change_family(conn, session.family, automation="")
        if message.mode is Mode.CONTEXT:
            inputs.trim_context(conn, session_id, MAX_OVERHEARD, OVERHEARD_GAP)
        else:
            self.dispatcher.wake(conn, session, wake_at)
        if message.steers and session.leaf_id:
            self.dispatcher.signal(conn, Topic.SESSION, session_id)

    def stop(self, conn: Connection, session_id: str, person: Person) -> Stopped:
        """End the turn, and its children's. Messages that were waiting stay in the session, but start nothing."""
        session = sessions.lock(conn, session_id)
        children = sessions.descendants(conn, session_id, at_work=True)
        for child in children:
            self._stop(conn, child, person)
        return replace(self._stop(conn, session, person), children=len(children))

    def _stop(self, conn: Connection, session: Session, person: Person) -> Stopped:
        waiting = [each for each in inputs.unread(conn, session.id) if each.mode is not Mode.CONTEXT]
        for each in waiting:
            inputs.set_mode(conn, each.id, Mode.CONTEXT)
        if turn := turns.active(conn, session.id):
            self._end(conn, session, turn, person)
        return Stopped(turn is not None, len(waiting))

    def withdraw(self, conn: Connection, session_id: str, turn_id: str, person: Person) -> bool:
        """End this turn, and leave the waiting messages be. False if it was over already."""
        session, turn = sessions.lock(conn, session_id), turns.active(conn, session_id)
        if not turn or turn.id != turn_id or turn.stopped_by:
            return False
        self._end(conn, session, turn, person)
        return True

    def stop_blocked(self, conn: Connection, directory: Directory) -> None:
        """Stop every turn that a blocked person has asked for or steered, even in the middle of a step."""
        for turn in turns.all_active(conn):
            if any(map(directory.blocks, turn.authors)):
                self.withdraw(conn, turn.session_id, turn.id, OPERATOR)

    def _end(self, conn: Connection, session: Session, turn: Turn, person: Person) -> None:
        turns.save(conn, replace(turn, stopped_by=turn.stopped_by or person))
        self.dispatcher.wake(conn, session)
        self.dispatcher.signal(conn, Topic.SESSION, session.id)
