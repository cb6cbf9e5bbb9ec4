"""Stops a session's work: its turn, its subagents, its runs, and the requests that still wait."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.sessions.steering import SteeringService
from agent.sessions.writer import SessionWriter
from agent.util.formatting import escape_markdown
from bot.inbound.parsing import ParsedEvent, parse_event
from bot.inbound.routing import is_request
from bot.inbound.stored_inbox import decode_event
from bot.runtime.command_registry import CommandRegistry
from storage.queries import inbox, runs, sessions
from storage.records import Person, PostContent, PostKind, Run, Session

RunStopper = Callable[[Connection, Run, Person, float], bool]
"""Stops a run of a webhook, a job or a workflow, for a person and at a time. Returns False if the run had ended."""


@dataclass(frozen=True)
class SessionStopSummary:
    """What the stop of one session has achieved."""

    was_working: bool
    """Whether a turn, a subagent or a run was at work. It ends in a moment."""
    dropped: int
    """How many messages were waiting, and now get no answer."""


@dataclass(frozen=True, kw_only=True)
class SessionStopService:
    """Stops sessions and runs, for the `!stop` command, the HTTP API and the gateways."""

    dispatcher: Dispatcher
    steering: SteeringService
    commands: CommandRegistry
    run_stoppers: Sequence[RunStopper] = ()

    def stop_session(self, conn: Connection, session: Session, by: Person, now: float) -> SessionStopSummary:
        """Stop a session from outside its thread, on any channel.

        This cannot be an event in the session's inbox, because a run's session may have no thread.
        """
        cancelled = self._cancel_requests_in_inbox(conn, session)
        stopped_runs = self.stop_runs(conn, runs.of_session(conn, session.id, unfinished=True), by, now)
        stopped = self.steering.stop(conn, session.id, by)
        dropped = cancelled + stopped.waiting
        if dropped:
            writer = SessionWriter(conn, self.dispatcher, sessions.get(conn, session.id), now)
            writer.post(PostKind.NOTICE, stopped_notice(by))
        self.dispatcher.signal(conn, WakeupTopic.WORK, session.account)
        return SessionStopSummary(was_working=bool(stopped_runs or stopped.turn or stopped.children), dropped=dropped)

    def stop_runs(self, conn: Connection, unfinished: Iterable[Run], by: Person, now: float) -> int:
        """Stop these runs, and return how many of them had not ended yet."""
        return sum(any(stop(conn, run, by, now) for stop in self.run_stoppers) for run in unfinished)

    def unhandled_events(self, conn: Connection, account: str) -> Iterator[ParsedEvent]:
        """Yield the events in an account's inbox. A stop must cancel the requests among them."""
        for row in inbox.unhandled(conn, account):
            if event := decode_event(row):
                yield parse_event(row.id, event, self.commands)

    def _cancel_requests_in_inbox(self, conn: Connection, session: Session) -> int:
        """Cancel the thread's unhandled requests, because what was asked before a stop must start no turn after it."""
        binding = sessions.get_binding(conn, session.thread)
        if not binding or binding.session_id != session.id:
            return 0
        cancelled = 0
        for parsed in self.unhandled_events(conn, session.account):
            is_in_thread = (parsed.event.place, parsed.event.thread) == (session.place, session.root)
            if is_in_thread and is_request(parsed.event, parsed.intent, binding):
                cancelled += inbox.mark_handled(conn, parsed.inbox_id)
        return cancelled


def stopped_notice(by: Person) -> PostContent:
    """Make the notice for a thread whose waiting requests were dropped by a stop that came from elsewhere."""
    return PostContent(f"Stopped by {escape_markdown(by.name)}. I won't answer what was waiting.")
