"""A run as one transaction sees it: the requests that it makes of sessions, and how it ends."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from agent import silence, wording
from agent.dispatch.contract import Dispatcher, Topic
from agent.outlet import Outlet
from agent.steering import Steering
from bot.automation.settings import RouteSettings
from storage import calls, inputs, messages, runs, sessions, turns
from storage.records import (
    Content,
    File,
    Input,
    Mode,
    Origin,
    Person,
    Role,
    Run,
    RunState,
    Thread,
    Turn,
    TurnState,
    combined,
)

ACCOUNT = "automation"
"""Stands for `threadhand serve` in runs and sessions that no channel's account has a part in."""
RUNS, JOBS, CALLBACKS = "runs", "jobs", "callbacks"
MAY_BE_SILENT = (
    f"If there is nothing worth telling, answer with {silence.MARK} alone, and nothing will be posted. "
    "If you could not check, say so instead."
)


def add_run(conn: Connection, dispatcher: Dispatcher, origin: str, now: float, **fields: Any) -> Run:
    dispatcher.signal(conn, Topic.DUE, RUNS)
    return runs.add(conn, replace(Run(0, origin, ACCOUNT, now, due_at=now), **fields))


def turn_ended(outlet: Outlet, turn: Turn) -> None:
    if runs.wake_awaiting(outlet.conn, turn.session_id, outlet.now):
        outlet.dispatcher.signal(outlet.conn, Topic.DUE, RUNS)


def you_posted(text: str) -> str:
    """For a session that must know of a post which none of its turns wrote."""
    return f"You posted this:\n\n{text}"


def automaton(origin: str) -> Person:
    kind, _, name = origin.partition(":")
    return Person(origin, f"{kind.capitalize()} {name}")


@dataclass
class Errand:
    """The caller holds the run's lock."""

    conn: Connection
    dispatcher: Dispatcher
    run: Run
    now: float
    calls_back: bool = False

    @property
    def outlet(self) -> Outlet:
        assert self.run.session_id
        return Outlet(self.conn, self.dispatcher, sessions.get(self.conn, self.run.session_id), self.now)

    @property
    def author(self) -> Person:
        return automaton(self.run.origin)

    def change(self, **fields: Any) -> None:
        runs.change(self.conn, self.run.id, **fields)
        self.run = replace(self.run, **fields)

    def ask(self, session_id: str, text: str, files: tuple[File, ...] = (), *, quiet: bool = True) -> None:
        """Make a request of a session, and wait for the end of the turn that reads it."""
        self.change(state=RunState.WORKING, worker_id=session_id, asked=self.run.asked + 1, due_at=None)
        agent = self.run.agent if session_id == self.run.session_id else ""
        origin = () if session_id == self.run.session_id else self.origin_of_steps()
        request = Input(0, self.author, text, Mode.EVENT, self.now, self._source, files, behalf=self.run.authors)
        Steering(self.dispatcher).submit(
            self.conn, session_id, replace(request, quiet=quiet, agent=agent, origin=origin)
        )

    def origin_of_steps(self) -> Origin:
        """The origin of the outputs that this run's steps have given so far."""
        assert self.run.session_id
        steps = (each for each in sessions.descendants(self.conn, self.run.session_id) if not each.name)
        ended = (turn for each in steps if (turn := turns.last(self.conn, each.id)))
        return combined(
            *(
                messages.origin_of_answers(self.conn, each.id)
                for each in ended
                if each.started_at >= self.run.created_at
            )
        )

    def ask_again(self, text: str) -> None:
        """The session knows what it has done."""
        assert self.run.worker_id
        self.guard_writes()
        self.ask(self.run.worker_id, text)

    def guard_writes(self) -> None:
        """Should a write that the run has made be asked for again, a person decides."""
        assert self.run.session_id
        done = calls.effects(self.conn, self.run.session_id, self.run.created_at)
        calls.mark_undone(self.conn, self.run.session_id, (call.fingerprint for call in done))

    def tell_session(
        self, text: str, files: tuple[File, ...] = (), session_id: str | None = None, origin: Origin = ()
    ) -> None:
        """So that it can answer when someone asks about this."""
        assert self.run.session_id
        note = Input(0, self.author, text, Mode.CONTEXT, self.now, f"run:{self.run.id}:0", files, origin=origin)
        Steering(self.dispatcher).submit(self.conn, session_id or self.run.session_id, note)

    def post_as_written(self, text: str, files: tuple[File, ...] = ()) -> None:
        """That is all of a run that calls no model."""
        self.tell_session(you_posted(text), files)
        self.outlet.headline(Content(text, self.author.name), loud=True)
        self.end(RunState.DONE, text)

    def answer_in(self, output: str) -> str:
        """Empty only if the run may be silent."""
        if self.run.may_be_silent and silence.is_silent(output):
            return ""
        return silence.without_mark(output) or wording.NO_ANSWER

    def post_answer(self, text: str, marker: str, turn: Turn | None, note: str = "") -> None:
        """`turn` is the one that gave it."""
        outlet = self.outlet
        outlet.reply(marker, Content(text, " · ".join(filter(None, (note, self.author.name)))), turn)
        # In a DM, people answer under the last message, and not in a thread.
        at_large = sessions.binding(self.conn, Thread(outlet.session.account, outlet.session.place))
        if at_large and at_large.session_id != outlet.session.id:
            self.tell_session(you_posted(text), session_id=at_large.session_id)

    def outcome(self) -> Turn | TurnState:
        """The turn that read the last request, once it has ended. Or else running, or stopped before it was read."""
        assert self.run.worker_id
        if read := messages.first_from(self.conn, self.run.worker_id, self._source):
            turn = turns.get(self.conn, read.turn_id)
            return TurnState.STOPPED if read.role is Role.CONTEXT else turn if turn.ended_at else TurnState.RUNNING
        unread = inputs.unread(self.conn, self.run.worker_id)
        waits = any(each.source == self._source and each.mode is not Mode.CONTEXT for each in unread)
        return TurnState.RUNNING if waits else TurnState.STOPPED

    def retry_in(self, seconds: float, cause: str) -> None:
        self.change(state=RunState.WAITING, due_at=self.now + seconds, result=cause)

    def retry(self, cause: str) -> bool:
        """Spend one of the run's retries, if it has any."""
        if not self.run.retries:
            return False
        self.retry_in(self.run.backoff, cause)
        self.change(retries=self.run.retries - 1, backoff=self.run.backoff * 2)
        return True

    def go_on(self) -> None:
        cause = self.run.result.removeprefix("⚠️ ")
        self.ask_again(wording.paragraphs(f"That was cut short: {cause}", "Go on from there. Repeat nothing you did."))

    def end(self, state: RunState, result: str) -> None:
        calls_back = self.calls_back and state is not RunState.IGNORED
        self.change(state=state, result=result, ended_at=self.now, due_at=None)
        self.dispatcher.signal(self.conn, Topic.RUN, str(self.run.id))
        if calls_back:
            self.change(callback_at=self.now, callback_tries=0)
            self.dispatcher.signal(self.conn, Topic.DUE, CALLBACKS)

    @property
    def _source(self) -> str:
        return f"run:{self.run.id}:{self.run.asked}"


@dataclass(frozen=True)
class Errands:
    dispatcher: Dispatcher
    routes: Mapping[str, RouteSettings]

    def lock(self, conn: Connection, run: Run, now: float) -> Errand:
        route = self.routes.get(run.name) if run.kind == "webhook" else None
        return Errand(conn, self.dispatcher, runs.lock(conn, run), now, calls_back=bool(route and route.callback_url))
