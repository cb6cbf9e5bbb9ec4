"""Builds the agents' models from the config, or from what can be found."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

import structlog
from pydantic import ValidationError

from agent.models.contract import Model
from agent.models.demo import DemoModel, note_tool
from agent.models.discovery import discover
from agent.models.retrying import Retrying
from agent.tools.contract import Tool
from bot.config import Config, StartError
from bot.settings import DEMO

log = structlog.get_logger()


@dataclass(frozen=True)
class Chosen:
    model: Model
    tools: tuple[Tool, ...] = ()


async def choose_models(stack: AsyncExitStack, config: Config) -> dict[str, Chosen]:
    """For each agent. One that names no model has the default agent's."""
    upstreams, agents = dict(config.settings.upstreams), config.settings.agents
    names = {name: [a.model, *a.fallbacks] if a.model != DEMO else [] for name, a in agents.items() if a.model}
    if "default" not in names:
        try:
            found = await discover(config.env)
        except ValidationError:
            raise StartError(
                "environment: OPENAI_BASE_URL: must be a URL that begins with http:// or https://"
            ) from None
        names["default"] = [f"found/{found.model}"] if found else []
        upstreams |= {"found": found.upstream} if found else {}

    demo = Chosen(DemoModel(), (note_tool(config.data_dir / "demo-notes.txt"),))
    chosen = dict.fromkeys(names, demo)
    if not names["default"]:
        log.info("using the demo, a scripted model; docs/configuration.md says how to connect a real one")
    if any(names.values()):
        from agent.models.chat import ChatModel, Upstream

        servers = {name: Upstream(settings) for name, settings in upstreams.items()}
        for server in servers.values():
            stack.push_async_callback(server.close)
        for agent, listed in names.items():
            if models := [ChatModel(servers[at], model) for at, _, model in (each.partition("/") for each in listed)]:
                host = models[0].upstream.client.base_url.host
                log.info("using a model", model=models[0].label, host=host, agent=agent)
                chosen[agent] = Chosen(Retrying(models))
    return {name: chosen.get(name, chosen["default"]) for name in agents}
