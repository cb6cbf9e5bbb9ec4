"""`RunTransaction`: a locked run inside one database transaction, with everything that can be done to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.sessions.steering import SteeringService
from agent.sessions.writer import SessionWriter
from agent.util import reply_texts, silence
from agent.util.formatting import paragraphs, without_warning_sign
from bot.config.accounts import SERVER_ACCOUNT
from bot.features.automation.settings import WebhookSettings
from bot.runtime.run_support import RUNS_WAKEUP_KEY, automation_identity, own_post_note
from storage.queries import calls, inputs, messages, runs, sessions, turns
from storage.records import (
    InputMode,
    MessageRole,
    Origin,
    PendingMessage,
    Person,
    PostContent,
    Run,
    RunState,
    StoredFile,
    Thread,
    Turn,
    TurnState,
    combine_origins,
)

CALLBACKS_WAKEUP_KEY = "callbacks"
SILENCE_INSTRUCTION = (
    f"If there is nothing worth telling, answer with {silence.SILENT_MARK} alone, and nothing will be posted. "
    "If you could not check, say so instead."
)


def add_run(conn: Connection, dispatcher: Dispatcher, origin: str, now: float, **fields: Any) -> Run:
    """Store a run that is due at once, and wake the run worker. `origin` is like "job:NAME"."""
    dispatcher.signal(conn, WakeupTopic.DUE, RUNS_WAKEUP_KEY)
    run = Run(id=0, origin=origin, account=SERVER_ACCOUNT, created_at=now, due_at=now)
    return runs.add(conn, replace(run, **fields))


def wake_waiting_runs(writer: SessionWriter, turn: Turn) -> None:
    """Make the runs that wait for this turn's session due. It is called in the transaction that ends the turn."""
    if runs.wake_awaiting(writer.conn, turn.session_id, writer.now):
        writer.dispatcher.signal(writer.conn, WakeupTopic.DUE, RUNS_WAKEUP_KEY)


@dataclass(kw_only=True)
class RunTransaction:
    """A run whose row is locked in the current transaction. It sends the run's requests, retries it and ends it.

    A run has two sessions. `run.session_id` is the one whose thread shows the result. `run.worker_id` is the one that
    got the latest request: the same session for a single prompt, and a child session for a workflow's step.
    """

    conn: Connection
    dispatcher: Dispatcher
    run: Run
    now: float
    has_callback: bool = False

    @property
    def writer(self) -> SessionWriter:
        """A writer for posts in the run's own session."""
        assert self.run.session_id
        return SessionWriter(self.conn, self.dispatcher, sessions.get(self.conn, self.run.session_id), self.now)

    @property
    def author(self) -> Person:
        return automation_identity(self.run.origin)

    def update(self, **fields: Any) -> None:
        """Change fields of the run, both in its row and in `self.run`."""
        runs.change(self.conn, self.run.id, **fields)
        self.run = replace(self.run, **fields)

    def send_request(
        self, session_id: str, text: str, files: tuple[StoredFile, ...] = (), *, quiet: bool = True
    ) -> None:
        """Send a request to a session. The run is due again when the turn that reads the request has ended."""
        self.update(state=RunState.WORKING, worker_id=session_id, asked=self.run.asked + 1, due_at=None)
        is_step = session_id != self.run.session_id
        request = PendingMessage(
            id=0,
            author=self.author,
            text=text,
            mode=InputMode.EVENT,
            created_at=self.now,
            source=self._request_source,
            files=files,
            behalf=self.run.authors,
            quiet=quiet,
            agent="" if is_step else self.run.agent,
            origin=self.step_outputs_origin() if is_step else (),
        )
        SteeringService(self.dispatcher).submit(self.conn, session_id, request)

    def send_follow_up(self, text: str) -> None:
        """Send another request to the session that got the last one, and so knows what it has done already."""
        assert self.run.worker_id
        self.require_approval_for_repeats()
        self.send_request(self.run.worker_id, text)

    def continue_after_failure(self) -> None:
        """Tell the session why its last turn failed, and ask it to go on from there."""
        cause = without_warning_sign(self.run.result)
        self.send_follow_up(paragraphs(f"That was cut short: {cause}", "Go on from there. Repeat nothing you did."))

    def request_outcome(self) -> Turn | TurnState:
        """Return the turn that read the latest request, once that turn has ended.

        Until then the result is `RUNNING`. It is `STOPPED` if the session was stopped before it read the request.
        """
        assert self.run.worker_id
        if message := messages.first_from(self.conn, self.run.worker_id, self._request_source):
            if message.role is MessageRole.CONTEXT:
                return TurnState.STOPPED
            turn = turns.get(self.conn, message.turn_id)
            return turn if turn.ended_at else TurnState.RUNNING
        is_waiting = any(
            unread.source == self._request_source and unread.mode is not InputMode.CONTEXT
            for unread in inputs.unread(self.conn, self.run.worker_id)
        )
        return TurnState.RUNNING if is_waiting else TurnState.STOPPED

    def step_outputs_origin(self) -> Origin:
        """Return the combined origin (whose rights produced the content) of this run's step outputs so far."""
        assert self.run.session_id
        origins = []
        for child in sessions.descendants(self.conn, self.run.session_id):
            # A subagent's session has a name, and a step's session has none.
            turn = None if child.name else turns.last(self.conn, child.id)
            if turn and turn.started_at >= self.run.created_at:
                origins.append(messages.origin_of_answers(self.conn, turn.id))
        return combine_origins(*origins)

    def require_approval_for_repeats(self) -> None:
        """Mark the writes that the run has made, so that a person must approve any call that repeats one."""
        assert self.run.session_id
        writes = calls.writes_since(self.conn, self.run.session_id, self.run.created_at)
        calls.mark_undone(self.conn, self.run.session_id, (call.fingerprint for call in writes))

    def add_context(
        self, text: str, files: tuple[StoredFile, ...] = (), session_id: str | None = None, origin: Origin = ()
    ) -> None:
        """Add a note to a session without starting a turn, so that it can answer when someone asks about the run."""
        assert self.run.session_id
        note = PendingMessage(
            id=0,
            author=self.author,
            text=text,
            mode=InputMode.CONTEXT,
            created_at=self.now,
            source=f"run:{self.run.id}:0",
            files=files,
            origin=origin,
        )
        SteeringService(self.dispatcher).submit(self.conn, session_id or self.run.session_id, note)

    def post_verbatim_and_end(self, text: str, files: tuple[StoredFile, ...] = ()) -> None:
        """Do the whole work of a run that calls no model."""
        self.add_context(own_post_note(text), files)
        self.writer.post_headline(PostContent(text, self.author.name), loud=True)
        self.end(RunState.DONE, text)

    def extract_answer(self, output: str) -> str:
        """Return the text to post for a model's output. It is empty only if the run may be silent and chose to be."""
        if self.run.may_be_silent and silence.is_silent(output):
            return ""
        return silence.without_mark(output) or reply_texts.NO_ANSWER

    def post_answer(self, text: str, marker: str, turn: Turn | None, note: str = "") -> None:
        """Post the run's answer. `turn` is the turn that produced it, and `note` goes into the footer."""
        writer = self.writer
        footer = " · ".join(filter(None, (note, self.author.name)))
        writer.write_reply(marker, PostContent(text, footer), turn)
        # In a DM, people reply under the last message and not in a thread, so the top-level session must know of it.
        top_level = sessions.get_binding(self.conn, Thread(writer.session.account, writer.session.place))
        if top_level and top_level.session_id != writer.session.id:
            self.add_context(own_post_note(text), session_id=top_level.session_id)

    def schedule_retry(self, seconds: float, cause: str) -> None:
        self.update(state=RunState.WAITING, due_at=self.now + seconds, result=cause)

    def use_retry(self, cause: str) -> bool:
        """Spend one of the run's retries, and double the delay for the next. Return False if none is left."""
        if not self.run.retries:
            return False
        self.schedule_retry(self.run.backoff, cause)
        self.update(retries=self.run.retries - 1, backoff=self.run.backoff * 2)
        return True

    def end(self, state: RunState, result: str) -> None:
        """End the run, wake an HTTP caller that waits for it, and queue its callback."""
        self.update(state=state, result=result, ended_at=self.now, due_at=None)
        self.dispatcher.signal(self.conn, WakeupTopic.RUN, str(self.run.id))
        if self.has_callback and state is not RunState.IGNORED:
            self.update(callback_at=self.now, callback_tries=0)
            self.dispatcher.signal(self.conn, WakeupTopic.DUE, CALLBACKS_WAKEUP_KEY)

    @property
    def _request_source(self) -> str:
        """The key by which the latest request is found among the session's messages."""
        return f"run:{self.run.id}:{self.run.asked}"


@dataclass(frozen=True)
class RunLocker:
    """Locks a run's row, and returns the `RunTransaction` for it."""

    dispatcher: Dispatcher
    routes: Mapping[str, WebhookSettings]

    def lock(self, conn: Connection, run: Run, now: float) -> RunTransaction:
        route = self.routes.get(run.name) if run.kind == "webhook" else None
        return RunTransaction(
            conn=conn,
            dispatcher=self.dispatcher,
            run=runs.lock(conn, run),
            now=now,
            has_callback=bool(route and route.callback_url),
        )
