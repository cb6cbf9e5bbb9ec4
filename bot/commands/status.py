"""The command that tells how things stand: in this thread first, and then with the connections."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent.permissions.approvals import prompt_texts
from agent.util.durations import format_duration
from agent.util.formatting import escape_markdown, one_line
from bot.bridge.visit import Visit
from bot.commands.choices import agent_here
from bot.commands.session import ago, waiting
from bot.features.coding import commands
from bot.features.subagents import service
from storage.queries import calls, outbox, pauses, runs, turns, warnings
from storage.records import CallState, PromptKind, Session, SessionKind, Turn, UserPrompt

if TYPE_CHECKING:
    from bot.features.mcp.client.supervisor import McpSupervisor

MOST_WARNINGS = 5
RESTART_SECONDS = 86400
WARNINGS_SECONDS = 7 * 86400
_DOWN = "not connected; the log says why"


def status(visit: Visit, _: str) -> None:
    admin = visit.services.directory.is_admin(visit.person)
    lines = [*_work_lines(visit), *_connection_lines(visit)]
    if admin:
        refusals = outbox.count_refusals(visit.conn).items()
        lines += [f"**Refused posts:** {count}, for {escape_markdown(cause)}" for cause, count in refusals]
    visit.say("\n".join(f"- {line}" for line in lines))
    if admin and (warned := list(_warning_lines(visit))):
        visit.hand_privately("\n".join(["**Latest warnings**", "", *warned]))


def _work_lines(visit: Visit) -> Iterator[str]:
    if pauser := pauses.paused_by(visit.conn):
        yield f"**Paused** by {escape_markdown(pauser.name)}"
    if visit.binding:
        yield from _session_lines(visit, session := visit.session)
        yield from commands.status_lines(visit, session)
    else:
        yield f"**Turns under way here:** {len(turns.active_in(visit.conn, visit.thread.account, visit.thread.place))}"


def _session_lines(visit: Visit, session: Session) -> Iterator[str]:
    modes = {
        f"a {session.kind}": session.kind is not SessionKind.TASK,
        "in plan mode": session.planning,
        "muted": visit.binding and visit.binding.muted,
    }
    yield ", ".join([f"**Session:** `{session.id}`", *filter(modes.get, modes)])
    asking = visit.open_prompts
    if turn := turns.active(visit.conn, session.id):
        asked = f"{escape_markdown(turn.requester.name)} asked {ago(visit, turn.started_at)}"
        yield f"**Turn:** {_doing(visit, turn, asking)}; {asked}"
    else:
        yield "**Turn:** idle"
    yield from (_prompt_line(visit, each) for each in asking)
    if count := waiting(visit, session.id):
        yield f"**Messages waiting:** {count}"
    if children := service.working_subagents(visit.conn, session.id):
        yield f"**Subagents at work:** {escape_markdown(', '.join(each.name for each in children))}"
    if flows := [name for run in runs.of_session(visit.conn, session.id, unfinished=True) for name in run.workflows]:
        yield f"**Workflows under way:** {escape_markdown(', '.join(flows))}"


def _doing(visit: Visit, turn: Turn, asking: list[UserPrompt]) -> str:
    if asking:
        return "waiting for an answer" if asking[0].kind is PromptKind.QUESTION else "waiting for approval"
    if turn.outage:
        return f"waiting for the model, which stopped answering {ago(visit, turn.outage.since)}"
    # A quiet turn's thread is shown none of its calls.
    made = [] if turn.quiet else calls.of_turn(visit.conn, turn.id)
    running = dict.fromkeys(f"`{call.tool}`" for call in made if call.state is CallState.STARTED)
    return f"running {', '.join(running)}" if running else "working"


def _prompt_line(visit: Visit, prompt: UserPrompt) -> str:
    if prompt.kind is PromptKind.QUESTION:
        whose = f"{prompt.authors[0].name} to answer"
    else:
        whose = f"{prompt_texts.describe_deciders(prompt)} to decide"
    left = format_duration(max(0, round(prompt.deadline - visit.now)))
    line = f"**Prompt** `{prompt.id}`: `{prompt.tool}`, for {escape_markdown(whose)} within {left}"
    if prompt.votes:
        line += f"; approved so far by {escape_markdown(' and '.join(each.name for each in prompt.votes))}"
    return line


def _connection_lines(visit: Visit) -> Iterator[str]:
    agent_registry, agent = visit.services.agent_registry, agent_here(visit)
    if len(agent_registry.agents) > 1:
        yield f"**Agent:** {escape_markdown(agent.name)}"
    yield f"**Model:** {escape_markdown(agent.model.label)}"
    for name, upstream in agent_registry.models.upstreams.items():
        load = f"up, {upstream.slots.in_use} of {upstream.slots.count} slots in use"
        if upstream.slots.limit < upstream.slots.count:
            load += f" (held to {upstream.slots.limit} by its rate limit)"
        if upstream.slots.waiting:
            load += f", {upstream.slots.waiting} waiting"
        yield f"**Upstream {escape_markdown(name)}:** {escape_markdown(upstream.problem or load)}"
    health = visit.services.health
    for name, server in health.servers.items():
        yield f"**MCP {escape_markdown(name)}:** {_server_state(visit, server)}"
    for name, problem in health.platform_problems().items():
        yield f"**{escape_markdown(name)}:** {_DOWN if problem else 'connected'}"
    if health.storage.disk_problem:
        yield "**Disk:** full, or it can't be written"


def _server_state(visit: Visit, server: "McpSupervisor") -> str:
    states = [_DOWN if server.problem else "connected"]
    if (restart := server.last_restart) and restart.at > visit.now - RESTART_SECONDS:
        states.append(f"restarted {ago(visit, restart.at)}, because {restart.cause}")
    if server.left_out:
        states.append(f"tools left out: {escape_markdown(one_line(', '.join(server.left_out), 600))}")
    return "; ".join(states)


def _warning_lines(visit: Visit) -> Iterator[str]:
    for each in warnings.latest(visit.conn, MOST_WARNINGS):
        if each.last_at > visit.now - WARNINGS_SECONDS:
            often = f", {each.count:,} times in all" if each.count > 1 else ""
            yield f"- {ago(visit, each.last_at)}{often}: {one_line(each.text, 600)}"
