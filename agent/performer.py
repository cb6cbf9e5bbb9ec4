"""Performs one step of a turn: shows its drafts as it goes, and cancels it for `!stop` or `!now`."""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from agent import wording
from agent.context.history import latest_pictures
from agent.dispatch.contract import Bell, Dispatcher
from agent.draft import Draft
from agent.models.contract import Answer, ModelError
from agent.outlet import Outlet
from agent.profile import Agent
from agent.steps import Answered, AwaitTools, Failed, Interrupted, Outcome, Ran, Run, Step, Think, Waited
from agent.tools.arguments import check
from agent.tools.contract import Caller, Tool
from agent.tools.running import Result, cut_off, run_call
from storage import inputs, sessions, turns
from storage.blobs import Blobs
from storage.database import Database, StorageError
from storage.records import Call, Content, Mode, Session

T = TypeVar("T")


@dataclass(frozen=True)
class Performer:
    db: Database
    dispatcher: Dispatcher
    blobs: Blobs

    async def perform(self, session: Session, agent: Agent, step: Step, bell: Bell) -> Outcome:
        match step:
            case Think():
                outcome = await self._watch(session, self._think(agent, step), step.draft, bell)
                return outcome or Interrupted(step.draft.text)
            case Run(batch):
                results = {call: cut_off(call, "a person interrupted it") for call, _ in batch}
                await self._watch(session, self._run(session, agent, step, results), step.draft, bell)
                return Ran(results)
            case AwaitTools():
                await self._watch(session, agent.toolbox.settled(), step.draft, bell)
                return Waited()

    async def _think(self, agent: Agent, step: Think) -> Answered | Failed:
        request = step.request
        if keys := latest_pictures(request.history):
            request = replace(request, pictures=await asyncio.to_thread(self._load, keys))
        try:
            answer = await agent.model.answer(request, step.draft)
        except ModelError as error:
            return Failed(str(error))
        if step.request.must_answer:
            return Answered(Answer(answer.model, answer.text.strip() or wording.OUT_OF_ROUNDS), calls=())
        offered = [tool.name for tool in request.tools]
        return Answered(answer, [check(call, step.tools, offered) for call in answer.calls])

    def _load(self, keys: Sequence[str]) -> dict[str, bytes]:
        return {key: path.read_bytes() for key in keys if (path := self.blobs.path(key)).exists()}

    async def _run(self, session: Session, agent: Agent, step: Run, results: dict[Call, Result]) -> None:
        caller = Caller(session.id, agent.settings.max_result_chars)

        async def run(call: Call, tool: Tool) -> None:
            results[call] = await run_call(call, tool, caller, agent.settings.tool_timeout)

        async with asyncio.TaskGroup() as group:
            for call, tool in step.batch:
                group.create_task(run(call, tool))

    async def _watch(self, session: Session, work: Coroutine[Any, Any, T], draft: Draft, bell: Bell) -> T | None:
        """The work's result, or None if it was interrupted."""
        task = asyncio.create_task(work)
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
        if sessions.lock(conn, session.id).epoch != session.epoch:
            return 0
        return Outlet(conn, self.dispatcher, session, time.time()).reply(
            draft.marker, content, draft.requester, draft=True
        )


def _interrupted(conn: Connection, session: Session) -> bool:
    turn = turns.active(conn, session.id)
    return bool(turn and turn.stopped_by) or any(i.mode is Mode.NOW for i in inputs.unread(conn, session.id))
