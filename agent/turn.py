"""The life of a turn.

Each commit records how the last step ended, and then moves the turn on until it needs the model, a tool
or a person. Nothing but the stored state says what comes next, so recovery is the same call as any other.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import structlog
from sqlalchemy import Connection

from agent import wording
from agent.context.history import select
from agent.dispatch.contract import Dispatcher, Topic
from agent.draft import Draft
from agent.journal import Journal, Listener
from agent.models.contract import Request
from agent.outlet import Outlet
from agent.performer import Performer
from agent.permissions.gate import Gate
from agent.profile import Agent, agent_of
from agent.projects import Projects
from agent.settings import AgentSettings
from agent.steps import Answered, AwaitTools, Claimed, Failed, Interrupted, Outcome, Ran, Run, Step, Think, Waited
from agent.tools.running import cut_off
from agent.tools.toolbox import Catalog
from storage import pauses, sessions
from storage.database import Database, StorageError
from storage.records import CallState, Session, TurnState

log = structlog.get_logger()

MAX_RECOVERIES = 5


@dataclass(frozen=True)
class TurnMachine:
    db: Database
    dispatcher: Dispatcher
    performer: Performer
    gate: Gate
    agents: Mapping[str, Agent]
    draft_seconds: Mapping[str, float | None]
    """For each account, how often its channel can show a new draft."""
    on_end: Sequence[Listener] = ()
    projects: Projects = field(default_factory=Projects)

    async def advance(self, session_id: str) -> None:
        """Take the session's steps until it has nothing to do but wait."""
        with self.dispatcher.listen(session_id, Topic.SESSION) as bell:
            outcome: Outcome = Claimed()
            epoch = None
            while True:
                try:
                    await self.gate.policy.directory.groups.refresh()
                    catalogs = {name: agent.toolbox.catalog() for name, agent in self.agents.items()}
                    session, step = await self.db.write(self._commit, session_id, epoch, outcome, catalogs)
                    if step is None:
                        return
                    epoch = session.epoch
                    outcome = await self.performer.perform(session, agent_of(self.agents, session.agent), step, bell)
                except StorageError:
                    # Any other step can be taken again, but what a write returned exists only here.
                    if not isinstance(outcome, Ran):
                        raise
                    await asyncio.sleep(1)
                except Exception:
                    if outcome == _BUG:
                        raise
                    log.exception("a turn crashed", session=session_id)
                    outcome = _BUG

    def _commit(
        self, conn: Connection, session_id: str, epoch: int | None, outcome: Outcome, catalogs: Mapping[str, Catalog]
    ) -> tuple[Session, Step | None]:
        session = sessions.claim(conn, session_id) if epoch is None else sessions.lock(conn, session_id)
        if epoch not in (None, session.epoch):
            return session, None  # Another owner has taken over, and its word stands.
        agent, outlet = agent_of(self.agents, session.agent), Outlet(conn, self.dispatcher, session, time.time())
        mentions = self.gate.pager.mentions_in(session)
        journal = Journal(outlet, agent.name, agent.model.label, self.on_end, mentions=mentions)
        if journal.active or (outcome == _BUG and journal.begin()):
            self._record(journal, agent.settings, outcome)
        if journal.active and (person := journal.turn.stopped_by):
            journal.end(TurnState.STOPPED, f"{person.name} stopped the turn", note=f"Stopped by {person.name}.")
        paused = pauses.paused_by(conn) is not None
        catalog = _NO_TOOLS if session.aside_of else catalogs[agent.name]
        step = None if paused else self._next_step(journal, agent.settings, catalog)
        if step is None and not (journal.active and self.dispatcher.draining):
            self.gate.keep_time(journal)
            journal.rest(paused=paused)
        journal.flush()
        return session, step

    def _record(self, journal: Journal, settings: AgentSettings, outcome: Outcome) -> None:
        turn = journal.turn
        match outcome:
            case Claimed():
                recovered = turn.state is TurnState.RUNNING
                journal.turn = replace(turn, state=TurnState.RUNNING, recoveries=turn.recoveries + recovered)
                _recover_calls(journal, "the bot restarted")
                if turn.recoveries + recovered > MAX_RECOVERIES:
                    _fail(
                        journal,
                        f"This request was interrupted {MAX_RECOVERIES + 1} times in a row, so I gave up.",
                    )
            case Waited():
                journal.turn = replace(turn, state=TurnState.RUNNING)
            case Answered(answer, calls):
                journal.model = answer.model
                journal.add_answer(answer.text, calls)
                if not calls and not journal.joining:
                    journal.finish(wording.TRUNCATED if answer.truncated else "")
            case Interrupted(text):
                journal.add_answer(text)
                if not turn.stopped_by:
                    journal.end_reply_early(note="Interrupted.")
            case Ran(results):
                still_open = {call.id for call in journal.open_calls}
                for call, result in results.items():
                    if call.id in still_open and result.wait:
                        self.gate.hold(journal, call, result.wait, settings.question_timeout)
                    elif call.id in still_open:
                        journal.settle(call, result)
            case Failed(cause):
                _recover_calls(journal, "the bot had an internal error")
                _fail(journal, cause)

    def _next_step(self, journal: Journal, settings: AgentSettings, catalog: Catalog) -> Step | None:
        """The first step that fits, or None to rest."""
        if not journal.active and not journal.begin():
            return None

        # `!now` skips the calls that have not run. An open prompt, though, yields only to its requester.
        urgent = journal.take_urgent_steers()
        if urgent and (self.gate.steered_by_requester(journal) or not journal.open_prompts):
            for call in journal.open_calls:
                journal.skip(call, wording.new_message_from(urgent[0].author))

        if catalog.connecting:
            # Parked, because a crash in this wait is not the turn's doing and must not count against it.
            journal.turn = replace(journal.turn, state=TurnState.PARKED)
            return AwaitTools(self._draft(journal))
        if batch := self.gate.runnable(journal, catalog.tools):
            if self.dispatcher.draining and not batch[0][1].read_only:
                return None  # The exit could cut a write off, so it waits for the next start.
            started = [(journal.start(call, read_only=tool.read_only), tool) for call, tool in batch]
            return Run(started, self._draft(journal))
        if journal.open_calls or (journal.turn.lingers and not journal.joining):
            return None

        journal.read_inputs()
        project, role = self.projects.instructions(journal.session.project), wording.role(journal.desk.outlet.session)
        request = Request(
            wording.paragraphs(wording.GROUND_RULES, settings.instructions, project, role),
            select(journal.history(), settings.context_tokens),
            self.gate.offered(journal, catalog.tools),
            must_answer=journal.turn.rounds >= settings.max_rounds or journal.looping,
        )
        return Think(request, catalog.tools, self._draft(journal))

    def _draft(self, journal: Journal) -> Draft:
        session = journal.session
        streams = not (session.private_to or session.aside_of or journal.turn.quiet)
        interval = self.draft_seconds.get(session.account) if streams else None
        return Draft(journal.turn, journal.model, journal.reply_calls, interval)


_NO_TOOLS = Catalog({}, connecting=False)
_BUG = Failed("Something went wrong inside the bot. Try again, or tell an operator.")


def _recover_calls(journal: Journal, cause: str) -> None:
    """A call that was started and has no owner: a read is run again, and a write never."""
    for call in journal.open_calls:
        if call.state is CallState.STARTED and call.read_only:
            journal.reset(call)
        elif call.state is CallState.STARTED:
            journal.settle(call, cut_off(call, cause))


def _fail(journal: Journal, cause: str) -> None:
    log.error("a turn failed", session=journal.session.id, turn=journal.turn.id, cause=cause)
    journal.end(TurnState.FAILED, "the turn failed", text=f"⚠️ {cause} (Log id `{journal.turn.id}`.)")
