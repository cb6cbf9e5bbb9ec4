"""Calls from inside a running call. Each is stored, judged and audited as the model's are, but its prompt is live."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from agent.dispatch.contract import SWEEP_SECONDS, Dispatcher, Topic
from agent.hooks.contract import BeforeTool
from agent.hooks.running import origin_of
from agent.journal import Journal
from agent.models.contract import RawCall
from agent.outlet import Outlet
from agent.permissions.gate import Gate
from agent.steps import RunCalls
from agent.tools.arguments import check
from agent.tools.contract import CutOff, Tool
from agent.tools.running import Result, cap, cut_off, vetoed
from storage import pauses, sessions
from storage.columns import new_id
from storage.database import Database, StorageError
from storage.records import Call, CallState, Progress, Turn, Usage

T = TypeVar("T")


@dataclass(frozen=True)
class Inner:
    db: Database
    dispatcher: Dispatcher
    step: RunCalls
    floor: asyncio.Lock
    results: dict[Call, Result]
    """The step's. Each call has in it what to store if the step ends now."""

    async def instructions(self) -> str:
        return await self._commit(lambda journal, _: journal.instructions)

    def say(self, text: str) -> None:
        self.step.draft.add(text)

    def show(self, progress: Sequence[Progress]) -> None:
        self.step.draft.show(progress)

    def spend(self, usage: Usage) -> None:
        self.step.notes.tab.used.append(usage)

    async def start(self, tool: Tool, arguments: str) -> Call | None:
        asked = check(RawCall(new_id(), tool.name, arguments), {tool.name: tool}, ())
        async with self.floor:
            said = self.step.draft.text
            call = await self._commit(lambda journal, _: self._catch_up(journal).add_inner(said, asked), said)
            if not call.open:
                return None
            self.results[call] = Result(CallState.SKIPPED, "Not run: the call that asked is over.")
            try:
                started = await self._cleared(call, tool)
            except asyncio.CancelledError:
                await self._commit(lambda journal, _: _skip(journal, call))
                raise
            self.results[call] = cut_off(call, "the call around it ended")
            return call if started else None

    def end(self, call: Call, text: str, *, failed: bool = False) -> None:
        self.results[call] = Result(CallState.FAILED if failed else CallState.DONE, cap(text, self.step.max_chars))

    async def _cleared(self, call: Call, tool: Tool) -> bool:
        event = BeforeTool(origin_of(self.step.session, self.step.turn), call.tool, json.loads(call.arguments))
        with self.dispatcher.listen(self.step.session.id, Topic.SESSION) as bell:
            while True:
                with suppress(StorageError):
                    state, allowed, wait = await self._commit(partial(_judge, call, tool))
                    if allowed:
                        veto = await self.step.hooks.veto(event)
                        state = await self._commit(partial(_start, call, tool, veto))
                    if state is not CallState.WAITING:
                        return state is CallState.STARTED
                    await bell.wait(wait)
                    continue
                await asyncio.sleep(1)

    def _catch_up(self, journal: Journal) -> Journal:
        """Store the ends that have been heard of, so that a crash leaves fewer calls in doubt."""
        for call, result in list(self.results.items()):
            if result.state in (CallState.DONE, CallState.FAILED) and not result.ran and journal.calls[call.id].open:
                journal.settle(call, result)
        return journal

    async def _commit(self, work: Callable[[Journal, Gate], T], stores: str = "") -> T:
        def run(conn: Connection) -> tuple[T, Turn]:
            session = sessions.lock(conn, self.step.session.id)
            journal, gate = self.step.reopen(Outlet(conn, self.dispatcher, session, time.time()))
            if session.epoch != self.step.session.epoch or not journal.active or journal.turn.id != self.step.turn.id:
                raise CutOff("its turn has moved on")
            result = work(journal, gate)
            journal.flush()
            return result, journal.turn

        with self.step.draft.held():
            result, turn = await self.db.write(run)
            self.step.draft.follow(turn, stores)
        return result


def _judge(call: Call, tool: Tool, journal: Journal, gate: Gate) -> tuple[CallState, Call | None, float]:
    """With how long to wait for people."""
    may_start = journal.calls[call.id].state is CallState.WAITING and not journal.turn.stopped_by
    allowed = gate.judge_inner(journal, call, tool) if may_start and not pauses.paused_by(journal.conn) else None
    due = [(each.remind_at or each.deadline) - journal.outlet.now for each in journal.open_prompts]
    return journal.calls[call.id].state, allowed, max(min([SWEEP_SECONDS, *due]), 0.05)


def _start(call: Call, tool: Tool, veto: tuple[str, str] | None, journal: Journal, gate: Gate) -> CallState:
    """Judged again, since the hooks took time."""
    _, allowed, _ = _judge(call, tool, journal, gate)
    if allowed and veto:
        journal.settle(call, vetoed(*veto), rule=f"hook {veto[0]}")
    elif allowed:
        journal.start(replace(journal.calls[call.id], rule=allowed.rule, origin=allowed.origin), read_only=False)
    return journal.calls[call.id].state


def _skip(journal: Journal, call: Call) -> None:
    if journal.calls[call.id].open:
        journal.skip(call, "the agent no longer asks for it")
