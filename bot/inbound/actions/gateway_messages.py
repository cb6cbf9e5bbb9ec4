"""Applies a message from a gateway's client (A2A, OpenAI or MCP): a request to one agent, or a question's answer."""

from dataclasses import replace

from agent.profiles.registry import AgentRegistry
from bot.inbound.actions import edits
from bot.inbound.actions.prompt_replies import PromptReplyService
from bot.inbound.actions.requests import ChatRequestService
from bot.runtime.message_context import MessageContext
from channels.web import GatewayMessage
from storage.queries import prompts, sessions
from storage.records import InputMode, PromptState, SessionOverrides

REFUSED_EFFECT = "refused"
"""The effect that is recorded for a message which starts no turn, so that the gateway can tell its client."""


def submit(
    ctx: MessageContext,
    event: GatewayMessage,
    *,
    refusal: str | None,
    agent_registry: AgentRegistry,
    requests: ChatRequestService,
    prompt_replies: PromptReplyService,
) -> None:
    """Submit the message, which is never a command. `refusal` says why its sender has no access, if that is so."""
    if not refusal and event.agent not in agent_registry.place_profile(ctx.places).agents:
        refusal = "That agent is no longer one that you can choose here."
    event = replace(event, text=ctx.message.text.strip())
    if refusal:
        ctx.reply(refusal, visibility="private")
    elif event.answers:
        _answer_question(ctx, event, requests, prompt_replies)
    else:
        requests.submit(ctx, event.text, InputMode.QUEUE)
    if ctx.binding and not event.answers:
        sessions.change(ctx.conn, ctx.binding.session_id, choices=SessionOverrides(event.agent))
    if not ctx.accepted:
        edits.record_effect(ctx, REFUSED_EFFECT)


def _answer_question(
    ctx: MessageContext, event: GatewayMessage, requests: ChatRequestService, prompt_replies: PromptReplyService
) -> None:
    question = prompts.get(ctx.conn, event.answers)
    if question and prompt_replies.answer_question(ctx, event, question):
        return
    question = prompts.get(ctx.conn, event.answers)  # Read again, now that the session is locked.
    if not question or question.state is not PromptState.OPEN:
        ctx.reply("That question is closed.", visibility="private")
    elif question.live:
        ctx.reply("That question takes a person, and the operator's token decides no prompt.", visibility="private")
    else:
        # The operator's token cannot answer a prompt. Its message steers its own turn, which withdraws the question.
        requests.submit(ctx, event.text, InputMode.PLAIN)
