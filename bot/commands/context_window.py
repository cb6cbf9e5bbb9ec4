"""`!context` and `!compact`, which show and reduce what the model is sent."""

from dataclasses import dataclass

from agent.builtin_tools.tool_search import tools_to_list
from agent.context import history, sizes, window_fit
from agent.permissions.policy import PolicyContext
from agent.profiles.registry import Agent
from agent.sessions.writer import SessionWriter
from agent.tools.base import Tool, ToolRole
from agent.turn import chore_worker
from agent.turn.services import TurnServices
from agent.util.formatting import escape_markdown
from bot.commands.common import NO_SESSION, sender_may_see
from bot.inbound.actions.requests import ChatRequestService
from bot.runtime.message_context import MessageContext
from storage.records import Chore, ChoreKind, Session
from storage.schema.columns import new_id


@dataclass(frozen=True)
class ContextWindowCommands:
    """The `!context` and `!compact` commands."""

    turn_services: TurnServices
    requests: ChatRequestService

    def context(self, ctx: MessageContext, _: str) -> None:
        """Show how many tokens each part of the model's request would take, if the sender asked something now."""
        if not ctx.binding:
            ctx.reply(NO_SESSION)
            return
        agents = self.turn_services.agent_registry
        session = ctx.sessions.current()
        agent = agents.agent_for(session)
        window = agent.window(session.bytes_per_token)
        instructions = self.turn_services.system_prompt.build(ctx.conn, agent, session, (ctx.person,), ctx.now)
        past = history.load(ctx.conn, session, sender_may_see(ctx, agents))
        offered = tools_to_list(self._usable_tools(ctx, session, agent), past.entries, agent.settings.max_listed_tools)
        tools, preamble_size = sizes.fit_tools(instructions, offered, window)
        fitted = window_fit.measure(past, max(window.request_bytes - preamble_size, sizes.MIN_HISTORY_BYTES))

        lead_size = sizes.text_size(fitted.lead)
        no_room = f", with no room for {len(offered) - len(tools)} more" if len(tools) < len(offered) else ""
        part_sizes = {
            "Instructions": sizes.text_size(instructions),
            f"{len(tools)} tools{no_room}": sum(map(sizes.tool_size, tools)),
            "A summary of what came before": lead_size if fitted.history.summary else 0,
            f"{len(fitted.entries)} messages": fitted.size - lead_size,
        }
        total = window.to_tokens(preamble_size + fitted.size)
        share = total / window.tokens
        head = f"About **{total:,} of {window.tokens:,} tokens** ({share:.0%}) on {escape_markdown(agent.model.label)}:"
        lines = [f"- {name}: {window.to_tokens(size):,}" for name, size in part_sizes.items() if size]
        tail = f"{window.answer_tokens:,} are kept for the answer. I make room by myself, and `!compact` does it now."
        ctx.reply("\n".join([head, "", *lines, "", tail]))

    def compact(self, ctx: MessageContext, _: str) -> None:
        """Queue a background task that summarises the session's history."""
        if not ctx.binding:
            ctx.reply(NO_SESSION)
        elif self.requests.accept(ctx):
            session = ctx.sessions.lock_or_start()
            writer = SessionWriter(ctx.conn, ctx.dispatcher, session, ctx.now)
            chore_worker.queue_chore(writer, Chore(session.id, ChoreKind.COMPACT, ctx.person, new_id()))

    def _usable_tools(self, ctx: MessageContext, session: Session, agent: Agent) -> list[Tool]:
        """Return the tools that are switched on in the session and that the rules offer to the sender."""
        toolbox, switches = agent.toolbox, agent.choices.tools
        policy = self.turn_services.policy
        policy_context = PolicyContext(
            (ctx.person,), session.places, agent.name, project=session.project, kind=session.kind
        )
        candidates = toolbox.apply_switches(toolbox.catalog(), switches).tools.values()
        switched_on = (
            tool for tool in candidates if tool.role is ToolRole.SEARCH_TOOLS or toolbox.is_on(tool.name, switches)
        )
        return [tool for tool in switched_on if policy.offers(tool, policy_context)]
