"""Carries out one step of a turn, between two commits."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, Wakeup
from agent.hooks.base import AfterTool, BeforeTool
from agent.sessions.writer import SessionWriter
from agent.tools.base import Caller, ResultProvenance
from agent.tools.execution import ToolResult, cut_off_result, run_call
from agent.turn.approval_gate import AllowedCall
from agent.turn.in_call_prompter import InCallPrompter
from agent.turn.model_call import call_model
from agent.turn.nested_calls import NestedCallHost
from agent.turn.services import TurnServices
from agent.turn.steps import (
    HooksRan,
    HookStep,
    ModelAnswered,
    ModelInterrupted,
    ModelStep,
    NothingToStore,
    PlaceChecked,
    PlaceCheckStep,
    Step,
    StepOutcome,
    ToolsRan,
    ToolStep,
    TurnContext,
    WaitForToolsStep,
)
from storage.engine.database import Database, StorageError
from storage.files.blobs import BlobStore
from storage.queries import calls, inputs, prompts, sessions, turns
from storage.records import CallState, InputMode, PostContent, Session, ToolCall

T = TypeVar("T")
OWNERSHIP_CHECK_SECONDS = 2.0
"""A write starts only if this process has seen, within this time, that it still owns the session."""


@dataclass(frozen=True)
class StepExecutor:
    """Carries out a step and returns its outcome. Meanwhile it posts drafts, and cancels for `!stop` or `!now`."""

    db: Database
    dispatcher: Dispatcher
    blobs: BlobStore
    current_services: Callable[[], TurnServices]

    async def execute(self, context: TurnContext, step: Step, wakeup: Wakeup) -> StepOutcome:
        """`wakeup` tells the executor when to check whether the step has been interrupted."""
        match step:
            case ModelStep():
                outcome = await self._supervise(self._call_model(context, step), context, wakeup)
                return outcome or ModelInterrupted(context.draft.text)
            case HookStep():
                return await self._supervise(_run_hooks(context, step), context, wakeup) or NothingToStore()
            case ToolStep(batch):
                # Each call keeps this result unless it finishes.
                results = {allowed.call: cut_off_result(allowed.call, "a person interrupted it") for allowed in batch}
                await self._supervise(self._run_tools(context, step, results), context, wakeup)
                return ToolsRan(results, context.draft.text)
            case WaitForToolsStep():
                await self._supervise(context.agent.toolbox.wait_until_connected(), context, wakeup)
                return NothingToStore()
            case PlaceCheckStep():
                assert context.services.find_outsiders
                outsiders = await self._supervise(context.services.find_outsiders(context.session), context, wakeup)
                return PlaceChecked(outsiders) if outsiders else NothingToStore()

    async def _call_model(self, context: TurnContext, step: ModelStep) -> StepOutcome:
        if not context.record.usage.background:
            context.draft.announce_when_slow()
        outcome = await call_model(self.db, self.blobs, context, step)
        if isinstance(outcome, ModelAnswered):
            # The next commit builds the previews of these calls, and cannot do the slow work that they need.
            called_tools = (step.tools.get(call.tool) for call in outcome.calls)
            for prepare in {tool.prepare for tool in called_tools if tool and tool.prepare}:
                await prepare(context.session)
        return outcome

    # Running tools

    async def _run_tools(self, context: TurnContext, step: ToolStep, results: dict[ToolCall, ToolResult]) -> None:
        """Run the step's calls at the same time, and put each result in `results` as soon as it is there."""
        prompt_lock = asyncio.Lock()
        nested_calls = NestedCallHost(
            db=self.db,
            dispatcher=self.dispatcher,
            current_services=self.current_services,
            context=context,
            prompt_lock=prompt_lock,
            results=results,
        )

        async def run(allowed: AllowedCall) -> None:
            if not allowed.tool.read_only and not await self._still_owns_session(context.session, step.started_at):
                return
            prompter = InCallPrompter(
                db=self.db, dispatcher=self.dispatcher, context=context, call=allowed.call, prompt_lock=prompt_lock
            )
            visibility = context.services.agent_registry.visibility
            caller = Caller(
                session=context.session,
                authors=context.turn.authors,
                max_chars=context.agent.max_result_chars,
                people=prompter,
                digest=step.utility_model.digest if step.utility_model else None,
                complete=step.utility_model.complete if step.utility_model else None,
                stage=nested_calls,
                guard=allowed.guard,
                provenance=ResultProvenance(
                    lambda conn, origin: visibility.may_see(conn, context.turn.authors, origin)
                ),
            )
            results[allowed.call] = await _run_tool(context, allowed, caller)

        async with asyncio.TaskGroup() as group:
            for allowed in step.batch:
                group.create_task(run(allowed))

    async def _still_owns_session(self, session: Session, checked_at: float) -> bool:
        """Check that no other process has taken over the session, unless that was checked a moment ago.

        The epoch blocks stale writes to the database, but not a tool's effects outside it. So a process that was frozen
        for a while must not start a write late.
        """
        while time.monotonic() > checked_at + OWNERSHIP_CHECK_SECONDS:
            asked_at = time.monotonic()
            try:
                stored = await self.db.read(sessions.get, session.id)
            except StorageError:
                await asyncio.sleep(0.5)
                continue
            if stored.epoch != session.epoch:
                return False
            checked_at = asked_at
        return True

    # Drafts and interruptions

    async def _supervise(self, work: Awaitable[T], context: TurnContext, wakeup: Wakeup) -> T | None:
        """Await the work, and post its drafts as they fall due. Cancel it and return None on an interruption."""
        draft = context.draft
        task = asyncio.ensure_future(work)
        task.add_done_callback(wakeup.notify)
        try:
            while True:
                notified = await wakeup.wait(draft.seconds_to_wait())
                if task.done():
                    break
                try:
                    if notified:
                        if await self.db.read(_is_interrupted, context.session):
                            break
                    elif content := draft.take_revision():
                        draft.slow_down(await self.db.write(self._write_draft, context, content))
                except StorageError:
                    # A database error is not worth losing the step for. Check the rows again in a moment.
                    await asyncio.wait([task], timeout=0.5)
                    wakeup.notify()
        finally:
            if not task.done():
                task.remove_done_callback(wakeup.notify)
                task.cancel()
                await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    def _write_draft(self, conn: Connection, context: TurnContext, content: PostContent) -> int:
        """Put a draft in the outbox, unless it is out of date. Return how many revisions the platform is behind."""
        draft = context.draft
        # The session is read again, because its thread may have been opened since the step began.
        session = sessions.lock(conn, context.session.id)
        is_unchanged = session.epoch == context.session.epoch and session.deletions == context.session.deletions
        if not (is_unchanged and draft.is_latest(content)):
            return 0
        return SessionWriter(conn, self.dispatcher, session, time.time()).write_reply(
            draft.marker, content, draft.turn, draft=True
        )


async def _run_hooks(context: TurnContext, step: HookStep) -> HooksRan:
    vetoes = {}
    for call in step.calls:
        event = BeforeTool(context.hook_origin, call.tool, json.loads(call.arguments))
        vetoes[call.id] = await context.services.hooks.find_veto(event)
    return HooksRan(vetoes)


async def _run_tool(context: TurnContext, allowed: AllowedCall, caller: Caller) -> ToolResult:
    """Run one call. Its result is redacted, and then passed through the `AfterTool` hooks."""
    call = allowed.call

    async def revise(state: CallState, text: str) -> str:
        event = AfterTool(context.hook_origin, call.tool, json.loads(call.arguments), state, text)
        return await context.services.hooks.revise_text(event)

    timeout = context.agent.settings.tool_timeout
    return await run_call(call, allowed.tool, caller, timeout, context.services.redact, revise)


def _is_interrupted(conn: Connection, session: Session) -> bool:
    """Whether the running step must be cancelled: by a stop, by another process taking over, or by `!now`."""
    turn = turns.active(conn, session.id)
    if (turn and turn.stopped_by) or sessions.get(conn, session.id).epoch != session.epoch:
        return True
    urgent_senders = [message.author.id for message in inputs.unread(conn, session.id) if message.mode is InputMode.NOW]
    if not urgent_senders:
        return False
    if not turn or turn.requester.id in urgent_senders:
        return True
    # Only the requester can interrupt a call that has asked something. Otherwise the call could be cut off just as it
    # acts on the answer.
    open_calls = (call for call in calls.of_turn(conn, turn.id) if call.open)
    return not any(prompt.live for call in open_calls for prompt in prompts.of_call(conn, call.id))
