"""Commands that change a session's agent, model, tools and project, within what the config allows."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import get_close_matches

from agent.profiles.registry import Agent
from agent.projects.settings import NO_PROJECT
from agent.tools.base import ToolRole
from agent.util.formatting import escape_markdown, one_line
from bot.bridge.visit import Visit
from bot.commands.session import idle_session
from storage.queries import audit, prompts, sessions
from storage.records import AuditEvent, Session, SessionOverrides

SWITCHES = r"(on|off)(\s+[\w-]+)+|[+-][\w-]+(\s+[+-][\w-]+)*"
MOST_LISTED = 40
IN_A_THREAD = "Send that in the thread whose session it is for."


def agent(visit: Visit, argument: str) -> None:
    agent_registry, now = visit.services.agent_registry, agent_here(visit)
    allowed = agent_registry.place_profile(visit.prepared.places).agents
    if not argument:
        lines = [_line(name, agent_registry.agents[name].settings.description, name == now.name) for name in allowed]
        snippets = ", ".join(f"`{name}` ({'on' if name in now.snippets else 'off'})" for name in now.settings.snippets)
        advice = (
            "`!agent NAME` changes this session's." if len(allowed) > 1 else "There is no other agent for this place."
        )
        if snippets:
            advice += f" Its snippets, for `!agent +NAME` and `!agent -NAME`: {snippets}."
        return visit.say("\n".join([*lines, "", advice]))
    if switches := _switches(argument):
        if _all_known(visit, "snippet", switches, now.settings.snippets) and (session := changeable_session(visit)):
            store(visit, session, choices=replace(now.choices, snippets=_merged(now.choices.snippets, switches)))
            visit.say(f"The snippets that are on: {_names(agent_here(visit).snippets)}.")
    elif _all_known(visit, "agent", [f"+{argument}"], allowed) and (session := changeable_session(visit)):
        store(visit, session, choices=SessionOverrides(argument), bytes_per_token=None)
        visit.say(
            f"This session now has the agent `{argument}`, on {escape_markdown(agent_registry.agents[argument].model.label)}."
        )
    return None


def model(visit: Visit, argument: str) -> None:
    agent_registry, now = visit.services.agent_registry, agent_here(visit)
    registry, own = agent_registry.models, (now.settings.model or "", *now.settings.fallbacks, *now.settings.models)
    candidates = dict.fromkeys([*(registry.full_name(each) for each in own if "*" not in each), *registry.known_models])
    allowed = [name for name in candidates if agent_registry.allows_model(now, name)]
    aliases = {alias: name for alias, name in registry.aliases.items() if name in allowed}
    current = now.choices.model if now.choices.model in allowed else next(iter(allowed), "")
    if not argument:
        lines = [
            _line(n, ", ".join(a for a, of in aliases.items() if of == n), n == current) for n in allowed[:MOST_LISTED]
        ]
        more = [f"- and {len(allowed) - MOST_LISTED} more"] if len(allowed) > MOST_LISTED else []
        advice = "`!model NAME` changes this session's, and `!model default` goes back."
        alone = f"This agent has {escape_markdown(now.model.label)}, and no other."
        return visit.say("\n".join([*lines, *more, "", advice]) if len(allowed) > 1 else alone)

    # Where two upstreams have a model of one name, it is the one that comes first.
    names = {name.partition("/")[2]: name for name in reversed(allowed)} | {name: name for name in allowed} | aliases
    names["default"], asked = "", argument.strip("`")
    if (
        "/" in asked
        and agent_registry.allows_model(now, asked)
        and not (served := registry.provider_model(asked)).upstream.missing_model_message(served.label)
    ):
        names[asked] = asked  # Its upstream lists no models.
    if _all_known(visit, "model", [f"+{asked}"], names) and (session := changeable_session(visit)):
        store(visit, session, choices=replace(now.choices, model=names[asked]), bytes_per_token=None)
        visit.say(f"This session now uses {escape_markdown(agent_here(visit).model.label)}.")
    return None


def tools(visit: Visit, argument: str) -> None:
    now = agent_here(visit)
    toolbox = now.toolbox
    names = [
        name
        for name, tool in toolbox.catalog().tools.items()
        if toolbox.allows(name) and tool.role not in (ToolRole.SUBMIT_PLAN, ToolRole.SEARCH_TOOLS)
    ]
    groups = {group: its for group in toolbox.groups if (its := [n for n in names if toolbox.word_matches(n, group)])}
    if switches := _switches(argument):
        if not (
            _all_known(visit, "tool or group", switches, [*groups, *names, "all"])
            and (session := changeable_session(visit))
        ):
            return
        store(visit, session, choices=replace(now.choices, tools=_merged(now.choices.tools, switches)))
        now = agent_here(visit)

    def state(members: Sequence[str]) -> str:
        on = sum(toolbox.is_on(name, now.choices.tools) for name in members)
        return "on" if on == len(members) else "partly on" if on else "off"

    rows = groups | {name: [name] for name in names if not any(name in its for its in groups.values())}
    by_state: dict[str, list[str]] = {"on": [], "partly on": [], "off": []}
    for name, members in rows.items():
        by_state[state(members)].append(f"`{name}` ({len(members)} tools)" if len(members) > 1 else f"`{name}`")
    lines = [f"- **{label.capitalize()}:** {', '.join(each)}" for label, each in by_state.items() if each]
    if lines and not switches:
        lines += ["", "`!tools +NAME` and `!tools -NAME` switch them for this session. The rules still apply."]
    visit.say("\n".join(lines) or "This agent has no tools.")


def project(visit: Visit, argument: str) -> None:
    projects = visit.services.agent_registry.projects
    allowed = projects.names_open_to(visit.conn, visit.person)
    now = visit.session.project
    if not argument:
        here = f"This session works in the project `{now}`." if now else "This session works in its own scratch folder."
        advice = f"`!project NAME` changes that, and `!project {NO_PROJECT}` leaves a project."
        advice += f" You may work in: {_names(allowed[:MOST_LISTED])}."
        return visit.whisper(f"{here} {advice if allowed or now else 'There is no project for you.'}")
    if _all_known(visit, "project", [f"+{argument}"], [*allowed, NO_PROJECT]) and (
        session := changeable_session(visit)
    ):
        store(visit, session, project="" if argument == NO_PROJECT else argument)
        # What was approved for one folder was not approved for another.
        prompts.revoke_grants(visit.conn, session.family)
        visit.say(
            f"This session now works in {'its scratch folder' if argument == NO_PROJECT else f'the project `{argument}`'}."
        )
    return None


def agent_here(visit: Visit) -> Agent:
    agent_registry = visit.services.agent_registry
    return agent_registry.agent_for(visit.session) if visit.binding else agent_registry.agents[visit.place.agent]


def changeable_session(visit: Visit) -> Session | None:
    """Not while it is at work, for that would change another person's turn."""
    if visit.slash and not visit.binding:
        visit.say(IN_A_THREAD)
        return None
    visit.own_session()
    return idle_session(visit)


def store(visit: Visit, session: Session, **fields: object) -> None:
    sessions.change(visit.conn, session.id, **fields)
    where = (session.account, session.place, session.id)
    audit.add(
        visit.conn,
        AuditEvent(visit.now, "session changed", visit.person, *where, detail=one_line(visit.said.text, 200)),
    )


def _switches(argument: str) -> list[str]:
    if not re.fullmatch(SWITCHES, argument):
        return []
    first, *rest = argument.split()
    return [f"{'+' if first == 'on' else '-'}{each}" for each in rest] if first in ("on", "off") else [first, *rest]


def _merged(earlier: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    return (*(each for each in earlier if each[1:] not in (new[1:] for new in later)), *later)


def _all_known(visit: Visit, kind: str, switches: Sequence[str], known: Collection[str]) -> bool:
    if (unknown := next((each[1:] for each in switches if each[1:] not in known), None)) is None:
        return True
    near = get_close_matches(unknown, known, n=3, cutoff=0.5)
    advice = f"The nearest: {_names(near)}." if near else f"You can choose from: {_names(list(known)[:MOST_LISTED])}."
    visit.say(f"There is no {kind} {escape_markdown(one_line(unknown, 80))} that you can choose here. {advice}")
    return False


def _names(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"


def _line(name: str, about: str, current: bool) -> str:
    return " ".join(filter(None, (f"- `{name}`", escape_markdown(about), "**(current)**" if current else "")))
