"""Prompts from inside a running call. They hold the call's task, and so do not outlive it."""

import asyncio
import time
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.dispatch.contract import SWEEP_SECONDS, Dispatcher, Topic
from agent.outlet import Outlet
from agent.permissions import asking, phrasing
from agent.permissions.asking import Asking
from agent.steps import RunCalls
from agent.tools.contract import Question, ToolError
from storage import prompts, sessions
from storage.database import Database
from storage.records import Call, Content, PostKind, Prompt, PromptKind, PromptState, Terms


@dataclass(frozen=True)
class Live:
    db: Database
    dispatcher: Dispatcher
    step: RunCalls
    call: Call
    floor: asyncio.Lock
    """Shared by the calls of a step, since a reply could not say which of two questions it answers."""

    async def ask(self, question: Question) -> str | None:
        async with self.floor:
            with self.dispatcher.listen(self.step.session.id, Topic.SESSION) as bell:
                prompt = await self.db.write(self._put, question)
                try:
                    while prompt and prompt.state is PromptState.OPEN:
                        await bell.wait(min(SWEEP_SECONDS, (prompt.remind_at or prompt.deadline) - time.time()))
                        prompt = await self.db.write(self._look, prompt.id)
                finally:
                    if prompt and prompt.state is PromptState.OPEN:
                        await self.db.write(self._withdraw, prompt)
        return prompt.answer if prompt and prompt.state is PromptState.ANSWERED else None

    async def whisper(self, text: str) -> None:
        def send(conn: Connection) -> None:
            outlet = self._outlet(conn)
            if outlet.session.direct_with or outlet.session.private_to:
                outlet.post(PostKind.NOTICE, Content(text))
            elif not self.step.pager.mentions_in(outlet.session):
                raise ToolError("This needs a private message, and there is no way to send one from here. Ask in a DM.")
            else:
                outlet.direct(outlet.session.account, self.step.turn.requester.id, PostKind.NOTICE, Content(text))

        await self.db.write(send)

    def _put(self, conn: Connection, question: Question) -> Prompt | None:
        outlet, step = self._outlet(conn), self.step
        if outlet.session.epoch != step.session.epoch or step.turn.requester.automatic or not outlet.session.place:
            return None
        shows_draft = not step.turn.quiet and outlet.session.deletions == step.session.deletions
        if shows_draft and not any(each.live for each in prompts.of_call(conn, self.call.id)):
            outlet.reply(step.draft.marker, step.draft.close(), step.turn)  # So that it stands above.
        terms, timeout = (Terms(self.call.tool, label=self.call.rule),), step.settings.question_timeout
        put = Asking(
            PromptKind.QUESTION, phrasing.question(question), terms, timeout, options=question.options, live=True
        )
        return asking.ask(outlet, step.pager, step.turn, self.call, put)

    def _look(self, conn: Connection, prompt_id: str) -> Prompt | None:
        outlet = self._outlet(conn)
        prompt = prompts.get(conn, prompt_id)
        if prompt and (prompt := asking.expire_if_due(outlet, prompt)).state is PromptState.OPEN:
            asking.remind_if_due(outlet, self.step.pager, prompt)
        return prompts.get(conn, prompt_id)

    def _withdraw(self, conn: Connection, prompt: Prompt) -> None:
        asking.withdraw(self._outlet(conn), prompt, asking.CALL_OVER)

    def _outlet(self, conn: Connection) -> Outlet:
        return Outlet(conn, self.dispatcher, sessions.lock(conn, self.step.session.id), time.time())
