"""Handles the tool calls of a nested agent, such as a runner, which works inside one of the turn's own calls."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, WakeupTopic
from agent.hooks.base import BeforeTool
from agent.hooks.executor import HookVeto
from agent.llm.base import RawToolCall
from agent.sessions.writer import SessionWriter
from agent.tools.arguments import CheckedCall, check_call
from agent.tools.base import CutOff, Tool
from agent.tools.execution import ToolResult, cut_off_result, truncate_middle
from agent.turn.services import TurnServices
from agent.turn.steps import TurnContext
from agent.turn.transaction import TurnTransaction
from storage.engine.database import Database, StorageError
from storage.queries import pauses, sessions
from storage.records import CallProgress, CallState, ModelUsage, ToolCall, Turn
from storage.schema.columns import new_id

T = TypeVar("T")


@dataclass(frozen=True)
class _Judgement:
    """The state of a nested call after the gate has judged it."""

    state: CallState
    allowed: ToolCall | None
    """The call with its rule and its origin, if it may start."""
    recheck_seconds: float
    """How long to wait for a decision before the call is judged again."""


@dataclass(frozen=True, kw_only=True)
class NestedCallHost:
    """Implements `NestedAgentHost` for one `ToolStep`.

    A nested agent's call is stored, judged and audited like a call of the model. But its prompt is live: the outer call
    keeps running while it waits. So this class makes commits of its own in the middle of the step.
    """

    db: Database
    dispatcher: Dispatcher
    current_services: Callable[[], TurnServices]
    """Returns the services of the latest config, which each of those commits uses."""
    context: TurnContext
    prompt_lock: asyncio.Lock
    results: dict[ToolCall, ToolResult]
    """The step's results. For each call it always holds what to store if the step ends at this moment."""

    async def instructions(self) -> str:
        return await self._commit(_configured_instructions)

    def stream_text(self, text: str) -> None:
        self.context.draft.add(text)

    def show_progress(self, progress: Sequence[CallProgress]) -> None:
        self.context.draft.set_progress(progress)

    def record_usage(self, usage: ModelUsage) -> None:
        self.context.record.usage.records.append(usage)

    async def start_call(self, tool: Tool, arguments: str) -> ToolCall | None:
        checked = check_call(RawToolCall(new_id(), tool.name, arguments), {tool.name: tool}, ())
        async with self.prompt_lock:
            text = self.context.draft.text
            call = await self._commit(partial(self._store_call, text, checked), stored_text=text)
            if not call.open:
                return None
            self.results[call] = ToolResult(CallState.SKIPPED, "Not run: the call that asked is over.")
            try:
                started = await self._start_when_allowed(call, tool)
            except asyncio.CancelledError:
                await self._commit(partial(_skip, call))
                raise
            self.results[call] = cut_off_result(call, "the call around it ended")
            return call if started else None

    def end_call(self, call: ToolCall, text: str, *, failed: bool = False) -> None:
        state = CallState.FAILED if failed else CallState.DONE
        self.results[call] = ToolResult(state, truncate_middle(text, self.context.agent.max_result_chars))

    def _store_call(self, text: str, checked: CheckedCall, tx: TurnTransaction, _: TurnServices) -> ToolCall:
        # Also store the results of the nested calls that have ended, so that a crash leaves fewer outcomes unknown.
        for call, result in list(self.results.items()):
            has_ended = result.state in (CallState.DONE, CallState.FAILED)
            if has_ended and not result.timing and tx.calls[call.id].open:
                tx.settle(call, result)
        return tx.add_nested_call(text, checked, self.context.record.origin)

    async def _start_when_allowed(self, call: ToolCall, tool: Tool) -> bool:
        """Wait until the call is refused or allowed. Return whether it was marked as started."""
        event = BeforeTool(self.context.hook_origin, call.tool, json.loads(call.arguments))
        with self.dispatcher.listen(self.context.session.id, WakeupTopic.SESSION) as wakeup:
            while True:
                try:
                    judgement = await self._commit(partial(_judge, call, tool))
                    state = judgement.state
                    if judgement.allowed:
                        veto = await self.context.services.hooks.find_veto(event)
                        state = await self._commit(partial(_start_unless_vetoed, call, tool, veto))
                except StorageError:
                    await asyncio.sleep(1)
                    continue
                if state is not CallState.WAITING:
                    return state is CallState.STARTED
                await wakeup.wait(judgement.recheck_seconds)

    async def _commit(self, work: Callable[[TurnTransaction, TurnServices], T], stored_text: str = "") -> T:
        """Do some work in a transaction of the turn. `stored_text` is the part of the draft that the work stores."""
        context = self.context

        def run(conn: Connection) -> tuple[T, Turn]:
            session = sessions.lock(conn, context.session.id)
            services = self.current_services()
            tx = services.open_transaction(SessionWriter(conn, self.dispatcher, session, time.time()))
            if session.epoch != context.session.epoch or not tx.active or tx.turn.id != context.turn.id:
                raise CutOff("its turn has moved on")
            result = work(tx, services)
            tx.flush()
            return result, tx.turn

        with context.draft.suspended():
            result, turn = await self.db.write(run)
            context.draft.continue_after_commit(turn, stored_text)
        return result


def _configured_instructions(tx: TurnTransaction, services: TurnServices) -> str:
    return services.system_prompt.configured_instructions(tx.agent, tx.session, tx.turn.authors, tx.turn.started_at)


def _judge(call: ToolCall, tool: Tool, tx: TurnTransaction, services: TurnServices) -> _Judgement:
    allowed = None
    if tx.calls[call.id].state is CallState.WAITING and not tx.turn.stopped_by and not pauses.paused_by(tx.conn):
        allowed = services.gate.judge_nested_call(tx, call, tool)
    due_in = [(prompt.remind_at or prompt.deadline) - tx.writer.now for prompt in tx.open_prompts]
    return _Judgement(tx.calls[call.id].state, allowed, max(min([SWEEP_SECONDS, *due_in]), 0.05))


def _start_unless_vetoed(
    call: ToolCall, tool: Tool, veto: HookVeto | None, tx: TurnTransaction, services: TurnServices
) -> CallState:
    """Mark the call as started, and return its state. It is judged once more first, because the hooks took time."""
    allowed = _judge(call, tool, tx, services).allowed
    if allowed and veto:
        tx.settle_vetoed(call, veto)
    elif allowed:
        tx.mark_started(replace(tx.calls[call.id], rule=allowed.rule, origin=allowed.origin), read_only=False)
    return tx.calls[call.id].state


def _skip(call: ToolCall, tx: TurnTransaction, _: TurnServices) -> None:
    if tx.calls[call.id].open:
        tx.skip(call, "the agent no longer asks for it")
