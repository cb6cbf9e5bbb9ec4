"""Lets a running tool ask the requester a question, or send them a private message."""

import asyncio
import time
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.dispatch.contract import SWEEP_SECONDS, Dispatcher, Topic
from agent.outlet import Outlet
from agent.permissions import asking, phrasing
from agent.permissions.asking import Asking
from agent.steps import TurnContext
from agent.tools.contract import Question, ToolError
from storage import prompts, sessions
from storage.database import Database
from storage.records import Call, Content, PostKind, Prompt, PromptKind, PromptState, Terms


@dataclass(frozen=True, kw_only=True)
class InCallPrompter:
    """Implements `TurnParticipants` for one running call.

    Its prompts are "live": the call's task waits for the answer, and the turn is not parked. So a live prompt does not
    outlast its call, and does not survive a restart.
    """

    db: Database
    dispatcher: Dispatcher
    context: TurnContext
    call: Call
    prompt_lock: asyncio.Lock
    """Shared by the calls of a step, because a reply could not say which of two open questions it answers."""

    async def ask(self, question: Question) -> str | None:
        async with self.prompt_lock:
            with self.dispatcher.listen(self.context.session.id, Topic.SESSION) as bell:
                prompt = await self.db.write(self._open_prompt, question)
                try:
                    while prompt and prompt.state is PromptState.OPEN:
                        due_in = (prompt.remind_at or prompt.deadline) - time.time()
                        await bell.wait(min(SWEEP_SECONDS, due_in))
                        prompt = await self.db.write(self._check_prompt, prompt.id)
                finally:
                    if prompt and prompt.state is PromptState.OPEN:
                        await self.db.write(self._withdraw_prompt, prompt)
        return prompt.answer if prompt and prompt.state is PromptState.ANSWERED else None

    async def whisper(self, text: str) -> None:
        await self.db.write(self._send_privately, text)

    def _send_privately(self, conn: Connection, text: str) -> None:
        outlet = self._lock_session(conn)
        if outlet.session.direct_with or outlet.session.private_to:
            outlet.post(PostKind.NOTICE, Content(text))
        elif self.context.services.gate.pager.mentions_in(outlet.session):
            outlet.direct(outlet.session.account, self.context.turn.requester.id, PostKind.NOTICE, Content(text))
        else:
            raise ToolError("This needs a private message, and there is no way to send one from here. Ask in a DM.")

    def _open_prompt(self, conn: Connection, question: Question) -> Prompt | None:
        """Return None if there is nobody to ask, or if another process has taken over the session."""
        outlet = self._lock_session(conn)
        context = self.context
        turn = context.turn
        if outlet.session.epoch != context.session.epoch or turn.requester.automatic or not outlet.session.place:
            return None
        shows_draft = not turn.quiet and outlet.session.deletions == context.session.deletions
        if shows_draft and not any(prompt.live for prompt in prompts.of_call(conn, self.call.id)):
            # Close the draft first, so that it stands above the question.
            outlet.reply(context.draft.marker, context.draft.close(), turn)
        spec = Asking(
            kind=PromptKind.QUESTION,
            text=phrasing.question(question),
            terms=(Terms(self.call.tool, label=self.call.rule),),
            timeout=context.agent.settings.question_timeout,
            options=question.options,
            live=True,
        )
        return asking.ask(outlet, context.services.gate.pager, turn, self.call, spec)

    def _check_prompt(self, conn: Connection, prompt_id: str) -> Prompt | None:
        """Expire the prompt or send its reminder if either is due, and return its current state."""
        outlet = self._lock_session(conn)
        prompt = prompts.get(conn, prompt_id)
        if prompt:
            prompt = asking.expire_if_due(outlet, prompt)
            if prompt.state is PromptState.OPEN:
                asking.remind_if_due(outlet, self.context.services.gate.pager, prompt)
        return prompts.get(conn, prompt_id)

    def _withdraw_prompt(self, conn: Connection, prompt: Prompt) -> None:
        asking.withdraw(self._lock_session(conn), prompt, asking.CALL_OVER)

    def _lock_session(self, conn: Connection) -> Outlet:
        return Outlet(conn, self.dispatcher, sessions.lock(conn, self.context.session.id), time.time())
