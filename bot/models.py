"""Builds the agent's model from the config, or from what can be found."""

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


async def choose_model(stack: AsyncExitStack, config: Config) -> Chosen:
    agent, upstreams = config.settings.agents.default, config.settings.upstreams
    names = [agent.model, *agent.fallbacks] if agent.model and agent.model != DEMO else []
    if not agent.model:
        try:
            found = await discover(config.env)
        except ValidationError:
            raise StartError(
                "environment: OPENAI_BASE_URL: must be a URL that begins with http:// or https://"
            ) from None
        if found:
            upstreams, names = {"found": found.upstream}, [f"found/{found.model}"]
    if not names:
        log.info("using the demo, a scripted model; docs/configuration.md says how to connect a real one")
        return Chosen(DemoModel(), (note_tool(config.data_dir / "demo-notes.txt"),))

    from agent.models.chat import ChatModel, Upstream

    servers = {name: Upstream(settings) for name, settings in upstreams.items()}
    for server in servers.values():
        stack.push_async_callback(server.close)
    models = [ChatModel(servers[server], model) for server, _, model in (name.partition("/") for name in names)]
    log.info("using a model", model=models[0].label, host=models[0].upstream.client.base_url.host)
    return Chosen(Retrying(models))
