"""`!status`, which shows what the bot is doing in this thread, and the state of its connections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agent.permissions.approvals import prompt_texts
from agent.profiles.registry import AgentRegistry
from agent.util.durations import format_duration
from agent.util.formatting import escape_markdown, one_line
from bot.commands.common import count_waiting_requests, current_agent, time_ago
from bot.runtime.command_registry import CommandRegistry, StatusSection
from bot.runtime.health import HealthChecker
from bot.runtime.message_context import CommandPrepareContext, MessageContext
from storage.queries import calls, outbox, pauses, turns, warnings
from storage.records import CallState, PromptKind, Session, SessionKind, Turn, UserPrompt

MAX_WARNINGS = 5
MAX_WARNING_AGE_SECONDS = 7 * 86400


@dataclass(frozen=True)
class StatusCommand:
    """The `!status` command. It shows the registry's status sections, of which three are its own."""

    registry: CommandRegistry
    agents: AgentRegistry
    health: HealthChecker

    def core_sections(self) -> list[StatusSection]:
        """Return the built-in sections. The sections of features go between them."""
        return [
            StatusSection(position=100, lines=_thread_lines),
            StatusSection(position=500, lines=self._model_lines),
            StatusSection(position=700, lines=self._platform_lines),
        ]

    async def prepare(self, ctx: CommandPrepareContext, _: str) -> list[Sequence[str]]:
        """Fetch each section's slow lines, in the order of the sections."""
        return [await section.fetch(ctx) if section.fetch else () for section in self.registry.status_sections()]

    def run(self, ctx: MessageContext, _: str) -> None:
        fetched: list[Sequence[str]] = ctx.prepared
        lines: list[str] = []
        for section, slow_lines in zip(self.registry.status_sections(), fetched, strict=True):
            if section.lines:
                lines += section.lines(ctx)
            lines += slow_lines
        if ctx.is_admin:
            refusals = outbox.count_refusals(ctx.conn).items()
            lines += [f"**Refused posts:** {count}, for {escape_markdown(cause)}" for cause, count in refusals]
        ctx.reply("\n".join(f"- {line}" for line in lines))
        if ctx.is_admin:
            _send_warnings(ctx)

    def _model_lines(self, ctx: MessageContext) -> Iterator[str]:
        agent = current_agent(ctx, self.agents)
        if len(self.agents.agents) > 1:
            yield f"**Agent:** {escape_markdown(agent.name)}"
        yield f"**Model:** {escape_markdown(agent.model.label)}"
        for name, upstream in self.agents.models.upstreams.items():
            slots = upstream.slots
            load = f"up, {slots.in_use} of {slots.count} slots in use"
            if slots.limit < slots.count:
                load += f" (held to {slots.limit} by its rate limit)"
            if slots.waiting:
                load += f", {slots.waiting} waiting"
            yield f"**Upstream {escape_markdown(name)}:** {escape_markdown(upstream.problem or load)}"

    def _platform_lines(self, _: MessageContext) -> Iterator[str]:
        for name, problem in self.health.platform_problems().items():
            state = "not connected; the log says why" if problem else "connected"
            yield f"**{escape_markdown(name)}:** {state}"
        if self.health.storage.disk_problem:
            yield "**Disk:** full, or it can't be written"


def _thread_lines(ctx: MessageContext) -> Iterator[str]:
    if pauser := pauses.paused_by(ctx.conn):
        yield f"**Paused** by {escape_markdown(pauser.name)}"
    if not ctx.binding:
        yield f"**Turns under way here:** {len(turns.active_in(ctx.conn, ctx.thread.account, ctx.thread.place))}"
        return

    session = ctx.sessions.current()
    open_prompts = ctx.open_prompts()
    yield _session_line(session, is_muted=ctx.binding.muted)
    if turn := turns.active(ctx.conn, session.id):
        asked = f"{escape_markdown(turn.requester.name)} asked {time_ago(turn.started_at, ctx.now)}"
        yield f"**Turn:** {_describe_activity(ctx, turn, open_prompts)}; {asked}"
    else:
        yield "**Turn:** idle"
    for prompt in open_prompts:
        yield _prompt_line(prompt, ctx.now)
    if waiting := count_waiting_requests(ctx.conn, session.id):
        yield f"**Messages waiting:** {waiting}"


def _session_line(session: Session, *, is_muted: bool) -> str:
    parts = [f"**Session:** `{session.id}`"]
    if session.kind is not SessionKind.TASK:
        parts.append(f"a {session.kind}")
    if session.planning:
        parts.append("in plan mode")
    if is_muted:
        parts.append("muted")
    return ", ".join(parts)


def _describe_activity(ctx: MessageContext, turn: Turn, open_prompts: Sequence[UserPrompt]) -> str:
    if open_prompts:
        return "waiting for an answer" if open_prompts[0].kind is PromptKind.QUESTION else "waiting for approval"
    if turn.outage:
        return f"waiting for the model, which stopped answering {time_ago(turn.outage.since, ctx.now)}"
    # The thread of a quiet turn is shown none of its calls.
    visible_calls = [] if turn.quiet else calls.of_turn(ctx.conn, turn.id)
    running = dict.fromkeys(f"`{call.tool}`" for call in visible_calls if call.state is CallState.STARTED)
    return f"running {', '.join(running)}" if running else "working"


def _prompt_line(prompt: UserPrompt, now: float) -> str:
    if prompt.kind is PromptKind.QUESTION:
        awaited = f"{prompt.authors[0].name} to answer"
    else:
        awaited = f"{prompt_texts.describe_deciders(prompt)} to decide"
    time_left = format_duration(max(0, round(prompt.deadline - now)))
    line = f"**Prompt** `{prompt.id}`: `{prompt.tool}`, for {escape_markdown(awaited)} within {time_left}"
    if prompt.votes:
        line += f"; approved so far by {escape_markdown(' and '.join(voter.name for voter in prompt.votes))}"
    return line


def _send_warnings(ctx: MessageContext) -> None:
    """Send an admin the recent warnings, in a message that nobody else can read."""
    lines = []
    for warning in warnings.latest(ctx.conn, MAX_WARNINGS):
        if warning.last_at > ctx.now - MAX_WARNING_AGE_SECONDS:
            repeats = f", {warning.count:,} times in all" if warning.count > 1 else ""
            lines.append(f"- {time_ago(warning.last_at, ctx.now)}{repeats}: {one_line(warning.text, 600)}")
    if lines:
        ctx.reply("\n".join(["**Latest warnings**", "", *lines]), visibility="secret")
