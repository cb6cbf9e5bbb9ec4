"""Applies people's replies to prompts: approvals, denials, and answers to the agent's questions."""

from dataclasses import dataclass, replace

from agent.permissions.approvals.decisions import DecisionChoice, DecisionRefusal, DecisionService, find_option
from bot.inbound.actions import edits
from bot.inbound.actions.requests import ChatRequestService, reply_if_paused
from bot.inbound.ordering import check_decision_order
from bot.runtime.command_registry import CommandRegistry
from bot.runtime.message_context import MessageContext
from channels.base import Decision, Inbound
from storage.queries import copies, prompts
from storage.records import CopiedContent, InputMode, PromptKind, UserPrompt


@dataclass(frozen=True, kw_only=True)
class PromptReplyService:
    """Passes a click, an `!approve` or `!deny` command, or a typed answer to the service that records decisions."""

    decisions: DecisionService
    requests: ChatRequestService
    commands: CommandRegistry

    def handle_click(self, ctx: MessageContext, event: Decision) -> None:
        """Apply a click on one of a prompt's buttons, or a reaction to the prompt."""
        refusal = self.decide(ctx, event.prompt_id, DecisionChoice(event.choice), event.text)
        # Where a private reply takes a DM, a late reaction is not worth one: the prompt shows who decided.
        if refusal and (refusal.private or ctx.channel.allowance.has_private_replies):
            ctx.reply(refusal.text, visibility="private")

    def decide(
        self, ctx: MessageContext, prompt_id: str, choice: DecisionChoice, text: str = ""
    ) -> DecisionRefusal | None:
        """Record the sender's decision, which wakes the waiting turn. Return the refusal if it changed nothing."""
        prompt = prompts.get(ctx.conn, prompt_id)
        if prompt:
            check_decision_order(ctx, prompt, choice, self.commands)
        refusal = self.decisions.decide(ctx.conn, prompt_id, ctx.person, choice, text, ctx.now)
        if prompt and not refusal and choice is not DecisionChoice.DENY:
            reply_if_paused(ctx, "I will ask again" if prompt.kind is PromptKind.APPROVAL else "I will take this up")
        return refusal

    def answer_question(self, ctx: MessageContext, event: Inbound, question: UserPrompt) -> bool:
        """Take a message as the answer to a question. Return False if the answer is not accepted.

        The text is stored with the question if it names one of the options, or if a running tool has asked (the
        question is `live`). Any other answer closes the question and enters the session as an ordinary message.
        """
        if question.live and not event.text:
            return False
        names_option = bool(find_option(question, event.text)) and not event.files
        stored_answer = event.text if question.live or names_option else ""
        refusal = self.decide(ctx, question.id, DecisionChoice.ANSWER, stored_answer)
        if refusal:
            return False

        if stored_answer:
            edits.record_effect(ctx, edits.ANSWER_EFFECT)
            if question.live:  # The words go to a tool, whose result may repeat them.
                record_copy_in_result(ctx, question)
        else:
            message = replace(ctx.message, text=event.text, mode=InputMode.PLAIN)
            self.requests.add_to_session(ctx, question.session_id, message)
        ctx.accepted = True
        return True


def explain_approval(ctx: MessageContext, prompt: UserPrompt) -> None:
    """Tell someone who has replied "yes" how to approve the prompt."""
    action = "go ahead" if prompt.kind is PromptKind.PLAN else f"run `{prompt.tool}`"
    ctx.reply(f"A plain yes approves nothing. To {action}, send `!approve {prompt.id}`.")


def record_copy_in_result(ctx: MessageContext, prompt: UserPrompt) -> None:
    """Record that the result of the prompt's tool call may repeat this message, so that a deletion finds it there."""
    event = ctx.event
    copy = CopiedContent(ctx.thread.account, event.place, event.thread, event.message, event.sender)
    copies.add(ctx.conn, prompt.session_id, prompt.call_id, [copy], ctx.now)
