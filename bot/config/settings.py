"""The shape of threadhand.toml: the core's sections, and the model that joins them with the features' sections."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, Field, SecretStr, create_model, field_validator, model_validator

from agent.context.utility_model import UtilityModelSettings
from agent.dispatch.settings import ClusterSettings
from agent.llm.registry import DEMO
from agent.llm.settings import UpstreamSettings
from agent.llm.transcriber import VoiceSettings
from agent.matching.patterns import PlacePattern
from agent.net.settings import WebSettings
from agent.permissions.budgets import Budget
from agent.permissions.directory import AccessSettings, PersonPattern, UserDirectory, is_group
from agent.permissions.policy import Rule
from agent.profiles.instructions import variables_in
from agent.profiles.registry import PlaceProfile
from agent.profiles.settings import AgentSettings
from agent.projects.settings import NO_PROJECT, ProjectSettings
from agent.sandbox.settings import ShellSettings
from agent.tools.base import ToolPattern
from bot.config import cross_checks
from bot.config.accounts import platform_of
from bot.config.data_settings import BackupSettings, RetentionSettings
from bot.config.declarations import (
    ConfigReference,
    FeatureClasses,
    FeatureConfig,
    FeatureDeclarations,
    ReferenceKind,
    references,
)
from bot.config.field_types import Name, TimeZoneName
from bot.config.http_settings import HttpSettings
from bot.config.monitoring import LogSettings, TraceSettings, WarningSettings
from bot.config.place_settings import FileSettings, PlaceSettings
from channels.matrix.settings import MatrixSettings
from channels.slack.settings import SlackSettings

_CORE_TOOL_GROUPS = {"files": ("read_attachment", "send_file"), "agents": ("list_agents", "invoke_agent")}


class Settings(BaseModel, extra="forbid", frozen=True, defer_build=True):
    """The core's settings. A loaded config is an instance of the subclass that `settings_model` makes."""

    features: ClassVar[FeatureClasses] = ()
    """The features whose sections this model has."""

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
    tasks: UtilityModelSettings = UtilityModelSettings()
    budgets: tuple[Budget, ...] = ()
    places: dict[PlacePattern, PlaceSettings] = {}
    files: FileSettings = FileSettings()
    voice: VoiceSettings = VoiceSettings()
    rules: tuple[Rule, ...] = ()
    slack: SlackSettings | None = None
    matrix: MatrixSettings | None = None
    projects: dict[Name, ProjectSettings] = {}
    shell: ShellSettings = ShellSettings()
    web: WebSettings = WebSettings()
    extensions: dict[Name, dict[str, Any]] = {}

    @field_validator("database")
    @classmethod
    def _check_postgres_url(cls, url: SecretStr | None) -> SecretStr | None:
        schemes = ("postgresql://", "postgres://", "postgresql+psycopg://")
        if url is not None and not url.get_secret_value().startswith(schemes):
            raise ValueError('write it like "postgresql://user@host/db", or leave it out to use SQLite')
        return url

    @field_validator("secret_keys")
    @classmethod
    def _check_key_length(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if any(len(key) < 32 for key in keys):
            raise ValueError("a key needs at least 32 random characters; `openssl rand -hex 32` makes one")
        return keys

    @field_validator("projects")
    @classmethod
    def _check_reserved_project_name(cls, projects: dict[str, ProjectSettings]) -> dict[str, ProjectSettings]:
        if NO_PROJECT in projects:
            raise ValueError(f"`!project {NO_PROJECT}` leaves a project, so none can have that name; rename it")
        return projects

    @field_validator("agents")
    @classmethod
    def _add_default_agent(cls, agents: dict[str, AgentSettings]) -> dict[str, AgentSettings]:
        if "default" not in agents and (typo := get_close_matches("default", agents, n=1, cutoff=0.8)):
            raise ValueError(f"{typo[0]!r} is too like a slip; did you mean default?")
        return {"default": AgentSettings()} | agents

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        people = self.references_to("person")
        cross_checks.check_models(self.upstreams, self.agents, self.references_to("model"))
        cross_checks.check_names_exist("agent", self._names_of("agent"), self.agents)
        cross_checks.check_tool_groups(self.agents, self.all_tool_groups)
        cross_checks.check_names_exist("project", self._names_of("project"), self.projects)
        for declared in self.declarations:
            cross_checks.check_senders(people, declared.senders)
        cross_checks.check_roles(people, self.roles)
        cross_checks.check_identities(self.people)
        cross_checks.check_quorums(self.rules, UserDirectory(self.access, self.people, self.roles))
        return self

    @property
    def declarations(self) -> list[FeatureDeclarations]:
        """What each feature declares about its own sections."""
        return [feature.declare(self) for feature in self.features]

    def references_to(self, kind: ReferenceKind) -> list[ConfigReference]:
        """Return the settings, the core's and the features', that name something of this kind."""
        of_features = [reference for declared in self.declarations for reference in declared.references]
        return [reference for reference in (*self._core_references(), *of_features) if reference.kind == kind]

    @property
    def platforms(self) -> dict[str, str]:
        """The first account of each platform that is configured."""
        accounts = list(self.slack.apps if self.slack else ())
        if self.matrix:
            accounts.append("matrix")
        return {platform_of(account): account for account in reversed(accounts)}

    @property
    def groups(self) -> set[str]:
        """The platforms' user groups that the config names."""
        return {person.name for person in self.references_to("person") if is_group(person.name)}

    @property
    def names_places_by_title(self) -> bool:
        """Whether the config uses a Slack channel's title, so that the bot has to look titles up."""
        instructions = [place.instructions for place in self.places.values()]
        for agent in self.agents.values():
            instructions += [agent.instructions, *agent.snippets.values()]
        in_settings = any("slack:#" in place.name for place in self.references_to("place"))
        return in_settings or "place" in variables_in(" ".join(instructions))

    @property
    def all_tool_groups(self) -> dict[str, tuple[str, ...]]:
        """The tools of each `group:NAME`. The operator's own group replaces a built-in group of the same name."""
        groups: dict[str, tuple[str, ...]] = dict(_CORE_TOOL_GROUPS)
        for declared in self.declarations:
            for name, tools in declared.tool_groups.items():
                groups[name] = (*groups.get(name, ()), *tools)
        return groups | self.tool_groups

    @property
    def other_models(self) -> list[str]:
        """The chat models that the config names apart from the agents' own."""
        models = [self.tasks.model, *(budget.cheaper_model for budget in self.budgets)]
        return [model for model in models if model]

    @property
    def place_profiles(self) -> dict[str, PlaceProfile]:
        """The agents and instructions of each place, by its pattern. The last pattern matches every place."""
        named = {agent.name for agent in self.references_to("agent")}
        # An agent that nothing names can only be meant for `!agent`. It is not offered if that would let people get
        # round a rule for the default agent.
        default_has_rule = any("default" in (rule.agents or ()) for rule in self.rules)
        unnamed = [] if default_has_rule else [name for name in self.agents if name not in named]
        profiles = {}
        for pattern, place in (self.places | {"*": self.places.get("*", PlaceSettings())}).items():
            choices: Sequence[str] = place.agents or ()
            if place.agents is None and place.agent == "default":
                choices = unnamed
            profiles[pattern] = PlaceProfile(tuple(dict.fromkeys([place.agent, *choices])), place.instructions)
        return profiles

    def _names_of(self, kind: ReferenceKind) -> list[tuple[str, str]]:
        return [(reference.key, reference.name) for reference in self.references_to(kind)]

    def _core_references(self) -> Iterator[ConfigReference]:
        yield from references("access.users", "person", self.access.users)
        yield from references("access.admins", "person", self.access.admins)
        yield from references("access.blocked", "person", self.access.blocked)
        yield from references("access.places", "place", self.access.places)
        yield from references("tasks.model", "model", self.tasks.model)
        yield from references("voice.model", "model", self.voice.model)
        for name, members in self.roles.items():
            yield from references(f"roles.{name}", "person", members)
        for name, agent in self.agents.items():
            yield from references(f"agents.{name}.model", "model", None if agent.model == DEMO else agent.model)
            yield from references(f"agents.{name}.fallbacks", "model", agent.fallbacks)
            yield from references(f"agents.{name}.models", "model", [model for model in agent.models if model != "*"])
        for name, place in self.places.items():
            yield from references("places", "place", name)
            yield from references(f"places.{name}.agent", "agent", place.agent)
            yield from references(f"places.{name}.agents", "agent", place.agents)
            yield from references(f"places.{name}.project", "project", place.project)
        for number, rule in enumerate(self.rules, 1):
            yield from references(f"rules[{number}].agents", "agent", rule.agents)
            yield from references(f"rules[{number}].users", "person", rule.users)
            yield from references(f"rules[{number}].approvers", "person", rule.approvers)
            yield from references(f"rules[{number}].places", "place", rule.places)
        for number, budget in enumerate(self.budgets, 1):
            yield from references(f"budgets[{number}].cheaper_model", "model", budget.cheaper_model)
            yield from references(f"budgets[{number}].users", "person", budget.users)
            yield from references(f"budgets[{number}].places", "place", budget.places)
        for name, project in self.projects.items():
            yield from references(f"projects.{name}.users", "person", project.users)


def settings_model(features: FeatureClasses) -> type[Settings]:
    """Return the model of the whole file: a subclass of `Settings` and of every feature's `config_model`."""
    models = [feature.config_model for feature in features if feature.config_model is not FeatureConfig]
    # pydantic takes the fields of the last base first. The core's come first, so a feature's validator can read them.
    bases: tuple[Any, ...] = (*reversed(models), Settings)
    joined: type[Settings] = create_model("Settings", __base__=bases)
    joined.features = tuple(features)
    return joined
