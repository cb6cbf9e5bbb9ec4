"""The checks of the config that span several sections. Each raises `ValueError` with a message for the operator."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

from agent.llm.registry import DEMO, list_aliases
from agent.llm.settings import UpstreamSettings
from agent.permissions.directory import UserDirectory, is_glob, is_group
from agent.permissions.policy import Rule
from agent.profiles.settings import AgentSettings
from bot.config.declarations import ConfigReference


def check_names_exist(kind: str, uses: Iterable[tuple[str, str]], known: Collection[str]) -> None:
    """Check that each (key, name) pair names something of this kind, such as an agent, that the config defines."""
    for key, name in uses:
        if name not in known:
            fix = _suggestion(name, known) or f"add [{kind}s.{name}]"
            raise ValueError(f"{key}: there is no {kind} {name!r}; {fix}")


def check_models(
    upstreams: Mapping[str, UpstreamSettings], agents: Mapping[str, AgentSettings], models: Sequence[ConfigReference]
) -> None:
    """Check that every model that is named is an alias, or belongs to an upstream."""
    aliases = [alias for alias, _ in list_aliases(upstreams)]
    for alias in aliases:
        if aliases.count(alias) > 1 or alias == DEMO:
            raise ValueError(f"upstreams: the alias {alias!r} would stand for two models; rename one")
    for name, agent in agents.items():
        needs_model = agent.fallbacks or (upstreams and name == "default")
        if needs_model and not agent.model:
            example = next(iter(upstreams), "UPSTREAM")
            raise ValueError(f'agents.{name}.model: is missing; set it, as in "{example}/MODEL"')
    for model in models:
        upstream, _, name = model.name.partition("/")
        if model.name and not name and model.name not in aliases:
            hint = _suggestion(model.name, aliases) or "it is no alias"
            raise ValueError(f'{model.key}: write {model.name!r} as "UPSTREAM/MODEL"; {hint}')
        if name and upstream not in upstreams:
            fix = _suggestion(upstream, upstreams) or f"add [upstreams.{upstream}]"
            raise ValueError(f"{model.key}: there is no upstream {upstream!r}; {fix}")


def check_tool_groups(agents: Mapping[str, AgentSettings], groups: Collection[str]) -> None:
    """Check that every `group:NAME` among an agent's tools exists."""
    for name, agent in agents.items():
        for pattern in (*agent.tools, *(agent.default_tools or ())):
            group = pattern.removeprefix("group:")
            if group != pattern and group not in groups:
                fix = _suggestion(group, groups) or "add it under [tool_groups]"
                raise ValueError(f"agents.{name}: there is no group of tools {group!r}; {fix}")


def check_senders(people: Sequence[ConfigReference], senders: Mapping[str, Collection[str]]) -> None:
    """Check that every automatic sender that is named in full, such as `job:standup`, exists."""
    for kind, known in senders.items():
        named = [person for person in people if person.name.startswith(f"{kind}:") and not is_glob(person.name)]
        check_names_exist(kind, [(person.key, person.name.partition(":")[2]) for person in named], known)


def check_roles(people: Sequence[ConfigReference], roles: Mapping[str, Sequence[str]]) -> None:
    """Check that no role holds another role, and that every role that is named exists."""
    for role, members in roles.items():
        if any(member.startswith("role:") for member in members):
            raise ValueError(f"roles.{role}: a role can't hold another; list its people")
    for person in people:
        role = person.name.removeprefix("role:")
        if role != person.name and role not in roles:
            fix = _suggestion(role, roles) or "add it under [roles]"
            raise ValueError(f"{person.key}: there is no role {role!r}; {fix}")


def check_identities(people: Mapping[str, Sequence[str]]) -> None:
    """Check that each identity under `[people]` is written in full, and belongs to one person."""
    owners: dict[str, str] = {}
    for name, identities in people.items():
        for identity in identities:
            if identity.startswith("role:") or is_glob(identity) or is_group(identity):
                raise ValueError(f"people.{name}: {identity!r} is not one identity; list each in full")
            if owners.setdefault(identity, name) != name:
                raise ValueError(f"people.{name}: {identity!r} is also under {owners[identity]}; keep one")


def check_quorums(rules: Sequence[Rule], directory: UserDirectory) -> None:
    """Check that each rule names enough approvers to reach its quorum."""
    for number, rule in enumerate(rules, 1):
        approvers = directory.count_people(rule.approvers)
        if rule.approvers and approvers is not None and approvers < rule.quorum:
            raise ValueError(f"rules[{number}].quorum: it needs {rule.quorum} people, and approvers has {approvers}")


def _suggestion(name: str, known: Collection[str]) -> str | None:
    similar = get_close_matches(name, list(known), n=1)
    return f"did you mean {similar[0]!r}?" if similar else None
