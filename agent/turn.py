"""The life of a turn.

Each commit records how the last step ended, and then moves the turn on until it needs the model, a tool
or a person. Nothing but the stored state says what comes next, so recovery is the same call as any other.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection
from structlog.contextvars import bind_contextvars, bound_contextvars

from agent import accounting, outages, wording
from agent.budgets import Budgets
from agent.context import history
from agent.dispatch.contract import Dispatcher, Topic
from agent.dispatch.facts import ModelsUsed, ToolRan
from agent.draft import Draft
from agent.hooks.contract import BeforeTool
from agent.hooks.running import origin_of
from agent.journal import Journal, Listener
from agent.models.contract import Answer, Request
from agent.outlet import Outlet
from agent.overtaken import without_deleted
from agent.performer import Performer
from agent.permissions.cautions import Outsiders
from agent.permissions.gate import Gate, Runnable
from agent.profile import Agent, Roster
from agent.situation import ConversationZone, PlaceDetails
from agent.steps import (
    Answered,
    AwaitTools,
    CheckPlace,
    Claimed,
    Delayed,
    Failed,
    Interrupted,
    Notes,
    Outcome,
    PlaceChecked,
    Ran,
    RunCalls,
    Step,
    Think,
    Vet,
    Vetted,
    Waited,
)
from agent.tools import missing
from agent.tools.finding import listed
from agent.tools.running import cut_off, vetoed
from agent.tools.toolbox import Catalog
from storage import pauses, sessions
from storage.database import Database, StorageError
from storage.records import Call, CallState, Origin, Session, TurnState, combined

log = structlog.get_logger()

MAX_RECOVERIES = 5


@dataclass(frozen=True)
class Setup:
    """All that the config says of turns. Each commit goes by the latest."""

    gate: Gate
    roster: Roster
    budgets: Budgets
    on_end: Sequence[Listener] = ()
    refreshers: Sequence[Callable[[], Awaitable[None]]] = ()
    redact: Callable[[str], str] = str
    """Removes credentials from a tool's result, before a hook sees the result and before it is stored."""
    find_outsiders: Callable[[Session], Awaitable[Outsiders | None]] | None = None
    find_place_details: Callable[[Session], Awaitable[PlaceDetails]] | None = None

    async def refresh(self) -> None:
        """What a commit goes by, and can't wait for."""
        for refresh in (self.gate.policy.directory.groups.refresh, *self.refreshers):
            await refresh()

    def journal(self, outlet: Outlet) -> Journal:
        return Journal(outlet, self.roster, self.on_end, mentions=self.gate.pager.mentions_in(outlet.session))


@dataclass(frozen=True)
class TurnMachine:
    db: Database
    dispatcher: Dispatcher
    performer: Performer
    setup: Callable[[], Setup]
    draft_seconds: Mapping[str, float | None]
    """For each account, how often its channel can show a new draft."""

    async def advance(self, session_id: str, job: int | None = None) -> None:
        """Take the session's steps until it has nothing to do but wait."""
        with (
            self.dispatcher.listen(session_id, Topic.SESSION) as bell,
            bound_contextvars(session=session_id, turn=None),
        ):
            outcome: Outcome = Claimed()
            epoch = notes = None
            outsiders: dict[str, Outsiders] = {}
            while True:
                try:
                    setup = self.setup()
                    await setup.refresh()
                    catalogs = {name: agent.toolbox.catalog() for name, agent in setup.roster.agents.items()}
                    commit = _Commit(self, setup, catalogs, job, outsiders)
                    if not (following := await self.db.write(commit.run, session_id, epoch, outcome, notes)):
                        return
                    session, step = following
                    epoch, notes = session.epoch, step.notes
                    bind_contextvars(turn=notes.tab.payer.turn_id)
                    outcome = await self.performer.perform(session, step, bell)
                    if isinstance(outcome, PlaceChecked):
                        outsiders = {notes.tab.payer.turn_id: outcome.outsiders}
                except StorageError:
                    # Any other step can be taken again, but what a write returned exists only here.
                    if not isinstance(outcome, Ran):
                        raise
                    await asyncio.sleep(1)
                except Exception:
                    if outcome == _BUG:
                        raise
                    log.exception("a turn crashed")
                    outcome = _BUG


@dataclass(frozen=True)
class _Commit:
    machine: TurnMachine
    setup: Setup
    catalogs: Mapping[str, Catalog]
    job: int | None
    outsiders: Mapping[str, Outsiders]
    """For the turn whose place has been checked since the session was picked up."""

    def run(
        self, conn: Connection, session_id: str, epoch: int | None, outcome: Outcome, notes: Notes | None
    ) -> tuple[Session, Step] | None:
        gate, dispatcher, now = self.setup.gate, self.machine.dispatcher, time.time()
        session = sessions.claim(conn, session_id, self.job) if epoch is None else sessions.lock(conn, session_id)
        if session and notes:
            session = accounting.store(conn, self.setup.budgets, session, notes, now)
            dispatcher.report(conn, ModelsUsed(notes.tab.payer, notes.tab.used))
        if not session or epoch not in (None, session.epoch):
            return None  # Another owner has taken over, and its word stands.
        journal = self.setup.journal(Outlet(conn, dispatcher, session, now))
        if journal.active or (outcome == _BUG and journal.begin()):
            if notes and notes.deletions != session.deletions:
                outcome = without_deleted(journal, outcome)
            if notes and isinstance(outcome, Answered):
                journal.set_caveats({"history": _LEFT_OUT if notes.left_out else ""})
            self._record(journal, outcome, notes.origin if notes else ())
            accounting.follow_up(journal, self.setup.budgets, notes)
        if journal.active and (person := journal.turn.stopped_by):
            journal.end(TurnState.STOPPED, f"{person.name} stopped the turn", note=f"Stopped by {person.name}.")

        paused, step = pauses.paused_by(conn) is not None, None
        vetted = outcome.vetoes if isinstance(outcome, Vetted) else ()
        while not paused and (journal.active or journal.begin()):
            if (step := self._next_step(journal, vetted)) or journal.active:
                break
        if step is None and not (journal.active and dispatcher.draining):
            gate.keep_time(journal)
            journal.rest(paused=paused)
        journal.flush()
        return (session, step) if step else None

    def _record(self, journal: Journal, outcome: Outcome, origin: Origin) -> None:
        turn = journal.turn
        journal.close_live_prompts()
        match outcome:
            case Claimed():
                recovered = turn.state is TurnState.RUNNING
                journal.turn = replace(turn, state=TurnState.RUNNING, recoveries=turn.recoveries + recovered)
                _recover_calls(journal, "the bot restarted")
                if turn.recoveries + recovered > MAX_RECOVERIES:
                    _fail(journal, f"This request was interrupted {MAX_RECOVERIES + 1} times in a row, so I gave up.")
            case Waited() | PlaceChecked():
                journal.turn = replace(turn, state=TurnState.RUNNING)
            case Answered(answer, calls):
                journal.turn = replace(turn, outage=None)
                journal.add_answer(answer, origin, calls)
                if not calls and not journal.must_go_on(answered_before=bool(turn.result)):
                    journal.finish(answer.cut)
            case Interrupted(text):
                journal.add_answer(Answer("", text), origin)
                if not turn.stopped_by:
                    journal.end_reply_early(note="Interrupted.")
            case Vetted(vetoes):
                for call in journal.calls.open:
                    if veto := vetoes.get(call.id):
                        journal.settle(call, vetoed(*veto), rule=f"hook {veto[0]}")
            case Ran(results, said):
                still_open = {call.id for call in journal.calls.open}
                if said and any(call.id in still_open for call in results):
                    journal.add_answer(Answer("", said), origin)
                for call, result in results.items():
                    if result.ran:
                        ran = ToolRan(journal.session.id, call, result.state, *result.ran)
                        self.machine.dispatcher.report(journal.conn, ran)
                    if call.id in still_open and result.wait:
                        self.setup.gate.hold(journal, call, result.wait, journal.agent.settings.question_timeout)
                    elif call.id in still_open:
                        journal.settle(call, result)
                # If this commit is a second try, the first may have gone through and started the next calls.
                _recover_calls(journal, "the database was out of reach")
            case Delayed():
                if cause := outages.wait_or_give_up(journal, outcome):
                    _fail(journal, cause)
            case Failed(cause):
                _recover_calls(journal, "the bot had an internal error")
                _fail(journal, cause)

    def _next_step(self, journal: Journal, vetted: Container[int]) -> Step | None:
        """The first step that fits. None if the turn must wait, or has ended."""
        if blocked := next(filter(self.setup.gate.policy.directory.blocks, journal.turn.authors), None):
            cause = f"{blocked.name} has no access"
            journal.end(TurnState.STOPPED, cause, note=f"Stopped, because {cause}.")
            return None
        if journal.retry_at:
            return None
        gate, hooks, agent = self.setup.gate, self.setup.roster.hooks, journal.agent
        catalog = agent.toolbox.switched(self.catalogs[agent.name], agent.choices.tools)
        catalog = _NO_TOOLS if journal.session.aside_of else catalog
        notes = accounting.open_notes(journal, self.setup.budgets)
        notes.deletions = journal.session.deletions

        # `!now` skips the calls that have not run. An open prompt, though, yields only to its requester.
        urgent = journal.take_urgent_steers()
        if urgent and (gate.steered_by_requester(journal) or not journal.open_prompts):
            for call in journal.calls.open:
                journal.skip(call, wording.new_message_from(urgent[0].author))

        if catalog.connecting:
            # Parked, because a crash in this wait is not the turn's doing and must not count against it.
            journal.turn = replace(journal.turn, state=TurnState.PARKED)
            return AwaitTools(agent.toolbox, self._draft(journal), notes)

        session = journal.session
        if journal.turn.id in self.outsiders:
            gate = replace(gate, outsiders=self.outsiders[journal.turn.id])
        elif (look_up := self.setup.find_outsiders) and session.shared and gate.uses_internal_source(journal, catalog):
            journal.turn = replace(journal.turn, state=TurnState.PARKED)
            return CheckPlace(look_up, self._draft(journal, streams=False), notes)

        def cleared(call: Call) -> bool:
            return call.id in vetted or call.state is CallState.WAITING or not hooks.at(BeforeTool)

        if batch := gate.runnable(journal, catalog, cleared):
            if not all(cleared(each.call) for each in batch):
                # All of them, since a clearance lasts for one commit only.
                calls = [each.call for each in batch if each.call.state is not CallState.WAITING]
                return Vet(calls, hooks, origin_of(journal.session, journal.turn), self._draft(journal), notes)
            if self.machine.dispatcher.draining and not batch[0].tool.read_only:
                return None  # The exit could cut a write off, so it waits for the next start.
            return self._run(journal, batch, notes)
        if journal.calls.open or (journal.turn.lingers and not journal.joining):
            return None

        journal.read_inputs()
        affordable = accounting.affordable(journal, self.setup.budgets, self.setup.roster)
        return self._think(journal, affordable, catalog, notes) if affordable else None

    def _run(self, journal: Journal, batch: Sequence[Runnable], notes: Notes) -> RunCalls:
        setup, agent = self.setup, journal.agent
        notes.origin = combined(*(each.call.origin for each in batch))
        return RunCalls(
            [replace(each, call=journal.start(each.call, read_only=each.tool.read_only)) for each in batch],
            journal.current,
            journal.turn,
            agent.settings,
            agent.max_result_chars,
            accounting.affordable_tasks(journal, setup.budgets, setup.roster, notes.tab),
            setup.roster.hooks,
            setup.gate.pager,
            self._draft(journal),
            notes,
            lambda outlet: ((latest := self.machine.setup()).journal(outlet), latest.gate),
            redact=setup.redact,
            visibility=setup.roster.visibility,
        )

    def _think(self, journal: Journal, agent: Agent, catalog: Catalog, notes: Notes) -> Think:
        journal.turn = missing.with_missing_tools(journal.turn, catalog)
        roster, session, turn = self.setup.roster, journal.current, journal.turn
        past = history.load(journal.conn, session, roster.visibility.for_people(journal.conn, turn.authors))
        zone = ConversationZone.of(past, roster.zone)
        window = agent.window(session.bytes_per_token)
        notes.origin = combined(
            past.origin, roster.projects.origin_of_instructions(journal.conn, session, turn.authors)
        )
        offered = listed(self.setup.gate.offered(journal, catalog.tools), past.entries, agent.settings.max_listed_tools)
        instructions = roster.instructions(journal.conn, agent, session, turn.authors, turn.started_at)
        today = zone.describe_date(journal.outlet.now)
        uninvited = wording.UNINVITED if turn.uninvited else ""
        request = Request(
            wording.paragraphs(instructions, uninvited, missing.note_for_model(catalog), today),
            (),
            offered,
            notes.tab,
            accounting.purpose(session, turn),
            parameters=agent.settings.parameters,
            must_answer=turn.rounds >= agent.settings.max_rounds or journal.looping,
            can_wait=True,
            has_waited=turn.outage is not None,
        )
        may_read_on = any(tool.reads_on and agent.toolbox.is_on(tool.name, agent.choices.tools) for tool in offered)
        return Think(
            model=agent.model,
            request=request,
            history=zone.note_other_zones(past),
            window=window,
            tools=catalog.tools,
            may_read_on=may_read_on,
            tasks=roster.tasks(agent, notes.tab),
            hooks=roster.hooks,
            origin=origin_of(session, turn),
            find_place_details=self.setup.find_place_details,
            draft=self._draft(journal),
            notes=notes,
        )

    def _draft(self, journal: Journal, *, streams: bool = True) -> Draft:
        session = journal.session
        streams &= not (session.private_to or session.aside_of or journal.turn.quiet or journal.turn.uninvited)
        interval = self.machine.draft_seconds.get(session.account) if streams else None
        return Draft(journal.turn, journal.model, journal.calls.shown_in(journal.turn.reply), interval)


_NO_TOOLS = Catalog({})
_LEFT_OUT = "some earlier messages of this conversation, which did not fit the model's window"
_BUG = Failed("Something went wrong inside the bot. Try again, or tell an operator.")


def _recover_calls(journal: Journal, cause: str) -> None:
    """A call that was started and has no owner: a read is run again, and a write never."""
    for call in journal.calls.open:
        if call.state is CallState.STARTED and call.read_only:
            journal.calls.reset(call)
        elif call.state is CallState.STARTED:
            journal.settle(call, cut_off(call, cause))


def _fail(journal: Journal, cause: str) -> None:
    log.error("a turn failed", session=journal.session.id, turn=journal.turn.id, cause=cause)
    journal.end(TurnState.FAILED, "the turn failed", text=f"⚠️ {cause} (Log id `{journal.turn.id}`.)")
