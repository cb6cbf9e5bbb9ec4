"""`!approve` and `!deny`, which decide a prompt by its id."""

from dataclasses import dataclass

from agent.permissions.approvals.decisions import DecisionChoice
from bot.inbound.actions.prompt_replies import PromptReplyService, record_copy_in_result
from bot.inbound.parsing import parse_event
from bot.runtime.command_registry import Command, CommandRegistry, EventIntent
from bot.runtime.message_context import MessageContext
from channels.base import ChannelEvent
from storage.queries import prompts
from storage.records import PromptKind

APPROVE_USAGE = "approve ID [session]"
APPROVAL_ARGUMENT = r"`?[a-z0-9]{5}\d\b.*"
"""A prompt's id, and whatever follows it."""


@dataclass(frozen=True)
class ApprovalCommands:
    """The `!approve` and `!deny` commands."""

    prompt_replies: PromptReplyService

    def approve(self, ctx: MessageContext, argument: str) -> None:
        prompt_id, scope = _split_id(argument)
        if scope.lower() in ("", "session"):
            self._decide(ctx, prompt_id, DecisionChoice.SESSION if scope else DecisionChoice.APPROVE, "")
        else:
            # "!approve ID but not on prod" must not pass for a plain approval.
            _reply(ctx, "Nothing was approved. Write `!approve ID`, or `!approve ID session`.")

    def deny(self, ctx: MessageContext, argument: str) -> None:
        prompt_id, reason = _split_id(argument)
        self._decide(ctx, prompt_id, DecisionChoice.DENY, reason)

    def _decide(self, ctx: MessageContext, prompt_id: str, choice: DecisionChoice, reason: str) -> None:
        if not prompt_id:
            _ask_for_id(ctx, "deny" if choice is DecisionChoice.DENY else "approve")
            return
        if refusal := self.prompt_replies.decide(ctx, prompt_id, choice, reason):
            if refusal.private:
                ctx.reply(refusal.text, visibility="private")
            else:
                _reply(ctx, refusal.text)
            return
        # A denial's reason becomes the tool call's result.
        if reason and not ctx.is_slash:
            prompt = prompts.get(ctx.conn, prompt_id)
            assert prompt
            record_copy_in_result(ctx, prompt)
        if ctx.is_top_level:
            ctx.reply("Your decision is counted.")


def is_approval(event: ChannelEvent) -> bool:
    """Whether an event approves a prompt or answers it by a click. For code that runs while the bot does not."""
    syntax_only = Command(
        usage=APPROVE_USAGE,
        summary="",
        position=0,
        run=lambda ctx, argument: None,
        intent=EventIntent.APPROVE,
        argument_pattern=APPROVAL_ARGUMENT,
    )
    registry = CommandRegistry()
    registry.add_command(syntax_only)
    return parse_event(0, event, registry).intent is EventIntent.APPROVE


def _ask_for_id(ctx: MessageContext, verb: str) -> None:
    waiting = [prompt for prompt in ctx.open_prompts() if prompt.kind is not PromptKind.QUESTION]
    if not waiting:
        _reply(ctx, "No prompt is open here.")
        return
    lead = "Say which:" if len(waiting) > 1 else "Nothing is decided without its id. Send"
    options = ", ".join(f"`!{verb} {prompt.id}` for `{prompt.tool}`" for prompt in waiting)
    _reply(ctx, f"{lead} {options}.")


def _reply(ctx: MessageContext, text: str) -> None:
    """Anyone may try these commands, but someone without access cannot make the bot post in a thread."""
    ctx.reply(text, visibility="thread" if ctx.is_admitted else "private")


def _split_id(argument: str) -> tuple[str, str]:
    """Split an argument into the prompt's id and the rest. Either may be empty."""
    prompt_id, rest, *_ = [*argument.split(maxsplit=1), "", ""]
    return prompt_id.strip("`.,:!").lower(), rest
