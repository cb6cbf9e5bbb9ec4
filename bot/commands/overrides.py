"""`!agent`, `!model`, `!tools` and `!project`, which change one session's settings within what the config allows."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from agent.profiles.registry import Agent, AgentRegistry
from agent.projects.settings import NO_PROJECT
from agent.tools.base import ToolRole
from agent.util.formatting import escape_markdown, one_line
from bot.commands.common import change_session, current_agent, lock_session_for_change
from bot.runtime.message_context import MessageContext
from storage.queries import prompts
from storage.records import Session, SessionOverrides

SWITCHES = r"(on|off)(\s+[\w-]+)+|[+-][\w-]+(\s+[+-][\w-]+)*"
"""Matches an argument that switches things on or off: `+a -b`, `on a b` or `off a b`."""
MAX_LISTED = 40


@dataclass(frozen=True)
class SessionOverrideCommands:
    """The `!agent`, `!model`, `!tools` and `!project` commands. With no argument, each shows the present choice."""

    agents: AgentRegistry

    def agent(self, ctx: MessageContext, argument: str) -> None:
        agent = current_agent(ctx, self.agents)
        allowed = self.agents.place_profile(ctx.places).agents
        if not argument:
            ctx.reply(self._describe_agents(agent, allowed))
        elif switches := _parse_switches(argument):
            self._switch_snippets(ctx, agent, switches)
        elif session := _lock_if_known(ctx, "agent", [argument], allowed):
            change_session(ctx, session, choices=SessionOverrides(argument), bytes_per_token=None)
            model = self.agents.agents[argument].model
            ctx.reply(f"This session now has the agent `{argument}`, on {escape_markdown(model.label)}.")

    def model(self, ctx: MessageContext, argument: str) -> None:
        agent = current_agent(ctx, self.agents)
        allowed = self._allowed_models(agent)
        aliases = {alias: name for alias, name in self.agents.models.aliases.items() if name in allowed}
        if not argument:
            ctx.reply(_describe_models(agent, allowed, aliases))
            return

        # Where two upstreams have a model of the same name, the short name means the one that comes first.
        full_names = {name.partition("/")[2]: name for name in reversed(allowed)}
        full_names |= {name: name for name in allowed} | aliases | {"default": ""}
        wanted = argument.strip("`")
        if self._may_be_unlisted_model(agent, wanted):
            full_names[wanted] = wanted
        if session := _lock_if_known(ctx, "model", [wanted], full_names):
            change_session(ctx, session, choices=replace(agent.choices, model=full_names[wanted]), bytes_per_token=None)
            ctx.reply(f"This session now uses {escape_markdown(current_agent(ctx, self.agents).model.label)}.")

    def tools(self, ctx: MessageContext, argument: str) -> None:
        agent = current_agent(ctx, self.agents)
        names = _switchable_tools(agent)
        groups = _tool_groups(agent, names)
        if switches := _parse_switches(argument):
            session = _lock_if_known(ctx, "tool or group", _switched_names(switches), [*groups, *names, "all"])
            if not session:
                return
            merged = _merge_switches(agent.choices.tools, switches)
            change_session(ctx, session, choices=replace(agent.choices, tools=merged))
            agent = current_agent(ctx, self.agents)

        lines = _describe_tools(agent, names, groups)
        if lines and not switches:
            lines += ["", "`!tools +NAME` and `!tools -NAME` switch them for this session. The rules still apply."]
        ctx.reply("\n".join(lines) or "This agent has no tools.")

    def project(self, ctx: MessageContext, argument: str) -> None:
        allowed = self.agents.projects.names_open_to(ctx.conn, ctx.person)
        if not argument:
            ctx.reply(_describe_projects(ctx.sessions.current().project, allowed), visibility="private")
        elif session := _lock_if_known(ctx, "project", [argument], [*allowed, NO_PROJECT]):
            change_session(ctx, session, project="" if argument == NO_PROJECT else argument)
            # What was approved for one folder was not approved for another.
            prompts.revoke_grants(ctx.conn, session.family)
            folder = "its scratch folder" if argument == NO_PROJECT else f"the project `{argument}`"
            ctx.reply(f"This session now works in {folder}.")

    def _describe_agents(self, current: Agent, allowed: Sequence[str]) -> str:
        lines = [
            _list_item(name, self.agents.agents[name].settings.description, is_current=name == current.name)
            for name in allowed
        ]
        if len(allowed) > 1:
            advice = "`!agent NAME` changes this session's."
        else:
            advice = "There is no other agent for this place."
        snippets = [f"`{name}` ({'on' if name in current.snippets else 'off'})" for name in current.settings.snippets]
        if snippets:
            advice += f" Its snippets, for `!agent +NAME` and `!agent -NAME`: {', '.join(snippets)}."
        return "\n".join([*lines, "", advice])

    def _switch_snippets(self, ctx: MessageContext, agent: Agent, switches: Sequence[str]) -> None:
        if session := _lock_if_known(ctx, "snippet", _switched_names(switches), agent.settings.snippets):
            merged = _merge_switches(agent.choices.snippets, switches)
            change_session(ctx, session, choices=replace(agent.choices, snippets=merged))
            ctx.reply(f"The snippets that are on: {_quote_names(current_agent(ctx, self.agents).snippets)}.")

    def _allowed_models(self, agent: Agent) -> list[str]:
        """Return the full names of the models that the agent may use, its own model first."""
        registry = self.agents.models
        configured = (agent.settings.model or "", *agent.settings.fallbacks, *agent.settings.models)
        named = [registry.full_name(name) for name in configured if "*" not in name]
        return [
            name for name in dict.fromkeys([*named, *registry.known_models]) if self.agents.allows_model(agent, name)
        ]

    def _may_be_unlisted_model(self, agent: Agent, name: str) -> bool:
        """Whether a full name is allowed and may exist. An upstream that lists no models could serve any."""
        if "/" not in name or not self.agents.allows_model(agent, name):
            return False
        model = self.agents.models.provider_model(name)
        return not model.upstream.missing_model_message(model.label)


def _describe_models(agent: Agent, allowed: Sequence[str], aliases: dict[str, str]) -> str:
    if len(allowed) <= 1:
        return f"This agent has {escape_markdown(agent.model.label)}, and no other."
    current = agent.choices.model if agent.choices.model in allowed else allowed[0]
    lines = []
    for name in allowed[:MAX_LISTED]:
        its_aliases = ", ".join(alias for alias, target in aliases.items() if target == name)
        lines.append(_list_item(name, its_aliases, is_current=name == current))
    if len(allowed) > MAX_LISTED:
        lines.append(f"- and {len(allowed) - MAX_LISTED} more")
    return "\n".join([*lines, "", "`!model NAME` changes this session's, and `!model default` goes back."])


def _describe_projects(current: str, allowed: Sequence[str]) -> str:
    if current:
        state = f"This session works in the project `{current}`."
    else:
        state = "This session works in its own scratch folder."
    if not (allowed or current):
        return f"{state} There is no project for you."
    return (
        f"{state} `!project NAME` changes that, and `!project {NO_PROJECT}` leaves a project."
        f" You may work in: {_quote_names(allowed[:MAX_LISTED])}."
    )


def _switchable_tools(agent: Agent) -> list[str]:
    """Return the names of the agent's tools, except those that the turn itself offers when they are needed."""
    tools = agent.toolbox.catalog().tools
    return [
        name
        for name, tool in tools.items()
        if agent.toolbox.allows(name) and tool.role not in (ToolRole.SUBMIT_PLAN, ToolRole.SEARCH_TOOLS)
    ]


def _tool_groups(agent: Agent, names: Sequence[str]) -> dict[str, list[str]]:
    """Return each group that has any of these tools, with those tools."""
    toolbox = agent.toolbox
    groups = {group: [name for name in names if toolbox.word_matches(name, group)] for group in toolbox.groups}
    return {group: members for group, members in groups.items() if members}


def _describe_tools(agent: Agent, names: Sequence[str], groups: dict[str, list[str]]) -> list[str]:
    """Return a line each for what is on, partly on and off. A tool is named only if it is in no group."""
    grouped = {name for members in groups.values() for name in members}
    entries = groups | {name: [name] for name in names if name not in grouped}
    by_state: dict[str, list[str]] = {"On": [], "Partly on": [], "Off": []}
    for name, members in entries.items():
        switched_on = [agent.toolbox.is_on(member, agent.choices.tools) for member in members]
        if all(switched_on):
            state = "On"
        elif any(switched_on):
            state = "Partly on"
        else:
            state = "Off"
        by_state[state].append(f"`{name}` ({len(members)} tools)" if len(members) > 1 else f"`{name}`")
    return [f"- **{state}:** {', '.join(labels)}" for state, labels in by_state.items() if labels]


def _parse_switches(argument: str) -> list[str]:
    """Return each switch in the form `+name` or `-name`. Empty if the argument is not a list of switches."""
    if not re.fullmatch(SWITCHES, argument):
        return []
    first, *rest = argument.split()
    if first not in ("on", "off"):
        return [first, *rest]
    sign = "+" if first == "on" else "-"
    return [f"{sign}{name}" for name in rest]


def _switched_names(switches: Iterable[str]) -> list[str]:
    return [switch[1:] for switch in switches]


def _merge_switches(earlier: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    """Append the later switches, and drop any earlier switch for the same name."""
    replaced = _switched_names(later)
    return (*(switch for switch in earlier if switch[1:] not in replaced), *later)


def _lock_if_known(ctx: MessageContext, kind: str, wanted: Sequence[str], known: Collection[str]) -> Session | None:
    """Lock the session for a change, if every wanted name is known. Otherwise suggest names and return None."""
    unknown = [name for name in wanted if name not in known]
    if not unknown:
        return lock_session_for_change(ctx)
    if nearest := get_close_matches(unknown[0], known, n=3, cutoff=0.5):
        advice = f"The nearest: {_quote_names(nearest)}."
    else:
        advice = f"You can choose from: {_quote_names(list(known)[:MAX_LISTED])}."
    ctx.reply(f"There is no {kind} {escape_markdown(one_line(unknown[0], 80))} that you can choose here. {advice}")
    return None


def _quote_names(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"


def _list_item(name: str, description: str, *, is_current: bool) -> str:
    return " ".join(filter(None, (f"- `{name}`", escape_markdown(description), "**(current)**" if is_current else "")))
