"""`!now`, `!queue`, `!btw` and `!plan`, which say how a request is to be handled."""

from dataclasses import dataclass

from agent.permissions.approvals import user_prompts
from agent.sessions.writer import SessionWriter
from bot.inbound.actions.requests import ChatRequestService
from bot.runtime.message_context import MessageContext
from storage.queries import prompts, sessions, turns
from storage.records import InputMode, PromptKind, Session


@dataclass(frozen=True)
class SteeringCommands:
    """The `!now`, `!queue`, `!btw` and `!plan` commands."""

    requests: ChatRequestService

    def now(self, ctx: MessageContext, text: str) -> None:
        """Submit a request that interrupts the running turn."""
        if text:
            self.requests.submit(ctx, text, InputMode.NOW)
        else:
            ctx.reply("Say what I should do instead: `!now TEXT`.")

    def queue(self, ctx: MessageContext, text: str) -> None:
        """Submit a request that waits for the running turn to end."""
        if text:
            self.requests.submit(ctx, text, InputMode.QUEUE)
        else:
            ctx.reply("Say what I should do next: `!queue TEXT`.")

    def btw(self, ctx: MessageContext, text: str) -> None:
        """Submit a side question, which leaves the running turn and the session's history alone."""
        if text:
            self.requests.submit_side_question(ctx, text)
        else:
            ctx.reply("Say what you would like to know: `!btw QUESTION`.")

    def plan(self, ctx: MessageContext, text: str) -> None:
        """Submit a request in plan mode, or switch plan mode on or off."""
        if text.lower() not in ("", "on", "off"):
            self.requests.submit(ctx, text, InputMode.PLAIN, plans=True)
            return
        if ctx.is_slash and not ctx.binding:
            ctx.reply("Say what I should plan: `!plan TEXT`.")
            return
        binding = ctx.binding or ctx.sessions.start_new()
        session = sessions.lock(ctx.conn, binding.session_id)
        if text.lower() != "off":
            _set_plan_mode(ctx, session, planning=True)
            ctx.reply("Plan mode is on. I only read until my plan is approved, or until `!plan off`.")
        elif _may_end_plan_mode(ctx, session):
            _set_plan_mode(ctx, session, planning=False)
            ctx.reply("Plan mode is off. The usual rules apply.")
        else:
            refusal = "While I am at work, only whoever asked me, or an admin, can end plan mode."
            ctx.reply(refusal, visibility="prefer_private")


def _may_end_plan_mode(ctx: MessageContext, session: Session) -> bool:
    """During a turn, only the people who could approve its plan may end plan mode."""
    turn = turns.active(ctx.conn, session.id)
    return not turn or ctx.may_act_for(turn.requester)


def _set_plan_mode(ctx: MessageContext, session: Session, *, planning: bool) -> None:
    writer = SessionWriter(ctx.conn, ctx.dispatcher, session, ctx.now)
    sessions.change(ctx.conn, session.id, planning=planning)
    writer.audit("plan mode on" if planning else "plan mode off", ctx.person, None, "plan mode", "")
    if not planning:
        for prompt in prompts.open_in(ctx.conn, session.id):
            if prompt.kind is PromptKind.PLAN:
                user_prompts.withdraw_prompt(writer, prompt, f"{ctx.person.name} ended plan mode")
    ctx.dispatcher.wake(ctx.conn, session)
