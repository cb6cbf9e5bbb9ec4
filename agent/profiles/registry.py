"""The configured agents, and the choice of the agent and the model for a session."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import UTC, tzinfo
from fnmatch import fnmatchcase

from agent.context.sizes import BYTES_PER_TOKEN, DEFAULT_WINDOW, ContextWindow
from agent.context.utility_model import UtilityModel, UtilityModelSettings
from agent.llm.base import Model, UsageTracker
from agent.llm.registry import DEMO, ModelRegistry
from agent.matching.patterns import place_matches
from agent.permissions.budgets import BudgetStatus
from agent.permissions.visibility import ContentVisibility
from agent.profiles.settings import AgentSettings
from agent.projects.registry import ProjectRegistry
from agent.tools.toolbox import Toolbox
from storage.records import Session, SessionKind, SessionOverrides, Turn


@dataclass(frozen=True)
class Agent:
    """One configured agent, with its settings, its model and its tools."""

    name: str
    settings: AgentSettings
    """The agent's settings, with `model` and `fallbacks` set to those that it really uses."""
    model: Model
    toolbox: Toolbox
    _: KW_ONLY
    choices: SessionOverrides = field(default_factory=SessionOverrides)
    """What people have changed about the agent in one session, such as with `!model` or `!tools`."""
    reader: Model | None = None
    """The model for a review or a chat session, if it differs from `model`, as it does for an agent with a runner."""

    @property
    def snippets(self) -> list[str]:
        """The names of the instruction snippets that are switched on, in the config's order."""
        switched = {switch[1:]: switch[0] == "+" for switch in self.choices.snippets}
        is_on = dict.fromkeys(self.settings.default_snippets, True) | switched
        return [name for name in self.settings.snippets if is_on.get(name)]

    def window(self, bytes_per_token: float | None = None) -> ContextWindow:
        """Return the model's context window, limited by the setting `context_tokens`."""
        tokens = min(filter(None, (self.settings.context_tokens, self.model.window)), default=DEFAULT_WINDOW)
        return ContextWindow(tokens, self.settings.parameters.max_tokens, bytes_per_token or BYTES_PER_TOKEN)

    @property
    def max_result_chars(self) -> int:
        """How much of one tool result the model gets: the setting, or less if the window is small."""
        return min(self.settings.max_result_chars, self.window().request_bytes // 4)


@dataclass(frozen=True)
class PlaceProfile:
    """The agents and the extra instructions that the config gives to a place."""

    agents: tuple[str, ...] = ("default",)
    """The place's default agent, followed by those that people may choose there."""
    instructions: str = ""


@dataclass(frozen=True, kw_only=True)
class AgentRegistry:
    """Holds the configured agents by name, and chooses the agent and the models that a session uses."""

    agents: Mapping[str, Agent]
    models: ModelRegistry = field(default_factory=ModelRegistry)
    task_settings: UtilityModelSettings = field(default_factory=UtilityModelSettings)
    places: Mapping[str, PlaceProfile] = field(default_factory=dict)
    """The profiles of places, each under its pattern. The first pattern that matches applies."""
    projects: ProjectRegistry = field(default_factory=ProjectRegistry)
    zone: tzinfo = UTC
    """The team's time zone."""
    needs_prices: bool = False
    """Whether there is a budget in dollars, which people could avoid by choosing a model with no known price."""

    def place_profile(self, names: Sequence[str]) -> PlaceProfile:
        """Return the profile of the place that has these names."""
        for pattern, profile in self.places.items():
            if place_matches(names, [pattern]):
                return profile
        return PlaceProfile()

    def agent_for(self, session: Session, turn: Turn | None = None) -> Agent:
        """Return the agent that the turn names, or else the session's agent with people's overrides applied.

        An override that the config no longer allows has no effect. If the agent has left the config, the place's
        default agent takes over.
        """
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

    def within_budget(self, agent: Agent, exhausted: BudgetStatus | None) -> Agent | None:
        """Return the agent as far as an exhausted budget still allows it: on the budget's cheaper model, or None.

        The cheaper model gets no fallbacks, because those could cost more.
        """
        if not exhausted:
            return agent
        cheaper = None if agent.settings.runner else exhausted.budget.cheaper_model
        return replace(agent, model=self.models.with_fallbacks([cheaper])) if cheaper else None

    def allows_model(self, agent: Agent, full_name: str) -> bool:
        """Whether people may choose this model for the agent. A model that only a glob allows may need a price."""
        upstream, _, model = full_name.partition("/")
        settings = agent.settings
        if settings.runner or upstream not in self.models.upstreams:
            return False
        configured = (settings.model or DEMO, *settings.fallbacks, *settings.models)
        patterns = [self.models.full_name(name) for name in configured]
        if full_name in patterns:
            return True
        if not any(fnmatchcase(full_name, pattern) for pattern in patterns):
            return False
        return not self.needs_prices or self.models.upstreams[upstream].model_settings(model).prices is not None

    def utility_model(self, agent: Agent, usage_tracker: UsageTracker) -> UtilityModel:
        """Return the model for one-shot calls: the one that `[tasks]` names, or else the agent's own."""
        settings = self.task_settings
        if settings.model:
            model = self.models.with_fallbacks([settings.model])
            window = DEFAULT_WINDOW
            parameters = settings.parameters
        else:
            model = agent.model
            window = agent.window().tokens
            # The agent's `extra` parameters are kept, because they may restrict where its data is sent.
            extra = agent.settings.parameters.extra | settings.parameters.extra
            parameters = settings.parameters.model_copy(update={"extra": extra})
        return UtilityModel(
            model=model, window=window, timeout=settings.timeout, usage_tracker=usage_tracker, parameters=parameters
        )

    @property
    def visibility(self) -> ContentVisibility:
        """Decides which stored content people may see, given their access to the projects."""
        return ContentVisibility(self.projects.directory, self.projects.refusal_reason)
