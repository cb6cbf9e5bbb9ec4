"""The agents, each with its settings, its model and its tools, and what a session makes of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from fnmatch import fnmatchcase

from sqlalchemy import Connection

from agent.context.sizes import BYTES_PER_TOKEN, DEFAULT_WINDOW, ContextWindow
from agent.context.utility_model import TaskSettings, UtilityModel
from agent.hooks.runner import HookRunner
from agent.llm.base import Model, UsageTracker
from agent.llm.registry import DEMO, ModelRegistry
from agent.matching.patterns import place_matches
from agent.permissions.budgets import BudgetStatus
from agent.permissions.visibility import ContentVisibility
from agent.profiles.instructions import fill_variables
from agent.profiles.settings import AgentSettings
from agent.projects.registry import ProjectRegistry
from agent.tools.toolbox import Toolbox
from agent.util import formatting, model_texts
from bot.features.memory.service import MemoryService
from storage.records import Person, Session, SessionKind, SessionOverrides, Turn


@dataclass(frozen=True)
class Agent:
    name: str
    settings: AgentSettings
    """With the `model` and the `fallbacks` that it has in fact."""
    model: Model
    toolbox: Toolbox
    choices: SessionOverrides = field(default_factory=SessionOverrides)
    reader: Model | None = None
    """If not `model`, the one for a session that can only read."""

    @property
    def snippets(self) -> list[str]:
        """Those that are on, in the config's order."""
        on = dict.fromkeys(self.settings.default_snippets, True) | {s[1:]: s[0] == "+" for s in self.choices.snippets}
        return [name for name in self.settings.snippets if on.get(name)]

    def window(self, bytes_per_token: float | None = None) -> ContextWindow:
        tokens = min(filter(None, (self.settings.context_tokens, self.model.window)), default=DEFAULT_WINDOW)
        return ContextWindow(tokens, self.settings.parameters.max_tokens, bytes_per_token or BYTES_PER_TOKEN)

    @property
    def max_result_chars(self) -> int:
        return min(self.settings.max_result_chars, self.window().request_bytes // 4)


@dataclass(frozen=True)
class PlaceProfile:
    agents: tuple[str, ...] = ("default",)
    """Its own, and then those that people may choose."""
    instructions: str = ""


@dataclass(frozen=True)
class AgentRegistry:
    agents: Mapping[str, Agent]
    models: ModelRegistry = field(default_factory=ModelRegistry)
    task_settings: TaskSettings = field(default_factory=TaskSettings)
    places: Mapping[str, PlaceProfile] = field(default_factory=dict)
    """Each under its pattern. The first that fits applies."""
    projects: ProjectRegistry = field(default_factory=ProjectRegistry)
    zone: tzinfo = UTC
    needs_prices: bool = False
    """Whether a budget in money could be dodged by choosing a model of no known price."""
    hooks: HookRunner = field(default_factory=HookRunner)
    memory: MemoryService | None = None

    def place_profile(self, names: Sequence[str]) -> PlaceProfile:
        return next(
            (place for pattern, place in self.places.items() if place_matches(names, [pattern])), PlaceProfile()
        )

    def agent_for(self, session: Session, turn: Turn | None = None) -> Agent:
        """A choice that the config no longer allows has no effect. For an agent that is gone there is the place's."""
        allowed = self.place_profile(session.places).agents
        if turn and turn.agent:
            return self.agents.get(turn.agent) or self.agents[allowed[0]]
        name = session.choices.agent if session.choices.agent in allowed else session.agent
        agent = replace(self.agents.get(name) or self.agents[allowed[0]], choices=session.choices)
        if agent.reader and session.kind is not SessionKind.TASK:
            return replace(agent, model=agent.reader)
        if session.choices.model and self.allows_model(agent, session.choices.model):
            return replace(agent, model=self.models.with_fallbacks([session.choices.model, *agent.settings.fallbacks]))
        return agent

    def within_budget(self, agent: Agent, over: BudgetStatus | None) -> Agent | None:
        """What a used-up budget leaves of it: nothing, or the cheaper model with no fallbacks, which cost more."""
        if not over:
            return agent
        cheaper = None if agent.settings.runner else over.budget.cheaper_model
        return replace(agent, model=self.models.with_fallbacks([cheaper])) if cheaper else None

    def allows_model(self, agent: Agent, full_name: str) -> bool:
        if agent.settings.runner or full_name.partition("/")[0] not in self.models.upstreams:
            return False
        named = [*map(self.models.full_name, (agent.settings.model or DEMO, *agent.settings.fallbacks))]
        named += map(self.models.full_name, agent.settings.models)
        if full_name in named or not any(fnmatchcase(full_name, each) for each in named):
            return full_name in named
        upstream, _, model = full_name.partition("/")
        return not self.needs_prices or self.models.upstreams[upstream].model_settings(model).prices is not None

    def utility_model(self, agent: Agent, tab: UsageTracker) -> UtilityModel:
        """On the agent's own model they take its `extra` along, which may say where its data can go."""
        settings = self.task_settings
        if settings.model:
            return UtilityModel(
                self.models.with_fallbacks([settings.model]), DEFAULT_WINDOW, settings.timeout, tab, settings.parameters
            )
        parameters = settings.parameters.model_copy(
            update={"extra": agent.settings.parameters.extra | settings.parameters.extra}
        )
        return UtilityModel(agent.model, agent.window().tokens, settings.timeout, tab, parameters)

    @property
    def visibility(self) -> ContentVisibility:
        return ContentVisibility(self.projects.directory, self.projects.refusal_reason)

    def instructions(
        self, conn: Connection, agent: Agent, session: Session, authors: Sequence[Person], at: float
    ) -> str:
        """From the general to the particular. It seldom changes within a turn, so a cache still fits."""
        written = self.written(agent, session, authors, at)
        project = self.projects.instructions(conn, session, authors)
        memory = self.memory if agent.toolbox.is_on("recall", agent.choices.tools) else None
        memories = memory.briefing(conn, session, authors, at) if memory else ""
        return formatting.paragraphs(
            model_texts.GROUND_RULES, written, project, memories, model_texts.session_role_note(session)
        )

    def written(self, agent: Agent, session: Session, authors: Sequence[Person], at: float) -> str:
        """The instructions that the config has."""
        snippets = (agent.settings.snippets[name] for name in agent.snippets)
        written = formatting.paragraphs(
            agent.settings.instructions, self.place_profile(session.places).instructions, *snippets
        )
        if "{{" not in written:
            return written
        day = f"{datetime.fromtimestamp(at, self.zone):%A %Y-%m-%d}"
        return fill_variables(written, {"date": day, "place": _place_name(session.places), "person": authors[0].name})


def _place_name(names: Sequence[str]) -> str:
    if any(each.endswith(":dm") for each in names):
        return "a direct message"
    return next((each.partition(":")[2] for each in names if ":#" in each), names[0] if names else "")
