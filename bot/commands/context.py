"""Commands about what the model is sent."""

from agent.builtin_tools.tool_search import tools_to_list
from agent.context import history, sizes, window_fit
from agent.permissions.policy import PolicyContext
from agent.sessions.writer import SessionWriter
from agent.tools.base import ToolRole
from agent.turn import chore_worker
from agent.util.formatting import escape_markdown
from bot.bridge import requests
from bot.bridge.visit import Visit
from bot.commands.session import NO_SESSION
from bot.features.runners import commands
from storage.records import Chore, ChoreKind, InputMode
from storage.schema.columns import new_id


def context(visit: Visit, _: str) -> None:
    if not visit.binding:
        return visit.say(NO_SESSION)
    session, setup = visit.session, visit.services.setup
    agent = setup.agent_registry.agent_for(session)
    window = agent.window(session.bytes_per_token)
    policy_context = PolicyContext(
        (visit.person,), session.places, agent.name, project=session.project, kind=session.kind
    )
    instructions = setup.agent_registry.instructions(visit.conn, agent, session, (visit.person,), visit.now)
    on = agent.toolbox.apply_switches(agent.toolbox.catalog(), agent.choices.tools).tools.values()
    usable = (t for t in on if t.role is ToolRole.SEARCH_TOOLS or agent.toolbox.is_on(t.name, agent.choices.tools))
    past = history.load(visit.conn, session, visit.may_see)
    offered = tools_to_list(
        [t for t in usable if setup.gate.policy.offers(t, policy_context)],
        past.entries,
        agent.settings.max_listed_tools,
    )
    tools, fixed = sizes.fit_tools(instructions, offered, window)
    fit = window_fit.measure(past, max(window.request_bytes - fixed, sizes.MIN_HISTORY_BYTES))

    total, lead = window.to_tokens(fixed + fit.size), sizes.text_size(fit.lead)
    no_room = f", with no room for {len(offered) - len(tools)} more" if len(tools) < len(offered) else ""
    parts = {
        "Instructions": sizes.text_size(instructions),
        f"{len(tools)} tools{no_room}": sum(map(sizes.tool_size, tools)),
        "A summary of what came before": lead if fit.history.summary else 0,
        f"{len(fit.entries)} messages": fit.size - lead,
    }
    head = f"About **{total:,} of {window.tokens:,} tokens** ({total / window.tokens:.0%}) on {escape_markdown(agent.model.label)}:"
    lines = [f"- {name}: {window.to_tokens(size):,}" for name, size in parts.items() if size]
    tail = f"{window.answer_tokens:,} are kept for the answer. I make room by myself, and `!compact` does it now."
    return visit.say("\n".join([head, "", *lines, "", tail]))


def compact(visit: Visit, _: str) -> None:
    if not visit.binding:
        visit.say(NO_SESSION)
    elif "compact" in commands.runner_commands(visit):
        requests.submit(visit, "/compact", InputMode.QUEUE)
    elif requests.take_on(visit):
        writer = SessionWriter(visit.conn, visit.services.dispatcher, visit.own_session(), visit.now)
        chore_worker.queue_chore(writer, Chore(writer.session.id, ChoreKind.COMPACT, visit.person, new_id()))
