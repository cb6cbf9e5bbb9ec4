"""Starts, steers and stops subagents: child sessions that work in the background and report to their parent."""

from dataclasses import dataclass
from itertools import count

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from agent.outlet import Outlet
from agent.steering import Steering
from agent.tools.contract import Desk, ToolError
from agent.tools.running import cap
from agent.wording import NO_ANSWER, paragraphs
from storage import messages, sessions, turns
from storage.records import Input, Mode, Origin, Person, Session, Turn, TurnState

MAX_REPORT_CHARS = 30_000
PARENT = Person("agent:parent", "the agent")
"""The author of the messages that a subagent gets from the agent that started it."""
WORKING = "working"
"""The state of a subagent that has not reported yet."""


class SubagentSettings(BaseModel, extra="forbid", frozen=True):
    """The `[subagents]` section of the config: how many may work at once in a thread, and how deeply they may nest."""

    max_running: int = Field(default=8, ge=1, le=100)
    max_depth: int = Field(default=2, ge=1, le=10)


def at_work(conn: Connection, session_id: str) -> list[Session]:
    """Return a session's subagents, at any depth, that have not reported yet."""
    return [child for child in sessions.descendants(conn, session_id, at_work=True) if child.name]


def states(conn: Connection, session_id: str) -> dict[Session, str]:
    """Return all of a session's subagents, at any depth, each with `WORKING` or the state of its last turn."""
    working = {child.id for child in at_work(conn, session_id)}

    def state(child: Session) -> str:
        if child.id in working:
            return WORKING
        turn = turns.last(conn, child.id)
        return turn.state if turn else TurnState.STOPPED

    return {child: state(child) for child in sessions.descendants(conn, session_id) if child.name}


@dataclass(frozen=True)
class Subagents:
    """Starts, steers and stops subagents, and delivers their reports, inside the caller's transaction."""

    settings: SubagentSettings
    steering: Steering

    def start(self, desk: Desk, name: str, task: str, *, with_history: bool) -> Session:
        """Create a subagent and give it its task. If the name is taken, a number is added to it."""
        conn = desk.outlet.conn
        parent = desk.outlet.session
        family = sessions.descendants(conn, parent.family)
        # A child's id begins with its parent's. A workflow step is a child too, but has no name and does not count.
        depth = sum(bool(member.name) for member in family if f"{parent.id}.".startswith(f"{member.id}."))
        if depth >= self.settings.max_depth:
            raise ToolError(f"Subagents can only be {self.settings.max_depth} deep. Do this one yourself.")
        self._check_running_limit(desk)
        name = _unused_name(name, {member.name for member in family})
        leaf_id = parent.leaf_id if with_history else None
        child = sessions.create_child(conn, parent, desk.outlet.now, name=name, leaf_id=leaf_id)
        self._send_task(desk, child, task)
        return child

    def steer(self, desk: Desk, child: Session, text: str) -> None:
        """Send a subagent a further instruction. A subagent that has finished starts again, and reports again."""
        if child not in at_work(desk.outlet.conn, child.family):
            self._check_running_limit(desk)
        self._send_task(desk, child, text)

    def stop(self, outlet: Outlet, child: Session, person: Person) -> bool:
        """Stop a subagent. Return False if it was not working."""
        stopped = self.steering.stop(outlet.conn, child.id, person)
        if stopped.waiting and not stopped.turn:
            # Its turn had not begun, so `on_turn_end` will never report it.
            self._report(outlet, child, f"It was stopped by {person.name}.", (person,), wakes=False)
        return bool(stopped.turn or stopped.waiting)

    def turn_ended(self, outlet: Outlet, turn: Turn) -> None:
        """Stop the subagents of a turn that was abandoned, and send a subagent's result to its parent.

        The report is written in the commit that ends the turn, so there is exactly one.
        """
        session = outlet.session
        if turn.state is TurnState.STOPPED or (turn.state is TurnState.FAILED and turn.quiet):
            for child in at_work(outlet.conn, session.id):
                if child.parent_id == session.id:  # Not the subagents of a workflow step in the same thread.
                    self.steering.stop(outlet.conn, child.id, turn.stopped_by or PARENT)
        if session.name:
            prefix = "It failed: " if turn.state is TurnState.FAILED else ""
            self._report(
                outlet,
                session,
                prefix + paragraphs(turn.result or NO_ANSWER, turn.cut),
                turn.authors,
                wakes=not turn.stopped_by,
                origin=messages.origin_of_answers(outlet.conn, turn.id),
            )

    def _report(
        self, outlet: Outlet, child: Session, text: str, behalf: tuple[Person, ...], *, wakes: bool, origin: Origin = ()
    ) -> None:
        """Send a report to the child's parent. `wakes` says whether it may begin a turn if the parent is idle."""
        parent_turn = turns.active(outlet.conn, child.parent_id)
        needs_response = not parent_turn.stopped_by if parent_turn else wakes
        report = Input(
            id=0,
            author=Person(f"subagent:{child.id}", f"Subagent {child.name}"),
            text=cap(text, MAX_REPORT_CHARS),
            mode=Mode.REPORT if needs_response else Mode.CONTEXT,
            created_at=outlet.now,
            behalf=behalf,
            origin=origin,
        )
        self.steering.submit(outlet.conn, child.parent_id, report)

    def _send_task(self, desk: Desk, child: Session, text: str) -> None:
        """Send a message from the parent, and pass on the parent's plan mode.

        Plan mode takes hold of the child at once. The child leaves it only between tasks, never while it works.
        """
        outlet = desk.outlet
        planning = outlet.session.planning
        if planning or child not in at_work(outlet.conn, child.family):
            sessions.change(outlet.conn, child.id, planning=planning)
        task = Input(
            id=0,
            author=PARENT,
            text=text,
            mode=Mode.PLAIN,
            created_at=outlet.now,
            behalf=desk.turn.authors,
            origin=desk.origin,
        )
        self.steering.submit(outlet.conn, child.id, task)

    def _check_running_limit(self, desk: Desk) -> None:
        limit = self.settings.max_running
        if len(at_work(desk.outlet.conn, desk.outlet.session.family)) >= limit:
            raise ToolError(f"{limit} subagents are at work here, which is the limit. Await one, or do this yourself.")


def _unused_name(name: str, taken: set[str]) -> str:
    if name not in taken:
        return name
    numbered = (f"{name}-{number}" for number in count(2))
    return next(candidate for candidate in numbered if candidate not in taken)
