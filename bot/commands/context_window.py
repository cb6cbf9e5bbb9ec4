"""`!context` and `!compact`, which show and reduce what the model is sent."""

from dataclasses import dataclass

from agent import chores
from agent.context import fitting, history, sizes
from agent.outlet import Outlet
from agent.permissions.rules import Scene
from agent.profile import Agent
from agent.tools.contract import Tool, ToolRole
from agent.tools.finding import listed
from agent.turn import Setup
from agent.wording import escape
from bot.commands.common import NO_SESSION, sender_may_see
from bot.inbound.actions.requests import RequestService
from bot.runtime.message_context import MessageContext
from storage.columns import new_id
from storage.records import Chore, ChoreKind, Session


@dataclass(frozen=True)
class ContextWindowCommands:
    """The `!context` and `!compact` commands."""

    turn_services: Setup
    requests: RequestService

    def context(self, ctx: MessageContext, _: str) -> None:
        """Show how many tokens each part of the model's request would take, if the sender asked something now."""
        if not ctx.binding:
            ctx.reply(NO_SESSION)
            return
        agents = self.turn_services.roster
        session = ctx.sessions.current()
        agent = agents.of(session)
        window = agent.window(session.bytes_per_token)
        instructions = agents.instructions(ctx.conn, agent, session, (ctx.person,), ctx.now)
        past = history.load(ctx.conn, session, sender_may_see(ctx, agents))
        offered = listed(self._usable_tools(ctx, session, agent), past.entries, agent.settings.max_listed_tools)
        tools, preamble_size = sizes.of_preamble(instructions, offered, window)
        fitted = fitting.as_it_is(past, max(window.room - preamble_size, sizes.LEAST_ROOM))

        lead_size = sizes.of_text(fitted.lead)
        no_room = f", with no room for {len(offered) - len(tools)} more" if len(tools) < len(offered) else ""
        part_sizes = {
            "Instructions": sizes.of_text(instructions),
            f"{len(tools)} tools{no_room}": sum(map(sizes.of_tool, tools)),
            "A summary of what came before": lead_size if fitted.history.summary else 0,
            f"{len(fitted.entries)} messages": fitted.size - lead_size,
        }
        total = window.count(preamble_size + fitted.size)
        share = total / window.tokens
        head = f"About **{total:,} of {window.tokens:,} tokens** ({share:.0%}) on {escape(agent.model.label)}:"
        lines = [f"- {name}: {window.count(size):,}" for name, size in part_sizes.items() if size]
        tail = f"{window.for_answer:,} are kept for the answer. I make room by myself, and `!compact` does it now."
        ctx.reply("\n".join([head, "", *lines, "", tail]))

    def compact(self, ctx: MessageContext, _: str) -> None:
        """Queue a background task that summarises the session's history."""
        if not ctx.binding:
            ctx.reply(NO_SESSION)
        elif self.requests.accept(ctx):
            session = ctx.sessions.lock_or_start()
            writer = Outlet(ctx.conn, ctx.dispatcher, session, ctx.now)
            chores.add(writer, Chore(session.id, ChoreKind.COMPACT, ctx.person, new_id()))

    def _usable_tools(self, ctx: MessageContext, session: Session, agent: Agent) -> list[Tool]:
        """Return the tools that are switched on in the session and that the rules offer to the sender."""
        toolbox, switches = agent.toolbox, agent.choices.tools
        policy = self.turn_services.gate.policy
        policy_context = Scene((ctx.person,), session.places, agent.name, project=session.project, kind=session.kind)
        candidates = toolbox.switched(toolbox.catalog(), switches).tools.values()
        switched_on = (
            tool for tool in candidates if tool.role is ToolRole.SEARCH_TOOLS or toolbox.is_on(tool.name, switches)
        )
        return [tool for tool in switched_on if policy.offers(tool, policy_context)]
