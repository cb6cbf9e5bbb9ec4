"""Handles the tool calls of a nested agent, such as a runner, which works inside one of the turn's own calls."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from agent.dispatch.contract import SWEEP_SECONDS, Dispatcher, Topic
from agent.hooks.contract import BeforeTool
from agent.hooks.running import HookVeto
from agent.journal import Journal
from agent.models.contract import RawCall
from agent.outlet import Outlet
from agent.steps import TurnContext
from agent.tools.arguments import CheckedCall, check
from agent.tools.contract import CutOff, Tool
from agent.tools.running import Result, cap, cut_off
from agent.turn import Setup
from storage import pauses, sessions
from storage.columns import new_id
from storage.database import Database, StorageError
from storage.records import Call, CallState, Progress, Turn, Usage

T = TypeVar("T")


@dataclass(frozen=True)
class _Judgement:
    """The state of a nested call after the gate has judged it."""

    state: CallState
    allowed: Call | None
    """The call with its rule and its origin, if it may start."""
    recheck_seconds: float
    """How long to wait for a decision before the call is judged again."""


@dataclass(frozen=True, kw_only=True)
class Inner:
    """Implements `NestedAgentHost` for one `ToolStep`.

    A nested agent's call is stored, judged and audited like a call of the model. But its prompt is live: the outer call
    keeps running while it waits. So this class makes commits of its own in the middle of the step.
    """

    db: Database
    dispatcher: Dispatcher
    current_services: Callable[[], Setup]
    """Returns the services of the latest config, which each of those commits uses."""
    context: TurnContext
    prompt_lock: asyncio.Lock
    results: dict[Call, Result]
    """The step's results. For each call it always holds what to store if the step ends at this moment."""

    async def instructions(self) -> str:
        return await self._commit(_configured_instructions)

    def say(self, text: str) -> None:
        self.context.draft.add(text)

    def show(self, progress: Sequence[Progress]) -> None:
        self.context.draft.set_progress(progress)

    def spend(self, usage: Usage) -> None:
        self.context.record.usage.used.append(usage)

    async def start(self, tool: Tool, arguments: str) -> Call | None:
        checked = check(RawCall(new_id(), tool.name, arguments), {tool.name: tool}, ())
        async with self.prompt_lock:
            text = self.context.draft.text
            call = await self._commit(partial(self._store_call, text, checked), stored_text=text)
            if not call.open:
                return None
            self.results[call] = Result(CallState.SKIPPED, "Not run: the call that asked is over.")
            try:
                started = await self._start_when_allowed(call, tool)
            except asyncio.CancelledError:
                await self._commit(partial(_skip, call))
                raise
            self.results[call] = cut_off(call, "the call around it ended")
            return call if started else None

    def end(self, call: Call, text: str, *, failed: bool = False) -> None:
        state = CallState.FAILED if failed else CallState.DONE
        self.results[call] = Result(state, cap(text, self.context.agent.max_result_chars))

    def _store_call(self, text: str, checked: CheckedCall, tx: Journal, _: Setup) -> Call:
        # Also store the results of the nested calls that have ended, so that a crash leaves fewer outcomes unknown.
        for call, result in list(self.results.items()):
            has_ended = result.state in (CallState.DONE, CallState.FAILED)
            if has_ended and not result.timing and tx.calls[call.id].open:
                tx.settle(call, result)
        return tx.add_nested_call(text, checked, self.context.record.origin)

    async def _start_when_allowed(self, call: Call, tool: Tool) -> bool:
        """Wait until the call is refused or allowed. Return whether it was marked as started."""
        event = BeforeTool(self.context.hook_origin, call.tool, json.loads(call.arguments))
        with self.dispatcher.listen(self.context.session.id, Topic.SESSION) as bell:
            while True:
                try:
                    judgement = await self._commit(partial(_judge, call, tool))
                    state = judgement.state
                    if judgement.allowed:
                        veto = await self.context.services.roster.hooks.veto(event)
                        state = await self._commit(partial(_start_unless_vetoed, call, tool, veto))
                except StorageError:
                    await asyncio.sleep(1)
                    continue
                if state is not CallState.WAITING:
                    return state is CallState.STARTED
                await bell.wait(judgement.recheck_seconds)

    async def _commit(self, work: Callable[[Journal, Setup], T], stored_text: str = "") -> T:
        """Do some work in a transaction of the turn. `stored_text` is the part of the draft that the work stores."""
        context = self.context

        def run(conn: Connection) -> tuple[T, Turn]:
            session = sessions.lock(conn, context.session.id)
            services = self.current_services()
            tx = services.open_transaction(Outlet(conn, self.dispatcher, session, time.time()))
            if session.epoch != context.session.epoch or not tx.active or tx.turn.id != context.turn.id:
                raise CutOff("its turn has moved on")
            result = work(tx, services)
            tx.flush()
            return result, tx.turn

        with context.draft.suspended():
            result, turn = await self.db.write(run)
            context.draft.continue_after_commit(turn, stored_text)
        return result


def _configured_instructions(tx: Journal, services: Setup) -> str:
    return services.roster.written(tx.agent, tx.session, tx.turn.authors, tx.turn.started_at)


def _judge(call: Call, tool: Tool, tx: Journal, services: Setup) -> _Judgement:
    allowed = None
    if tx.calls[call.id].state is CallState.WAITING and not tx.turn.stopped_by and not pauses.paused_by(tx.conn):
        allowed = services.gate.judge_nested_call(tx, call, tool)
    due_in = [(prompt.remind_at or prompt.deadline) - tx.outlet.now for prompt in tx.open_prompts]
    return _Judgement(tx.calls[call.id].state, allowed, max(min([SWEEP_SECONDS, *due_in]), 0.05))


def _start_unless_vetoed(call: Call, tool: Tool, veto: HookVeto | None, tx: Journal, services: Setup) -> CallState:
    """Mark the call as started, and return its state. It is judged once more first, because the hooks took time."""
    allowed = _judge(call, tool, tx, services).allowed
    if allowed and veto:
        tx.settle_vetoed(call, veto)
    elif allowed:
        tx.mark_started(replace(tx.calls[call.id], rule=allowed.rule, origin=allowed.origin), read_only=False)
    return tx.calls[call.id].state


def _skip(call: Call, tx: Journal, _: Setup) -> None:
    if tx.calls[call.id].open:
        tx.skip(call, "the agent no longer asks for it")
