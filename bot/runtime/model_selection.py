"""Decides which model each agent uses: the one in the config, or else one that is discovered, or else the demo."""

from collections.abc import Mapping
from dataclasses import dataclass

import structlog
from pydantic import ValidationError

from agent.llm.registry import DEMO, ModelRegistry
from agent.llm.settings import UpstreamSettings
from agent.llm.upstreams.discovery import DiscoveredModel, discover_model
from agent.profiles.settings import AgentSettings
from bot.config import extras
from bot.config.base import Config, StartError

log = structlog.get_logger()

DISCOVERED_UPSTREAM = "found"
"""The name of the upstream that a discovered model is on."""


@dataclass(frozen=True)
class ModelSelection:
    """The config's upstreams and agents, completed so that every agent has a model."""

    upstreams: Mapping[str, UpstreamSettings]
    agents: Mapping[str, AgentSettings]
    """An agent that names no model has the default agent's model and fallbacks."""
    found: DiscoveredModel | None


async def choose_models(config: Config, found_before: DiscoveredModel | None) -> ModelSelection:
    """Give every agent a model. Raises `StartError`.

    `found_before` is what was discovered before a reload. It is used again if nothing is found now, so that a reload
    does not fall back to the demo because a local server happens to be down.
    """
    upstreams = dict(config.settings.upstreams)
    if any(upstream.auth == "entra" for upstream in upstreams.values()):
        extras.require("azure", "azure.identity", 'auth = "entra"')

    default_agent = config.settings.agents["default"]
    default_model = default_agent.model or DEMO
    found = None
    if not default_agent.model:
        try:
            found = await discover_model(config.env) or found_before
        except ValidationError as error:
            raise StartError(f"environment: {_describe_bad_variable(error)}") from None
    if found:
        upstreams[DISCOVERED_UPSTREAM] = found.upstream
        default_model = f"{DISCOVERED_UPSTREAM}/{found.model}"

    defaults = {"model": default_model, "fallbacks": default_agent.fallbacks}
    agents = {
        name: agent if agent.model else agent.model_copy(update=defaults)
        for name, agent in config.settings.agents.items()
    }
    return ModelSelection(upstreams, agents, found)


def announce_models(selection: ModelSelection, registry: ModelRegistry, other_models: list[str]) -> None:
    """Tell each upstream which of its models the config relies on, and log the model of each agent."""
    agent_models = [name for agent in selection.agents.values() for name in (agent.model or DEMO, *agent.fallbacks)]
    models = [registry.provider_model(name) for name in (*agent_models, *other_models) if name != DEMO]
    for upstream in registry.upstreams.values():
        upstream.in_use = list(dict.fromkeys(model.label for model in models if model.upstream is upstream))
        if upstream.first_check_done.is_set():
            upstream.check_soon()
    for name, agent in selection.agents.items():
        if agent.model and agent.model != DEMO:
            model = registry.provider_model(agent.model)
            log.info("using a model", model=model.label, host=model.upstream.settings.base_url.host, agent=name)
        elif name == "default":
            log.info("using the demo, a scripted model; docs/models.md says how to connect a real one")


def _describe_bad_variable(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["loc"]:
        return "OPENAI_BASE_URL: must be a URL that begins with http:// or https://"
    return f"OPENAI_BASE_URL or OPENAI_API_KEY: {first['msg'].removeprefix('Value error, ')}"
