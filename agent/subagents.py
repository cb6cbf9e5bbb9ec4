"""Subagents: child sessions that work in the background, and report to their parent."""

from dataclasses import dataclass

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


class SubagentSettings(BaseModel, extra="forbid", frozen=True):
    max_running: int = Field(default=8, ge=1, le=100)
    max_depth: int = Field(default=2, ge=1, le=10)


def at_work(conn: Connection, session_id: str) -> list[Session]:
    """A session's subagents that have not reported yet, with theirs."""
    return [each for each in sessions.descendants(conn, session_id, at_work=True) if each.name]


def _own(conn: Connection, session_id: str) -> list[Session]:
    """Not those of a workflow's step in the same thread."""
    return [each for each in at_work(conn, session_id) if each.parent_id == session_id]


def states(conn: Connection, session_id: str) -> dict[Session, str]:
    """All of a session's subagents, with theirs, and how each stands."""
    working = {each.id for each in at_work(conn, session_id)}

    def state(child: Session) -> str:
        turn = turns.last(conn, child.id)
        return "working" if child.id in working else turn.state if turn else TurnState.STOPPED

    return {each: state(each) for each in sessions.descendants(conn, session_id) if each.name}


@dataclass(frozen=True)
class Subagents:
    settings: SubagentSettings
    steering: Steering

    def start(self, desk: Desk, name: str, task: str, *, with_history: bool) -> Session:
        conn, parent = desk.outlet.conn, desk.outlet.session
        family = sessions.descendants(conn, parent.family)
        # A workflow's step is a child too, but no subagent.
        depth = sum(bool(each.name) for each in family if f"{parent.id}.".startswith(f"{each.id}."))
        if depth >= self.settings.max_depth:
            raise ToolError(f"Subagents can only be {self.settings.max_depth} deep. Do this one yourself.")
        self._check_room(desk)
        taken = {each.name for each in family}
        name = next(each for each in (name, *(f"{name}-{n}" for n in range(2, len(taken) + 2))) if each not in taken)
        leaf_id = parent.leaf_id if with_history else None
        child = sessions.create_child(conn, parent, desk.outlet.now, name=name, leaf_id=leaf_id)
        self._hand(desk, child, task)
        return child

    def steer(self, desk: Desk, child: Session, text: str) -> None:
        """One that has finished takes it up again, and reports again."""
        if child not in at_work(desk.outlet.conn, child.family):
            self._check_room(desk)
        self._hand(desk, child, text)

    def stop(self, outlet: Outlet, child: Session, person: Person) -> bool:
        """False if it was not at work."""
        stopped = self.steering.stop(outlet.conn, child.id, person)
        if stopped.waiting and not stopped.turn:  # It had not begun, so no turn's end will report it.
            self._report(outlet, child, f"It was stopped by {person.name}.", (person,), wakes=False)
        return bool(stopped.turn or stopped.waiting)

    def turn_ended(self, outlet: Outlet, turn: Turn) -> None:
        """The report is written in the commit that ends the turn, so there is exactly one."""
        session = outlet.session
        if turn.state is TurnState.STOPPED or (turn.state is TurnState.FAILED and turn.quiet):
            for child in _own(outlet.conn, session.id):
                self.steering.stop(outlet.conn, child.id, turn.stopped_by or PARENT)
        if session.name:
            lead = "It failed: " if turn.state is TurnState.FAILED else ""
            self._report(
                outlet,
                session,
                lead + paragraphs(turn.result or NO_ANSWER, turn.cut),
                turn.authors,
                wakes=not turn.stopped_by,
                origin=messages.origin_of_answers(outlet.conn, turn.id),
            )

    def _report(
        self, outlet: Outlet, child: Session, text: str, behalf: tuple[Person, ...], *, wakes: bool, origin: Origin = ()
    ) -> None:
        waiting = turns.active(outlet.conn, child.parent_id)
        mode = Mode.REPORT if (not waiting.stopped_by if waiting else wakes) else Mode.CONTEXT
        author = Person(f"subagent:{child.id}", f"Subagent {child.name}")
        report = Input(0, author, cap(text, MAX_REPORT_CHARS), mode, outlet.now, behalf=behalf, origin=origin)
        self.steering.submit(outlet.conn, child.parent_id, report)

    def _hand(self, desk: Desk, child: Session, text: str) -> None:
        """It can only read for as long as its parent can. A wider right waits until it has finished."""
        planning = desk.outlet.session.planning
        if planning or child not in at_work(desk.outlet.conn, child.family):
            sessions.change(desk.outlet.conn, child.id, planning=planning)
        task = Input(0, PARENT, text, Mode.PLAIN, desk.outlet.now, behalf=desk.turn.authors, origin=desk.origin)
        self.steering.submit(desk.outlet.conn, child.id, task)

    def _check_room(self, desk: Desk) -> None:
        if len(at_work(desk.outlet.conn, desk.outlet.session.family)) >= (most := self.settings.max_running):
            raise ToolError(f"{most} subagents are at work here, which is the limit. Await one, or do this yourself.")
