"""Lets a running tool ask the requester a question, or send them a private message."""

import asyncio
import time
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, WakeupTopic
from agent.permissions.approvals import prompt_texts, user_prompts
from agent.permissions.approvals.user_prompts import PromptSpec
from agent.sessions.writer import SessionWriter
from agent.tools.base import Question, ToolError
from agent.turn.steps import TurnContext
from storage.engine.database import Database
from storage.queries import prompts, sessions
from storage.records import ApprovalRequirement, PostContent, PostKind, PromptKind, PromptState, ToolCall, UserPrompt


@dataclass(frozen=True, kw_only=True)
class InCallPrompter:
    """Implements `TurnParticipants` for one running call.

    Its prompts are "live": the call's task waits for the answer, and the turn is not parked. So a live prompt does not
    outlast its call, and does not survive a restart.
    """

    db: Database
    dispatcher: Dispatcher
    context: TurnContext
    call: ToolCall
    prompt_lock: asyncio.Lock
    """Shared by the calls of a step, because a reply could not say which of two open questions it answers."""

    async def ask(self, question: Question) -> str | None:
        async with self.prompt_lock:
            with self.dispatcher.listen(self.context.session.id, WakeupTopic.SESSION) as wakeup:
                prompt = await self.db.write(self._open_prompt, question)
                try:
                    while prompt and prompt.state is PromptState.OPEN:
                        due_in = (prompt.remind_at or prompt.deadline) - time.time()
                        await wakeup.wait(min(SWEEP_SECONDS, due_in))
                        prompt = await self.db.write(self._check_prompt, prompt.id)
                finally:
                    if prompt and prompt.state is PromptState.OPEN:
                        await self.db.write(self._withdraw_prompt, prompt)
        return prompt.answer if prompt and prompt.state is PromptState.ANSWERED else None

    async def whisper(self, text: str) -> None:
        await self.db.write(self._send_privately, text)

    def _send_privately(self, conn: Connection, text: str) -> None:
        writer = self._lock_session(conn)
        if writer.session.direct_with or writer.session.private_to:
            writer.post(PostKind.NOTICE, PostContent(text))
        elif self.context.services.notifier.supports_mentions(writer.session):
            writer.send_direct(
                writer.session.account, self.context.turn.requester.id, PostKind.NOTICE, PostContent(text)
            )
        else:
            raise ToolError("This needs a private message, and there is no way to send one from here. Ask in a DM.")

    def _open_prompt(self, conn: Connection, question: Question) -> UserPrompt | None:
        """Return None if there is nobody to ask, or if another process has taken over the session."""
        writer = self._lock_session(conn)
        context = self.context
        turn = context.turn
        if writer.session.epoch != context.session.epoch or turn.requester.automatic or not writer.session.place:
            return None
        shows_draft = not turn.quiet and writer.session.deletions == context.session.deletions
        if shows_draft and not any(prompt.live for prompt in prompts.of_call(conn, self.call.id)):
            # Close the draft first, so that it stands above the question.
            writer.write_reply(context.draft.marker, context.draft.close(), turn)
        spec = PromptSpec(
            kind=PromptKind.QUESTION,
            text=prompt_texts.question_text(question),
            terms=(ApprovalRequirement(self.call.tool, label=self.call.rule),),
            timeout=context.agent.settings.question_timeout,
            options=question.options,
            live=True,
        )
        return user_prompts.open_prompt(writer, context.services.notifier, turn, self.call, spec)

    def _check_prompt(self, conn: Connection, prompt_id: str) -> UserPrompt | None:
        """Expire the prompt or send its reminder if either is due, and return its current state."""
        writer = self._lock_session(conn)
        prompt = prompts.get(conn, prompt_id)
        if prompt:
            prompt = user_prompts.expire_if_due(writer, prompt)
            if prompt.state is PromptState.OPEN:
                user_prompts.remind_if_due(writer, self.context.services.notifier, prompt)
        return prompts.get(conn, prompt_id)

    def _withdraw_prompt(self, conn: Connection, prompt: UserPrompt) -> None:
        user_prompts.withdraw_prompt(self._lock_session(conn), prompt, user_prompts.CALL_OVER)

    def _lock_session(self, conn: Connection) -> SessionWriter:
        return SessionWriter(conn, self.dispatcher, sessions.lock(conn, self.context.session.id), time.time())
