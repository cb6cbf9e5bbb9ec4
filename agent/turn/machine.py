"""The life of a turn: everything that happens between a person's request and the bot's answer.

A turn alternates between commits and steps:

    commit -> step -> commit -> step -> ... -> commit

A commit is one short database transaction (`_Commit.run`). It stores how the last step ended, and works out the next
step from the stored state alone. A step is the slow work between two commits (`StepExecutor.execute`), such as a model
call or a batch of tool calls. A request that needs an approval goes like this:

1. Commit: begin a turn for the unread request. The next step is a model call.
2. Step: the model answers with a tool call.
3. Commit: store the call. The `ApprovalGate` finds that the rules require an approval, and posts a prompt. There is no
   next step, so the turn is parked. It now holds no task and no memory.
4. A person approves. `DecisionService` closes the prompt and wakes the session, so `advance` is called again.
5. Commit: the gate judges the call again and finds the approval. The call is marked as started.
6. Step: the tool runs.
7. Commit: store its result. The next step is a model call.
8. Step: the model answers with text.
9. Commit: store the answer, put the reply in the outbox, and end the turn.

Nothing but the stored state says what comes next, so recovery from a crash is the same call to `advance` as any other.
"""

import asyncio
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

import structlog
from sqlalchemy import Connection
from structlog.contextvars import bind_contextvars, bound_contextvars

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.dispatch.telemetry import ModelsUsed, ToolRan
from agent.hooks.base import BeforeTool
from agent.llm.base import ModelAnswer
from agent.permissions.approvals.extra_reasons import OutsiderPresence
from agent.sessions.writer import SessionWriter
from agent.tools.base import TransactionalTool
from agent.tools.execution import cut_off_result
from agent.tools.toolbox import ToolCatalog
from agent.turn import accounting, outages
from agent.turn.approval_gate import AllowedCall, ApprovalGate
from agent.turn.deleted_content import without_deleted_content
from agent.turn.draft import ReplyDraft
from agent.turn.executor import StepExecutor
from agent.turn.model_call import build_model_step
from agent.turn.services import TurnServices
from agent.turn.steps import (
    HooksRan,
    HookStep,
    ModelAnswered,
    ModelInterrupted,
    ModelUnavailable,
    NothingToStore,
    PlaceChecked,
    PlaceCheckStep,
    SessionClaimed,
    Step,
    StepFailed,
    StepOutcome,
    StepRecord,
    ToolsRan,
    ToolStep,
    TurnContext,
    WaitForToolsStep,
)
from agent.turn.transaction import TurnTransaction
from agent.util import model_texts
from storage.engine.database import Database, StorageError
from storage.files.blobs import BlobStore
from storage.queries import pauses, sessions
from storage.records import CallState, Origin, TurnState, combine_origins

log = structlog.get_logger()

MAX_RECOVERIES = 5
"""How many times in a row a turn is picked up after a crash, before it fails."""

_NO_TOOLS = ToolCatalog({})
_HISTORY_CAVEAT = "some earlier messages of this conversation, which did not fit the model's window"
_INTERNAL_ERROR = StepFailed("Something went wrong inside the bot. Try again, or tell an operator.")


@dataclass(frozen=True, kw_only=True)
class TurnMachine:
    """Runs the turns of sessions. The dispatcher calls `advance` whenever a session is woken."""

    db: Database
    dispatcher: Dispatcher
    blobs: BlobStore
    current_services: Callable[[], TurnServices]
    """Returns the services of the latest config."""
    draft_seconds: Mapping[str, float | None]
    """For each account, how often its platform can show a new draft. None if it shows no drafts."""

    async def advance(self, session_id: str, queue_job: int | None = None) -> None:
        """Alternate between commits and steps until the session can only wait."""
        executor = StepExecutor(self.db, self.dispatcher, self.blobs, self.current_services)
        outcome: StepOutcome = SessionClaimed()
        last: TurnContext | None = None
        outsiders: dict[str, OutsiderPresence] = {}
        with (
            self.dispatcher.listen(session_id, WakeupTopic.SESSION) as wakeup,
            bound_contextvars(session=session_id, turn=None),
        ):
            while True:
                try:
                    commit = await self._prepare_commit(session_id, queue_job, outsiders)
                    next_step = await self.db.write(commit.run, last, outcome)
                    if next_step is None:
                        return
                    last, step = next_step
                    bind_contextvars(turn=last.turn.id)
                    outcome = await executor.execute(last, step, wakeup)
                    if isinstance(outcome, PlaceChecked):
                        outsiders = {last.turn.id: outcome.outsiders}
                except StorageError:
                    # Any other step can be taken again later. But the result of a write exists only in `outcome`,
                    # so keep trying to store it.
                    if not isinstance(outcome, ToolsRan):
                        raise
                    await asyncio.sleep(1)
                except Exception:
                    if outcome == _INTERNAL_ERROR:
                        raise
                    log.exception("a turn crashed")
                    outcome = _INTERNAL_ERROR

    async def _prepare_commit(
        self, session_id: str, queue_job: int | None, outsiders: Mapping[str, OutsiderPresence]
    ) -> "_Commit":
        services = self.current_services()
        await services.refresh()
        return _Commit(
            machine=self,
            services=services,
            catalogs={name: agent.toolbox.catalog() for name, agent in services.agent_registry.agents.items()},
            session_id=session_id,
            queue_job=queue_job,
            outsiders=outsiders,
        )


@dataclass(frozen=True, kw_only=True)
class _Commit:
    """One transaction of a turn, with the things that were looked up before it began."""

    machine: TurnMachine
    services: TurnServices
    catalogs: Mapping[str, ToolCatalog]
    """The tools of each agent."""
    session_id: str
    queue_job: int | None
    outsiders: Mapping[str, OutsiderPresence]
    """The result of the latest `PlaceCheckStep` since the session was claimed, under the id of its turn."""

    def run(self, conn: Connection, last: TurnContext | None, outcome: StepOutcome) -> tuple[TurnContext, Step] | None:
        """Store the outcome of the last step, and return the next step. Return None if the session must wait."""
        tx = self._open_transaction(conn, last)
        if tx is None:
            return None

        # After an internal error, the waiting request gets a turn only to fail it. Otherwise it would crash for ever.
        if tx.active or (outcome == _INTERNAL_ERROR and tx.begin()):
            self._store_step(tx, outcome, last.record if last else None)
        if tx.active and tx.turn.stopped_by:
            name = tx.turn.stopped_by.name
            tx.end(TurnState.STOPPED, f"{name} stopped the turn", note=f"Stopped by {name}.")

        paused = pauses.paused_by(conn) is not None
        seen_by_hooks = outcome.vetoes if isinstance(outcome, HooksRan) else ()
        next_step = None if paused else self._find_work(tx, seen_by_hooks)
        # A turn that a shutdown holds back is not parked, so that the next process picks it up at once.
        if next_step is None and not (tx.active and self.machine.dispatcher.draining):
            self.services.gate.process_deadlines(tx)
            tx.park(paused=paused)
        tx.flush()
        return next_step

    def _open_transaction(self, conn: Connection, last: TurnContext | None) -> TurnTransaction | None:
        """Lock the session, and store what the last step used. Return None if the session is not ours to run.

        The first commit claims the session, which raises its epoch. Later commits check that the epoch is the same.
        """
        dispatcher = self.machine.dispatcher
        now = time.time()
        if last is None:
            session = sessions.claim(conn, self.session_id, self.queue_job)
        else:
            session = sessions.lock(conn, self.session_id)
        if not session:
            return None
        if last:
            session = accounting.store_record(conn, self.services.budgets, session, last.record, now)
            dispatcher.report(conn, ModelsUsed(last.record.usage.payer, last.record.usage.records))
            if session.epoch != last.session.epoch:
                return None  # Another process has taken the session over, so the step's outcome is dropped.
        return self.services.open_transaction(SessionWriter(conn, dispatcher, session, now))

    # Storing how the last step ended

    def _store_step(self, tx: TurnTransaction, outcome: StepOutcome, record: StepRecord | None) -> None:
        if record and record.deletions != tx.session.deletions:
            outcome = without_deleted_content(tx, outcome)
        if record and isinstance(outcome, ModelAnswered):
            tx.set_caveats({"history": _HISTORY_CAVEAT if record.omitted_messages else ""})
        tx.close_live_prompts()
        self._store_outcome(tx, outcome, record.origin if record else ())
        if record and not tx.active:
            accounting.after_turn(tx, self.services.budgets, record)

    def _store_outcome(self, tx: TurnTransaction, outcome: StepOutcome, origin: Origin) -> None:
        match outcome:
            case SessionClaimed():
                tx.resume()
                recoveries = tx.turn.recoveries  # Read now, because settling a call resets the count.
                _recover_started_calls(tx, "the bot restarted")
                if recoveries > MAX_RECOVERIES:
                    _fail(tx, f"This request was interrupted {MAX_RECOVERIES + 1} times in a row, so I gave up.")
            case NothingToStore() | PlaceChecked():
                tx.mark_running()
            case ModelAnswered(answer, calls):
                answered_before = bool(tx.turn.result)
                tx.clear_outage()
                tx.add_answer(answer, origin, calls)
                if not calls and not tx.needs_another_answer(answered_before=answered_before):
                    tx.finish(answer.cut)
            case ModelInterrupted(text):
                tx.add_answer(ModelAnswer("", text), origin)
                if not tx.turn.stopped_by:
                    tx.end_reply_early(note="Interrupted.")
            case ModelUnavailable():
                if cause := outages.wait_or_give_up(tx, outcome):
                    _fail(tx, cause)
            case HooksRan(vetoes):
                for call in tx.calls.open:
                    if veto := vetoes.get(call.id):
                        tx.settle_vetoed(call, veto)
            case ToolsRan():
                self._store_results(tx, outcome, origin)
            case StepFailed(cause):
                _recover_started_calls(tx, "the bot had an internal error")
                _fail(tx, cause)

    def _store_results(self, tx: TurnTransaction, outcome: ToolsRan, origin: Origin) -> None:
        still_open = {call.id for call in tx.calls.open}
        if outcome.streamed_text and any(call.id in still_open for call in outcome.results):
            tx.add_answer(ModelAnswer("", outcome.streamed_text), origin)
        for call, result in outcome.results.items():
            if result.timing:
                self.machine.dispatcher.report(tx.conn, ToolRan(tx.session.id, call, result.state, *result.timing))
            if call.id not in still_open:
                continue
            if result.wait:
                self.services.gate.wait_for_person(tx, call, result.wait)
            else:
                tx.settle(call, result)
        # If this commit is a retry, the first try may have gone through and marked the next calls as started.
        _recover_started_calls(tx, "the database was out of reach")

    # Choosing the next step

    def _find_work(self, tx: TurnTransaction, seen_by_hooks: Container[int]) -> tuple[TurnContext, Step] | None:
        """Return the next step of the active turn. If there is no turn or it ends, begin one for the next request."""
        while tx.active or tx.begin():
            record = accounting.new_record(tx, self.services.budgets)
            step = self._next_step(tx, record, seen_by_hooks)
            if step:
                return self._context_for(step, tx, record), step
            if tx.active:
                break  # The turn waits for a person, a subagent or a model.
        return None

    def _next_step(self, tx: TurnTransaction, record: StepRecord, seen_by_hooks: Container[int]) -> Step | None:
        """Return the turn's next step, or None if the turn must wait or has ended."""
        gate = self.services.gate
        for author in tx.turn.authors:
            if gate.policy.directory.is_blocked(author):
                cause = f"{author.name} has no access"
                tx.end(TurnState.STOPPED, cause, note=f"Stopped, because {cause}.")
                return None
        if tx.retry_at:
            return None

        # `!now` skips the calls that have not run. While a prompt is open, only the requester can do that.
        urgent = tx.inputs.take_urgent_steers()
        if urgent and (gate.is_steered_by_requester(tx) or not tx.open_prompts):
            for call in tx.calls.open:
                tx.skip(call, model_texts.new_message_from(urgent[0].author))

        # Look up what the rules need. The turn counts as parked meanwhile, because a crash during such a wait is not
        # the turn's fault and must not count as a recovery.
        catalog = self._catalog_for(tx)
        if catalog.connecting:
            tx.mark_parked()
            return WaitForToolsStep()
        if tx.turn.id in self.outsiders:
            gate = replace(gate, outsiders=self.outsiders[tx.turn.id])
        elif self.services.find_outsiders and tx.session.shared and gate.uses_internal_source(tx, catalog):
            tx.mark_parked()
            return PlaceCheckStep()

        # The open calls come first. The model is called again only when each of them has its result.
        if step := self._step_for_open_calls(tx, gate, catalog, record, seen_by_hooks):
            return step
        if tx.calls.open or tx.waits_for_subagents:
            return None

        tx.read_inputs()
        agent = accounting.agent_within_budget(tx, self.services)
        return build_model_step(tx, self.services, agent, catalog, record) if agent else None

    def _step_for_open_calls(
        self,
        tx: TurnTransaction,
        gate: ApprovalGate,
        catalog: ToolCatalog,
        record: StepRecord,
        seen_by_hooks: Container[int],
    ) -> HookStep | ToolStep | None:
        """Have the gate judge the open calls, and return the step for those that may run now."""
        has_hooks = bool(self.services.hooks.for_stage(BeforeTool))
        while True:
            batch = gate.judge_calls(tx, catalog)
            new_calls = [allowed.call for allowed in batch if allowed.call.state is not CallState.WAITING]
            if has_hooks and any(call.id not in seen_by_hooks for call in new_calls):
                # The hooks see the whole batch again, because their consent lasts for one commit only.
                return HookStep(new_calls)
            # A finished transactional call may change the verdicts or unblock later calls, so judge them again.
            if not self._run_transactional_tools(tx, batch, catalog):
                break

        batch = [allowed for allowed in batch if not isinstance(allowed.tool.run, TransactionalTool)]
        if not batch:
            return None
        if self.machine.dispatcher.draining and not batch[0].tool.read_only:
            return None  # The shutdown could cut a write off, so the write waits for the next start.
        return self._start_calls(tx, batch, record)

    def _run_transactional_tools(self, tx: TurnTransaction, batch: Sequence[AllowedCall], catalog: ToolCatalog) -> bool:
        """Run the calls that only touch our own database, as part of this commit. Return whether any got a result."""
        any_finished = False
        for allowed in batch:
            if isinstance(allowed.tool.run, TransactionalTool):
                context = replace(
                    tx.tool_context(),
                    offered=lambda: self.services.gate.offered_tools(tx, catalog),
                    origin=allowed.call.origin,
                )
                any_finished |= tx.run_transactional(
                    allowed.call, allowed.tool.run, context, read_only=allowed.tool.read_only
                )
        return any_finished

    def _start_calls(self, tx: TurnTransaction, batch: Sequence[AllowedCall], record: StepRecord) -> ToolStep:
        """Mark the calls as started. The mark is committed before they run, so a crash cannot lead to a second run."""
        record.origin = combine_origins(*(allowed.call.origin for allowed in batch))
        started = [
            replace(allowed, call=tx.mark_started(allowed.call, read_only=allowed.tool.read_only)) for allowed in batch
        ]
        return ToolStep(started, accounting.utility_model_within_budget(tx, self.services, record))

    def _catalog_for(self, tx: TurnTransaction) -> ToolCatalog:
        """Return the agent's tools that are switched on in this session. A side question gets none."""
        if tx.session.aside_of:
            return _NO_TOOLS
        return tx.agent.toolbox.apply_switches(self.catalogs[tx.agent.name], tx.agent.choices.tools)

    def _context_for(self, step: Step, tx: TurnTransaction, record: StepRecord) -> TurnContext:
        session = tx.current_session()
        turn = tx.turn
        hides_drafts = session.private_to or session.aside_of or turn.quiet or turn.uninvited
        shows_drafts = not (hides_drafts or isinstance(step, PlaceCheckStep))
        interval = self.machine.draft_seconds.get(session.account) if shows_drafts else None
        return TurnContext(
            services=self.services,
            session=session,
            turn=turn,
            agent=tx.agent,
            draft=ReplyDraft(turn, tx.model_label, tx.calls.shown_in(turn.reply), interval),
            record=record,
        )


def _recover_started_calls(tx: TurnTransaction, cause: str) -> None:
    """Deal with the calls that are marked as started but are not running: run a read again, but never a write."""
    for call in tx.calls.open:
        if call.state is not CallState.STARTED:
            continue
        if call.read_only:
            tx.calls.mark_pending(call)
        else:
            tx.settle(call, cut_off_result(call, cause))


def _fail(tx: TurnTransaction, cause: str) -> None:
    log.error("a turn failed", session=tx.session.id, turn=tx.turn.id, cause=cause)
    tx.end(TurnState.FAILED, "the turn failed", text=f"⚠️ {cause} (Log id `{tx.turn.id}`.)")
