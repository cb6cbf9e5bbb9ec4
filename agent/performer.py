"""Performs one step of a turn: shows its drafts as it goes, and cancels it for `!stop` or `!now`."""

import asyncio
import json
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from agent.dispatch.contract import Bell, Dispatcher
from agent.draft import Draft
from agent.hooks.contract import AfterTool, BeforeTool
from agent.hooks.running import origin_of
from agent.inner import Inner
from agent.live import Live
from agent.outlet import Outlet
from agent.permissions.resources import Guard
from agent.steps import (
    Answered,
    AwaitTools,
    CheckPlace,
    Interrupted,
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
from agent.thinker import Thinker
from agent.tools.contract import Caller, Tool
from agent.tools.provenance import Provenance
from agent.tools.running import Result, cut_off, run_call
from storage import calls, inputs, prompts, sessions, turns
from storage.blobs import Blobs
from storage.database import Database, StorageError
from storage.records import Call, CallState, Content, Mode, Session

T = TypeVar("T")
FRESH_SECONDS = 2.0


@dataclass(frozen=True)
class Performer:
    db: Database
    dispatcher: Dispatcher
    blobs: Blobs

    async def perform(self, session: Session, step: Step, bell: Bell) -> Outcome:
        match step:
            case Think():
                outcome = await self._watch(session, self._think(session, step), step.draft, bell)
                return outcome or Interrupted(step.draft.text)
            case Vet():
                return await self._watch(session, self._vet(step), step.draft, bell) or Waited()
            case RunCalls(batch):
                results = {call: cut_off(call, "a person interrupted it") for call in (each.call for each in batch)}
                await self._watch(session, self._run(step, results), step.draft, bell)
                return Ran(results, step.draft.text)
            case AwaitTools(toolbox):
                await self._watch(session, toolbox.settled(), step.draft, bell)
                return Waited()
            case CheckPlace(look_up):
                found = await self._watch(session, look_up(session), step.draft, bell)
                return PlaceChecked(found) if found else Waited()

    async def _think(self, session: Session, step: Think) -> Outcome:
        if not step.request.tab.background:
            step.draft.tell_when_slow()
        outcome = await Thinker(self.db, self.blobs).think(session, step)
        called = (step.tools.get(call.tool) for call in outcome.calls) if isinstance(outcome, Answered) else ()
        for prepare in {tool.prepare for tool in called if tool and tool.prepare}:
            await prepare(session)
        return outcome

    async def _vet(self, step: Vet) -> Vetted:
        events = {call.id: BeforeTool(step.origin, call.tool, json.loads(call.arguments)) for call in step.calls}
        return Vetted({key: await step.hooks.veto(event) for key, event in events.items()})

    async def _run(self, step: RunCalls, results: dict[Call, Result]) -> None:
        floor = asyncio.Lock()
        digest, complete = (step.tasks.digest, step.tasks.complete) if step.tasks else (None, None)

        async def run(call: Call, tool: Tool, guard: Guard) -> None:
            async def revise(state: CallState, text: str) -> str:
                origin = origin_of(step.session, step.turn)
                event = AfterTool(origin, call.tool, json.loads(call.arguments), state, text)
                return await step.hooks.revised(event)

            if not tool.read_only and not await self._still_ours(step):
                return
            people = Live(self.db, self.dispatcher, step, call, floor)
            stage = Inner(self.db, self.dispatcher, step, floor, results)
            provenance = Provenance(lambda conn, origin: step.visibility.may_see(conn, step.turn.authors, origin))
            caller = Caller(
                step.session,
                step.turn.authors,
                step.max_chars,
                people,
                digest,
                complete,
                stage,
                guard=guard,
                provenance=provenance,
            )
            results[call] = await run_call(call, tool, caller, step.settings.tool_timeout, step.redact, revise)

        async with asyncio.TaskGroup() as group:
            for each in step.batch:
                group.create_task(run(each.call, each.tool, each.guard))

    async def _still_ours(self, step: RunCalls) -> bool:
        """The epoch guards the rows but not the world. A process that stood still must not make a write late."""
        checked_at = step.cleared_at
        while time.monotonic() > checked_at + FRESH_SECONDS:
            asked_at = time.monotonic()
            try:
                if (await self.db.read(sessions.get, step.session.id)).epoch != step.session.epoch:
                    return False
                checked_at = asked_at
            except StorageError:
                await asyncio.sleep(0.5)
        return True

    async def _watch(self, session: Session, work: Awaitable[T], draft: Draft, bell: Bell) -> T | None:
        """The work's result, or None if it was interrupted."""
        task = asyncio.ensure_future(work)
        task.add_done_callback(bell.ring)
        try:
            while True:
                rang = await bell.wait(draft.seconds_to_wait())
                try:
                    if task.done() or (rang and await self.db.read(_interrupted, session)):
                        break
                    if not rang and (content := draft.take()):
                        draft.fell_behind(await self.db.write(self._show, session, draft, content))
                except StorageError:
                    # Not worth losing the step for. The rows get another look in a moment.
                    await asyncio.wait([task], timeout=0.5)
                    bell.ring()
        finally:
            if not task.done():
                task.remove_done_callback(bell.ring)
                task.cancel()
                await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    def _show(self, conn: Connection, session: Session, draft: Draft, content: Content) -> int:
        now = sessions.lock(conn, session.id)
        if (now.epoch, now.deletions) != (session.epoch, session.deletions) or not draft.is_latest(content):
            return 0
        # As it is now, because the session's thread may have been opened since the step began.
        return Outlet(conn, self.dispatcher, now, time.time()).reply(draft.marker, content, draft.turn, draft=True)


def _interrupted(conn: Connection, session: Session) -> bool:
    turn = turns.active(conn, session.id)
    if (turn and turn.stopped_by) or sessions.get(conn, session.id).epoch != session.epoch:
        return True
    urgent = [each.author.id for each in inputs.unread(conn, session.id) if each.mode is Mode.NOW]
    if not (turn and urgent) or turn.requester.id in urgent:
        return bool(urgent)
    # A call that has asked something yields only to its requester, or the answer would be cut off as it is acted on.
    running = (call for call in calls.of_turn(conn, turn.id) if call.open)
    return not any(prompt.live for call in running for prompt in prompts.of_call(conn, call.id))
