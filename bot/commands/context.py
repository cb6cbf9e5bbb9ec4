"""Commands about what the model is sent."""

from agent import chores
from agent.context import fitting, history, sizes
from agent.outlet import Outlet
from agent.permissions.rules import Scene
from agent.tools.contract import ToolRole
from agent.tools.finding import listed
from agent.wording import escape
from bot.bridge import requests
from bot.bridge.visit import Visit
from bot.commands import offers
from bot.commands.session import NO_SESSION
from storage.columns import new_id
from storage.records import Chore, ChoreKind, Mode


def context(visit: Visit, _: str) -> None:
    if not visit.binding:
        return visit.say(NO_SESSION)
    session, setup = visit.session, visit.services.setup
    agent = setup.roster.of(session)
    window = agent.window(session.bytes_per_token)
    scene = Scene((visit.person,), session.places, agent.name, project=session.project, kind=session.kind)
    instructions = setup.roster.instructions(visit.conn, agent, session, (visit.person,), visit.now)
    on = agent.toolbox.switched(agent.toolbox.catalog(), agent.choices.tools).tools.values()
    usable = (t for t in on if t.role is ToolRole.SEARCH_TOOLS or agent.toolbox.is_on(t.name, agent.choices.tools))
    past = history.load(visit.conn, session, visit.may_see)
    offered = listed(
        [t for t in usable if setup.gate.policy.offers(t, scene)], past.entries, agent.settings.max_listed_tools
    )
    tools, fixed = sizes.of_preamble(instructions, offered, window)
    fit = fitting.as_it_is(past, max(window.room - fixed, sizes.LEAST_ROOM))

    total, lead = window.count(fixed + fit.size), sizes.of_text(fit.lead)
    no_room = f", with no room for {len(offered) - len(tools)} more" if len(tools) < len(offered) else ""
    parts = {
        "Instructions": sizes.of_text(instructions),
        f"{len(tools)} tools{no_room}": sum(map(sizes.of_tool, tools)),
        "A summary of what came before": lead if fit.history.summary else 0,
        f"{len(fit.entries)} messages": fit.size - lead,
    }
    head = (
        f"About **{total:,} of {window.tokens:,} tokens** ({total / window.tokens:.0%}) on {escape(agent.model.label)}:"
    )
    lines = [f"- {name}: {window.count(size):,}" for name, size in parts.items() if size]
    tail = f"{window.for_answer:,} are kept for the answer. I make room by myself, and `!compact` does it now."
    return visit.say("\n".join([head, "", *lines, "", tail]))


def compact(visit: Visit, _: str) -> None:
    if not visit.binding:
        visit.say(NO_SESSION)
    elif "compact" in offers.of_runner(visit):
        requests.submit(visit, "/compact", Mode.QUEUE)
    elif requests.take_on(visit):
        outlet = Outlet(visit.conn, visit.services.dispatcher, visit.own_session(), visit.now)
        chores.add(outlet, Chore(outlet.session.id, ChoreKind.COMPACT, visit.person, new_id()))
