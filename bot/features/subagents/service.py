"""Starts, steers and stops subagents: child sessions that work in the background and report to their parent."""

from dataclasses import dataclass
from itertools import count

from sqlalchemy import Connection

from agent.sessions.steering import SteeringService
from agent.sessions.writer import SessionWriter
from agent.tools.base import ToolError, TransactionContext
from agent.tools.execution import truncate_middle
from agent.util.formatting import paragraphs
from agent.util.reply_texts import NO_ANSWER
from bot.features.subagents.settings import SubagentSettings
from storage.queries import messages, sessions, turns
from storage.records import InputMode, Origin, PendingMessage, Person, Session, Turn, TurnState

MAX_REPORT_CHARS = 30_000
PARENT = Person("agent:parent", "the agent")
"""The author of the messages that a subagent gets from the agent that started it."""
WORKING = "working"
"""The state of a subagent that has not reported yet."""


def working_subagents(conn: Connection, session_id: str) -> list[Session]:
    """Return a session's subagents, at any depth, that have not reported yet."""
    return [child for child in sessions.descendants(conn, session_id, at_work=True) if child.name]


def subagent_states(conn: Connection, session_id: str) -> dict[Session, str]:
    """Return all of a session's subagents, at any depth, each with `WORKING` or the state of its last turn."""
    working = {child.id for child in working_subagents(conn, session_id)}

    def state(child: Session) -> str:
        if child.id in working:
            return WORKING
        turn = turns.last(conn, child.id)
        return turn.state if turn else TurnState.STOPPED

    return {child: state(child) for child in sessions.descendants(conn, session_id) if child.name}


@dataclass(frozen=True)
class SubagentService:
    """Starts, steers and stops subagents, and delivers their reports, inside the caller's transaction."""

    settings: SubagentSettings
    steering: SteeringService

    def start(self, context: TransactionContext, name: str, task: str, *, with_history: bool) -> Session:
        """Create a subagent and give it its task. If the name is taken, a number is added to it."""
        conn = context.writer.conn
        parent = context.writer.session
        family = sessions.descendants(conn, parent.family)
        # A child's id begins with its parent's. A workflow step is a child too, but has no name and does not count.
        depth = sum(bool(member.name) for member in family if f"{parent.id}.".startswith(f"{member.id}."))
        if depth >= self.settings.max_depth:
            raise ToolError(f"Subagents can only be {self.settings.max_depth} deep. Do this one yourself.")
        self._check_running_limit(context)
        name = _unused_name(name, {member.name for member in family})
        leaf_id = parent.leaf_id if with_history else None
        child = sessions.create_child(conn, parent, context.writer.now, name=name, leaf_id=leaf_id)
        self._send_task(context, child, task)
        return child

    def steer(self, context: TransactionContext, child: Session, text: str) -> None:
        """Send a subagent a further instruction. A subagent that has finished starts again, and reports again."""
        if child not in working_subagents(context.writer.conn, child.family):
            self._check_running_limit(context)
        self._send_task(context, child, text)

    def stop(self, writer: SessionWriter, child: Session, person: Person) -> bool:
        """Stop a subagent. Return False if it was not working."""
        stopped = self.steering.stop(writer.conn, child.id, person)
        if stopped.waiting and not stopped.turn:
            # Its turn had not begun, so `on_turn_end` will never report it.
            self._report(writer, child, f"It was stopped by {person.name}.", (person,), wakes=False)
        return bool(stopped.turn or stopped.waiting)

    def on_turn_end(self, writer: SessionWriter, turn: Turn) -> None:
        """Stop the subagents of a turn that was abandoned, and send a subagent's result to its parent.

        The report is written in the commit that ends the turn, so there is exactly one.
        """
        session = writer.session
        if turn.state is TurnState.STOPPED or (turn.state is TurnState.FAILED and turn.quiet):
            for child in working_subagents(writer.conn, session.id):
                if child.parent_id == session.id:  # Not the subagents of a workflow step in the same thread.
                    self.steering.stop(writer.conn, child.id, turn.stopped_by or PARENT)
        if session.name:
            prefix = "It failed: " if turn.state is TurnState.FAILED else ""
            self._report(
                writer,
                session,
                prefix + paragraphs(turn.result or NO_ANSWER, turn.cut),
                turn.authors,
                wakes=not turn.stopped_by,
                origin=messages.origin_of_answers(writer.conn, turn.id),
            )

    def _report(
        self,
        writer: SessionWriter,
        child: Session,
        text: str,
        behalf: tuple[Person, ...],
        *,
        wakes: bool,
        origin: Origin = (),
    ) -> None:
        """Send a report to the child's parent. `wakes` says whether it may begin a turn if the parent is idle."""
        parent_turn = turns.active(writer.conn, child.parent_id)
        needs_response = not parent_turn.stopped_by if parent_turn else wakes
        report = PendingMessage(
            id=0,
            author=Person(f"subagent:{child.id}", f"Subagent {child.name}"),
            text=truncate_middle(text, MAX_REPORT_CHARS),
            mode=InputMode.REPORT if needs_response else InputMode.CONTEXT,
            created_at=writer.now,
            behalf=behalf,
            origin=origin,
        )
        self.steering.submit(writer.conn, child.parent_id, report)

    def _send_task(self, context: TransactionContext, child: Session, text: str) -> None:
        """Send a message from the parent, and pass on the parent's plan mode.

        The child enters plan mode at once. The child leaves it only between tasks, never while it works.
        """
        writer = context.writer
        planning = writer.session.planning
        if planning or child not in working_subagents(writer.conn, child.family):
            sessions.change(writer.conn, child.id, planning=planning)
        task = PendingMessage(
            id=0,
            author=PARENT,
            text=text,
            mode=InputMode.PLAIN,
            created_at=writer.now,
            behalf=context.turn.authors,
            origin=context.origin,
        )
        self.steering.submit(writer.conn, child.id, task)

    def _check_running_limit(self, context: TransactionContext) -> None:
        limit = self.settings.max_running
        if len(working_subagents(context.writer.conn, context.writer.session.family)) >= limit:
            raise ToolError(f"{limit} subagents are at work here, which is the limit. Await one, or do this yourself.")


def _unused_name(name: str, taken: set[str]) -> str:
    if name not in taken:
        return name
    numbered = (f"{name}-{number}" for number in count(2))
    return next(candidate for candidate in numbered if candidate not in taken)
