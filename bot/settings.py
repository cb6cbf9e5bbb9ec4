"""The shape of threadhand.toml. Each part owns its section; the checks here are those that span two."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, SecretStr, ValidationInfo, field_validator, model_validator

from agent.mcp.settings import McpSettings, ServerName
from agent.models.settings import UpstreamSettings
from agent.permissions.directory import AccessSettings, Directory, PersonPattern, is_glob, is_group
from agent.permissions.matching import PlacePattern
from agent.permissions.rules import Rule
from agent.projects import ProjectSettings
from agent.settings import AgentSettings
from agent.subagents import SubagentSettings
from bot.automation.settings import AutomationSettings, JobSettings, Name, RouteSettings, WorkflowSettings
from bot.bridge.settings import FileSettings, PlaceSettings
from bot.http.settings import HttpSettings
from channels.matrix.settings import MatrixSettings
from channels.slack.settings import SlackSettings

DEMO = "demo"


class Settings(BaseModel, extra="forbid", frozen=True):
    data_dir: Path = Path("data")
    database: SecretStr | None = None
    http: HttpSettings = HttpSettings()
    access: AccessSettings = AccessSettings()
    people: dict[str, tuple[PersonPattern, ...]] = {}
    roles: dict[str, tuple[PersonPattern, ...]] = {}
    upstreams: dict[str, UpstreamSettings] = {}
    agents: dict[str, AgentSettings] = {"default": AgentSettings()}
    places: dict[PlacePattern, PlaceSettings] = {}
    files: FileSettings = FileSettings()
    mcp: dict[ServerName, McpSettings] = {}
    rules: tuple[Rule, ...] = ()
    slack: SlackSettings | None = None
    matrix: MatrixSettings | None = None
    projects: dict[Name, ProjectSettings] = {}
    subagents: SubagentSettings = SubagentSettings()
    automation: AutomationSettings = AutomationSettings()
    webhooks: dict[Name, RouteSettings] = {}
    jobs: dict[Name, JobSettings] = {}
    workflows: dict[Name, WorkflowSettings] = {}

    @field_validator("jobs")
    @classmethod
    def _in_the_default_zone(cls, jobs: dict[str, JobSettings], info: ValidationInfo) -> dict[str, JobSettings]:
        default = {"timezone": info.data.get("automation", AutomationSettings()).timezone}
        return {
            name: job if "timezone" in job.model_fields_set else job.model_copy(update=default)
            for name, job in jobs.items()
        }

    @field_validator("database")
    @classmethod
    def _postgres_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not url.get_secret_value().startswith(
            ("postgresql://", "postgres://", "postgresql+psycopg://")
        ):
            raise ValueError('write it like "postgresql://user@host/db", or leave it out to use SQLite')
        return url

    @field_validator("agents")
    @classmethod
    def _with_default(cls, agents: dict[str, AgentSettings]) -> dict[str, AgentSettings]:
        if "default" not in agents and (slip := get_close_matches("default", agents, n=1, cutoff=0.8)):
            raise ValueError(f"{slip[0]!r} is too like a slip; did you mean default?")
        return {"default": AgentSettings()} | agents

    @property
    def platforms(self) -> dict[str, str]:
        """For each platform that is set up, its first account."""
        accounts = [*(self.slack.apps if self.slack else ()), *["matrix"] * bool(self.matrix)]
        return {account.partition(".")[0]: account for account in reversed(accounts)}

    @property
    def groups(self) -> set[str]:
        """The user groups that are named anywhere."""
        return {
            each
            for patterns in (*self._people_named.values(), *self.roles.values())
            for each in patterns
            if is_group(each)
        }

    @property
    def names_places_by_title(self) -> bool:
        in_rules = (each for rule in self.rules for each in rule.places or ())
        in_jobs = (job.deliver_to or "" for job in self.jobs.values())
        return any("slack:#" in each for each in (*self.places, *(self.access.places or ()), *in_rules, *in_jobs))

    @property
    def _automata(self) -> dict[str, RouteSettings | JobSettings]:
        routes = {f"webhooks.{name}": route for name, route in self.webhooks.items()}
        return {**routes, **{f"jobs.{name}": job for name, job in self.jobs.items()}}

    @property
    def _people_named(self) -> dict[str, tuple[str, ...]]:
        uses = {"access.users": self.access.users, "access.admins": self.access.admins}
        for number, rule in enumerate(self.rules, 1):
            uses |= {f"rules[{number}].users": rule.users or (), f"rules[{number}].approvers": rule.approvers}
        uses |= {f"workflows.{name}.users": each.users for name, each in self.workflows.items()}
        return uses | {f"projects.{name}.users": each.users for name, each in self.projects.items()}

    @model_validator(mode="after")
    def _models_have_upstreams(self) -> Self:
        for agent_name, agent in self.agents.items():
            if not agent.model and (agent.fallbacks or (self.upstreams and agent_name == "default")):
                example = next(iter(self.upstreams), "UPSTREAM")
                raise ValueError(f'agents.{agent_name}.model: is missing; set it, as in "{example}/MODEL"')
            named = [("model", agent.model)] if agent.model and agent.model != DEMO else []
            for key, model in [*named, *(("fallbacks", fallback) for fallback in agent.fallbacks)]:
                upstream, _, name = model.partition("/")
                if not name:
                    raise ValueError(f'agents.{agent_name}.{key}: write {model!r} as "UPSTREAM/MODEL"')
                if upstream not in self.upstreams:
                    mend = _nearest(upstream, list(self.upstreams)) or f"add [upstreams.{upstream}]"
                    raise ValueError(f"agents.{agent_name}.{key}: there is no upstream {upstream!r}; {mend}")
        return self

    @model_validator(mode="after")
    def _what_is_named_exists(self) -> Self:
        parts: dict[str, Any] = {f"places.{name}": place for name, place in self.places.items()} | self._automata
        for name, workflow in self.workflows.items():
            parts[f"workflows.{name}"] = workflow
            parts |= {f"workflows.{name}.steps[{n}]": step for n, step in enumerate(workflow.steps, 1)}
        agents = [(f"{key}.agent", part.agent) for key, part in parts.items()]
        agents += [(f"rules[{n}].agents", each) for n, rule in enumerate(self.rules, 1) for each in rule.agents or ()]
        _must_exist("agent", agents, self.agents)
        projects = ((f"{key}.project", getattr(part, "project", None)) for key, part in parts.items())
        _must_exist("project", projects, self.projects)
        flows = [(f"{key}.workflows", name) for key, each in self._automata.items() for name in each.workflows]
        _must_exist("workflow", flows, self.workflows)
        if twice := next((use for use in flows if flows.count(use) > 1), None):
            raise ValueError(f"{twice[0]}: {twice[1]!r} is there twice; list it once")
        people = [*self._people_named.items(), *((f"roles.{name}", each) for name, each in self.roles.items())]
        named = [(key, each.partition(":")) for key, patterns in people for each in patterns if not is_glob(each)]
        for kind, known in (("webhook", self.webhooks), ("job", self.jobs)):
            _must_exist(kind, ((key, name) for key, (prefix, _, name) in named if prefix == kind), known)
        return self

    @model_validator(mode="after")
    def _roles_exist(self) -> Self:
        for key, patterns in self._people_named.items():
            for role in (p.removeprefix("role:") for p in patterns if p.startswith("role:")):
                if role not in self.roles:
                    mend = _nearest(role, list(self.roles)) or "add it under [roles]"
                    raise ValueError(f"{key}: there is no role {role!r}; {mend}")
        for role, members in self.roles.items():
            if any(member.startswith("role:") for member in members):
                raise ValueError(f"roles.{role}: a role can't hold another; list its people")
        return self

    @model_validator(mode="after")
    def _identities_are_one_person(self) -> Self:
        owners: dict[str, str] = {}
        for name, identities in self.people.items():
            for identity in identities:
                if identity.startswith("role:") or is_glob(identity) or is_group(identity):
                    raise ValueError(f"people.{name}: {identity!r} is not one identity; list each in full")
                if owners.setdefault(identity, name) != name:
                    raise ValueError(f"people.{name}: {identity!r} is also under {owners[identity]}; keep one")
        return self

    @model_validator(mode="after")
    def _quorums_can_be_met(self) -> Self:
        directory = Directory(self.access, self.people, self.roles)
        for number, rule in enumerate(self.rules, 1):
            most = directory.most_people(rule.approvers)
            if rule.approvers and most is not None and most < rule.quorum:
                raise ValueError(f"rules[{number}].quorum: it needs {rule.quorum} people, and approvers has {most}")
        return self


def _must_exist(kind: str, uses: Iterable[tuple[str, str | None]], known: Collection[str]) -> None:
    for key, name in uses:
        if name is not None and name not in known:
            mend = _nearest(name, list(known)) or f"add [{kind}s.{name}]"
            raise ValueError(f"{key}: there is no {kind} {name!r}; {mend}")


def _nearest(name: str, known: list[str]) -> str | None:
    return next((f"did you mean {near!r}?" for near in get_close_matches(name, known, n=1)), None)
