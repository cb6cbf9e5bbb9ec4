"""The shape of threadhand.toml. Each part owns its section; the checks here are those that span two."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, SecretStr, ValidationInfo, field_validator, model_validator

from agent.context.utility_model import TaskSettings
from agent.dispatch.settings import ClusterSettings
from agent.llm.registry import DEMO, list_aliases
from agent.llm.settings import UpstreamSettings
from agent.llm.transcriber import VoiceSettings
from agent.matching.patterns import PlacePattern
from agent.net.settings import WebSettings
from agent.permissions.budgets import Budget
from agent.permissions.directory import AccessSettings, PersonPattern, UserDirectory, is_glob, is_group
from agent.permissions.policy import Rule
from agent.profiles.instructions import variables_in
from agent.profiles.registry import PlaceProfile
from agent.profiles.settings import AgentSettings
from agent.projects.settings import NO_PROJECT, ProjectSettings
from agent.sandbox.settings import ShellSettings
from agent.tools.base import ToolPattern
from bot.config.accounts import platform_of
from bot.config.data_settings import BackupSettings, RetentionSettings
from bot.config.field_types import Name, TimeZoneName
from bot.config.http_settings import HttpSettings
from bot.config.monitoring import LogSettings, TraceSettings, WarningSettings
from bot.config.place_settings import FileSettings, PlaceSettings
from bot.features.automation.settings import AutomationSettings, JobSettings, WebhookSettings, WorkflowSettings
from bot.features.browser.settings import BrowserSettings
from bot.features.custom_tools.settings import CustomToolSettings
from bot.features.knowledge.settings import KnowledgeSettings
from bot.features.mcp.settings import McpSettings, ServerName
from bot.features.remote_agents.settings import RemoteAgentSettings
from bot.features.skills.loader import SkillSettings
from bot.features.subagents.service import SubagentSettings
from bot.features.wasm.settings import WasmSettings
from channels.matrix.settings import MatrixSettings
from channels.slack.settings import SlackSettings

_TOOL_GROUPS = {
    "files": ("read_attachment", "send_file"),
    "folder": ("read_file", "list_files", "search_files", "share_file", "write_file", "edit_file"),
    "git": ("show_changes", "open_pull_request"),
    "web": ("web_fetch", "web_search"),
    "memory": ("remember", "recall", "forget", "search_history"),
    "chat": ("read_channel", "search_messages", "post_message"),
    "subagents": ("spawn", "fork", "await", "list_subagents", "steer_subagent", "stop_subagent"),
    "agents": ("list_agents", "invoke_agent"),
}


class Settings(BaseModel, extra="forbid", frozen=True):
    data_dir: Path = Path("data")
    database: SecretStr | None = None
    cluster: ClusterSettings = ClusterSettings()
    backlog: int = Field(default=100, ge=1)
    secret_keys: tuple[SecretStr, ...] = ()
    timezone: TimeZoneName = "UTC"
    http: HttpSettings = HttpSettings()
    log: LogSettings = LogSettings()
    warnings: WarningSettings = WarningSettings()
    traces: TraceSettings = TraceSettings()
    retention: RetentionSettings = RetentionSettings()
    backup: BackupSettings = BackupSettings()
    access: AccessSettings = AccessSettings()
    people: dict[str, tuple[PersonPattern, ...]] = {}
    roles: dict[str, tuple[PersonPattern, ...]] = {}
    upstreams: dict[Name, UpstreamSettings] = {}
    agents: dict[str, AgentSettings] = {"default": AgentSettings()}
    tool_groups: dict[Name, tuple[ToolPattern, ...]] = {}
    tasks: TaskSettings = TaskSettings()
    budgets: tuple[Budget, ...] = ()
    places: dict[PlacePattern, PlaceSettings] = {}
    files: FileSettings = FileSettings()
    voice: VoiceSettings = VoiceSettings()
    mcp: dict[ServerName, McpSettings] = {}
    tools: dict[Name, CustomToolSettings] = {}
    knowledge: dict[Name, KnowledgeSettings] = {}
    rules: tuple[Rule, ...] = ()
    slack: SlackSettings | None = None
    matrix: MatrixSettings | None = None
    projects: dict[Name, ProjectSettings] = {}
    shell: ShellSettings = ShellSettings()
    web: WebSettings = WebSettings()
    browser: BrowserSettings = BrowserSettings()
    remote_agents: dict[Name, RemoteAgentSettings] = {}
    wasm: WasmSettings | None = None
    skills: SkillSettings = SkillSettings()
    extensions: dict[Name, dict[str, Any]] = {}
    subagents: SubagentSettings = SubagentSettings()
    automation: AutomationSettings = AutomationSettings()
    webhooks: dict[Name, WebhookSettings] = {}
    jobs: dict[Name, JobSettings] = {}
    workflows: dict[Name, WorkflowSettings] = {}

    @field_validator("jobs")
    @classmethod
    def _in_the_default_zone(cls, jobs: dict[str, JobSettings], info: ValidationInfo) -> dict[str, JobSettings]:
        default = {"timezone": info.data.get("timezone", "UTC")}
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

    @field_validator("secret_keys")
    @classmethod
    def _long_enough(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if any(len(each) < 32 for each in keys):
            raise ValueError("a key needs at least 32 random characters; `openssl rand -hex 32` makes one")
        return keys

    @field_validator("projects")
    @classmethod
    def _none_is_free(cls, projects: dict[str, ProjectSettings]) -> dict[str, ProjectSettings]:
        if NO_PROJECT in projects:
            raise ValueError(f"`!project {NO_PROJECT}` leaves a project, so none can have that name; rename it")
        return projects

    @field_validator("agents")
    @classmethod
    def _with_default(cls, agents: dict[str, AgentSettings]) -> dict[str, AgentSettings]:
        if "default" not in agents and (slip := get_close_matches("default", agents, n=1, cutoff=0.8)):
            raise ValueError(f"{slip[0]!r} is too like a slip; did you mean default?")
        return {"default": AgentSettings()} | agents

    @property
    def platforms(self) -> dict[str, str]:
        """For each platform that is set up, its first account."""
        accounts = list(self.slack.apps if self.slack else ())
        if self.matrix:
            accounts.append("matrix")
        return {platform_of(account): account for account in reversed(accounts)}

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
        in_budgets = (each for budget in self.budgets for each in budget.places or ())
        in_knowledge = (each for folder in self.knowledge.values() for each in folder.places or ())
        named = (*self.places, *(self.access.places or ()), *in_rules, *in_jobs, *in_budgets, *in_knowledge)
        texts = [each.instructions for each in self.places.values()]
        texts += [text for agent in self.agents.values() for text in (agent.instructions, *agent.snippets.values())]
        return any("slack:#" in each for each in named) or "place" in variables_in(" ".join(texts))

    @property
    def all_tool_groups(self) -> dict[str, tuple[str, ...]]:
        knowledge = tuple(tool for name, each in self.knowledge.items() for tool in each.tool_names(name))
        ours = _TOOL_GROUPS | {"knowledge": knowledge}
        return ours | {name: (*ours.get(name, ()), f"{name}__*") for name in self.mcp} | self.tool_groups

    @property
    def other_models(self) -> list[str]:
        """Those that are not an agent's."""
        return list(filter(None, (self.tasks.model, *(each.cheaper_model for each in self.budgets))))

    @property
    def place_profiles(self) -> dict[str, PlaceProfile]:
        """With a last one that fits everywhere."""
        named = {agent for _, agent in self._agents_named}
        # What nothing else names can only be meant for `!agent`. It must be no way around a rule for the default one.
        guarded = any("default" in (rule.agents or ()) for rule in self.rules)
        free = [name for name in self.agents if name not in named and not guarded]
        profiles = {}
        for pattern, place in (self.places | {"*": self.places.get("*", PlaceSettings())}).items():
            others = place.agents if place.agents is not None else free if place.agent == "default" else ()
            profiles[pattern] = PlaceProfile(tuple(dict.fromkeys([place.agent, *others])), place.instructions)
        return profiles

    @property
    def _parts_with_agents(self) -> dict[str, Any]:
        parts: dict[str, Any] = {f"places.{name}": place for name, place in self.places.items()} | self._automata
        for name, workflow in self.workflows.items():
            parts[f"workflows.{name}"] = workflow
            parts |= {f"workflows.{name}.steps[{n}]": step for n, step in enumerate(workflow.steps, 1)}
        return parts

    @property
    def _agents_named(self) -> list[tuple[str, str | None]]:
        uses = [(f"{key}.agent", part.agent) for key, part in self._parts_with_agents.items()]
        uses += [(f"places.{name}.agents", each) for name, place in self.places.items() for each in place.agents or ()]
        uses += [(f"knowledge.{name}.agents", each) for name, k in self.knowledge.items() for each in k.agents or ()]
        return uses + [
            (f"rules[{n}].agents", each) for n, rule in enumerate(self.rules, 1) for each in rule.agents or ()
        ]

    @property
    def _automata(self) -> dict[str, WebhookSettings | JobSettings]:
        routes = {f"webhooks.{name}": route for name, route in self.webhooks.items()}
        return {**routes, **{f"jobs.{name}": job for name, job in self.jobs.items()}}

    @property
    def _people_named(self) -> dict[str, tuple[str, ...]]:
        uses = {"access.users": self.access.users, "access.admins": self.access.admins}
        uses["access.blocked"] = self.access.blocked
        for number, rule in enumerate(self.rules, 1):
            uses |= {f"rules[{number}].users": rule.users or (), f"rules[{number}].approvers": rule.approvers}
        uses |= {f"workflows.{name}.users": each.users for name, each in self.workflows.items()}
        uses |= {f"budgets[{number}].users": each.users or () for number, each in enumerate(self.budgets, 1)}
        uses |= {f"knowledge.{name}.experts": each.experts for name, each in self.knowledge.items()}
        return uses | {f"projects.{name}.users": each.users for name, each in self.projects.items()}

    @model_validator(mode="after")
    def _models_have_upstreams(self) -> Self:
        aliases = [alias for alias, _ in list_aliases(self.upstreams)]
        if twice := next((each for each in aliases if aliases.count(each) > 1 or each == DEMO), None):
            raise ValueError(f"upstreams: the alias {twice!r} would stand for two models; rename one")
        uses = [("tasks.model", self.tasks.model), ("voice.model", self.voice.model)]
        uses += [(f"budgets[{n}].cheaper_model", each.cheaper_model) for n, each in enumerate(self.budgets, 1)]
        uses += [(f"knowledge.{name}.embedding_model", k.embedding_model) for name, k in self.knowledge.items()]
        for name, agent in self.agents.items():
            if not agent.model and (agent.fallbacks or (self.upstreams and name == "default")):
                example = next(iter(self.upstreams), "UPSTREAM")
                raise ValueError(f'agents.{name}.model: is missing; set it, as in "{example}/MODEL"')
            if agent.model != DEMO:
                uses.append((f"agents.{name}.model", agent.model))
            uses += [(f"agents.{name}.fallbacks", each) for each in agent.fallbacks]
            uses += [(f"agents.{name}.models", each) for each in agent.models if each != "*"]
        for key, model in uses:
            upstream, _, name = (model or "").partition("/")
            if model and not name and model not in aliases:
                raise ValueError(
                    f'{key}: write {model!r} as "UPSTREAM/MODEL"; {_nearest(model, aliases) or "it is no alias"}'
                )
            if name and upstream not in self.upstreams:
                mend = _nearest(upstream, list(self.upstreams)) or f"add [upstreams.{upstream}]"
                raise ValueError(f"{key}: there is no upstream {upstream!r}; {mend}")
        return self

    @model_validator(mode="after")
    def _what_is_named_exists(self) -> Self:
        _must_exist("agent", self._agents_named, self.agents)
        for name, agent in self.agents.items():
            for each in (*agent.tools, *(agent.default_tools or ())):
                if each.startswith("group:") and (group := each.removeprefix("group:")) not in self.all_tool_groups:
                    mend = _nearest(group, list(self.all_tool_groups)) or "add it under [tool_groups]"
                    raise ValueError(f"agents.{name}: there is no group of tools {group!r}; {mend}")
        projects = ((f"{key}.project", getattr(part, "project", None)) for key, part in self._parts_with_agents.items())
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
        directory = UserDirectory(self.access, self.people, self.roles)
        for number, rule in enumerate(self.rules, 1):
            most = directory.count_people(rule.approvers)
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
