"""`!trace` and `!usage`, which report privately what the last turn did and what the models have cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.context import branches
from agent.permissions.budgets import BudgetService, format_dollars
from agent.profiles.registry import AgentRegistry
from agent.tools.execution import truncate_middle
from agent.util.durations import format_duration
from agent.util.formatting import code_block, escape_markdown, paragraphs
from bot.commands.common import NO_SESSION, sender_may_see
from bot.runtime.message_context import MessageContext
from storage.queries import audit, turns, usage
from storage.records import AuditEvent, CallState, Spending, ToolCall
from storage.records.redaction import redact_call

MAX_TRACED_CALLS = 20
MAX_TRACED_CHARS = 600
"""The limit for a call's arguments, and again for its result."""


@dataclass(frozen=True)
class TraceCommand:
    """The `!trace` command, which lists the last turn's tool calls with the rules and decisions behind them."""

    agents: AgentRegistry

    def run(self, ctx: MessageContext, _: str) -> None:
        """The reply is private, because the rules may have allowed a tool's output only to those who asked."""
        if not ctx.binding:
            ctx.reply(NO_SESSION)
            return
        exchange = branches.last_turn(ctx.conn, ctx.sessions.current())
        if not (exchange and exchange.calls):
            ctx.reply("The last turn used no tools.", visibility="prefer_private")
            return
        # Someone who only steered gets no details: they may have joined after a call that they could not have made.
        with_details = ctx.may_act_for(turns.get(ctx.conn, exchange.calls[0].turn_id).requester)
        shown = exchange.calls[-MAX_TRACED_CALLS:]
        events = audit.of_calls(ctx.conn, [call.id for call in shown])
        may_see = sender_may_see(ctx, self.agents)

        parts = []
        if len(shown) < len(exchange.calls):
            parts.append(f"The last {MAX_TRACED_CALLS} of {len(exchange.calls)} calls:")
        for call in shown:
            its_events = [event for event in events if event.call_id == call.id]
            parts.append(_describe_call(redact_call(call, may_see), its_events, with_details=with_details))
        if not with_details:
            parts.append("Arguments and results are shown only to whoever asked, and to admins.")
        ctx.reply(paragraphs(*parts), visibility="private")


@dataclass(frozen=True)
class UsageCommand:
    """The `!usage` command, which shows the tokens, cost and budgets of the sender and the place. Admins see totals."""

    budgets: BudgetService

    def run(self, ctx: MessageContext, _: str) -> None:
        scopes = {"You": usage.scope_of("user", ctx.directory.person_key(ctx.person))}
        if not ctx.is_direct:
            scopes["This place"] = usage.scope_of("place", ctx.places[0])
        if ctx.is_admin:
            scopes["Everyone"] = usage.EVERYONE
        lines = [line for label, scope in scopes.items() for line in self._spending_lines(ctx, label, scope)]
        lines += [
            f"- {escape_markdown(status.title)}: **{int(status.share * 100)}% used.** {status.describe_reset(ctx.now)}"
            for status in self.budgets.statuses(ctx.conn, ctx.person, ctx.places, ctx.now)
        ]
        ctx.reply("\n".join(lines), visibility="private")

    def _spending_lines(self, ctx: MessageContext, label: str, scope: str) -> list[str]:
        today = self.budgets.today(ctx.now)
        day = _describe_spending(usage.spent(ctx.conn, scope, today.isoformat()))
        month = _describe_spending(usage.spent(ctx.conn, scope, today.replace(day=1).isoformat()))
        if day == month:
            return [f"- **{label}, today and this month:** {day}"]
        return [f"- **{label}, today:** {day}", f"- **{label}, this month:** {month}"]


def _describe_call(call: ToolCall, events: Sequence[AuditEvent], *, with_details: bool) -> str:
    started_at = next((event.at for event in events if event.call_state is CallState.STARTED), None)
    state = "outcome unknown" if call.state is CallState.UNKNOWN else call.state
    duration = f" after {format_duration(events[-1].at - started_at)}" if started_at and not call.open else ""
    rule = f" (rule: {escape_markdown(call.rule)})" if call.rule else ""
    decisions = (escape_markdown(event.detail) for event in events if event.closes_prompt)
    head = " ".join([f"**{escape_markdown(call.tool)}**: {state}{duration}{rule}.", *decisions])
    if not with_details:
        return head
    body = "\n→ ".join(
        truncate_middle(text, MAX_TRACED_CHARS) for text in (call.arguments, call.result.rstrip("\n")) if text
    )
    return paragraphs(head, code_block(body))


def _describe_spending(spent: Spending) -> str:
    if not spent.calls:
        return "nothing"
    cached = f" ({spent.cached_tokens:,} cached)" if spent.cached_tokens else ""
    calls = "1 call" if spent.calls == 1 else f"{spent.calls:,} calls"
    cost = format_dollars(spent.usd)
    if spent.unpriced:
        cost = f"{cost}, not counting {spent.unpriced:,} of no known price" if spent.usd else "at no known price"
    return f"{spent.tokens:,} tokens{cached} in {calls}, {cost}"
