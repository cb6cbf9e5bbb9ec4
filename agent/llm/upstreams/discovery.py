"""Finds a model when the config names none: from environment variables, or on a local server."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import aiohttp
import structlog

from agent.llm.settings import UpstreamSettings
from agent.net.proxies import http_session

log = structlog.get_logger()

LOCAL_SERVERS = (
    "http://127.0.0.1:11434/v1",  # Ollama
    "http://127.0.0.1:8080/v1",  # llama.cpp
    "http://127.0.0.1:1234/v1",  # LM Studio
)


@dataclass(frozen=True)
class DiscoveredModel:
    """A model that is not in the config, with the settings to reach its server."""

    upstream: UpstreamSettings
    model: str


async def discover_model(env: Mapping[str, str], local: Sequence[str] = LOCAL_SERVERS) -> DiscoveredModel | None:
    """Return the model that the environment names, or else the first one that a server lists, or else None.

    The server in OPENAI_BASE_URL is asked if that is set, and otherwise the `local` ones. Raises `ValidationError` for
    a malformed variable.
    """
    name = env.get("THREADHAND_MODEL", "").strip()
    url = env.get("OPENAI_BASE_URL", "").strip()
    key = env.get("OPENAI_API_KEY", "").strip()
    if name == "demo":
        return None
    fields = {"base_url": url, "api_key": key}
    from_environment = UpstreamSettings.model_validate({field: value for field, value in fields.items() if value})
    if name and (url or key):
        return DiscoveredModel(from_environment, name)

    if url:
        upstreams = [from_environment]
        session = http_session(url, timeout=aiohttp.ClientTimeout(total=5))
    else:
        upstreams = [UpstreamSettings.model_validate({"base_url": base_url}) for base_url in local]
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=1))
    async with session:
        model_lists = await asyncio.gather(*(_list_chat_models(session, upstream) for upstream in upstreams))
    for upstream, models in zip(upstreams, model_lists, strict=True):
        for model in models:
            if not name or model in (name, f"{name}:latest"):
                return DiscoveredModel(upstream, model)

    if name:
        log.warning(f"no local server has the model {name!r}: set OPENAI_BASE_URL or OPENAI_API_KEY too")
    elif url or key:
        log.warning("can't tell which model to use: set THREADHAND_MODEL to its name")
    return None


async def _list_chat_models(session: aiohttp.ClientSession, upstream: UpstreamSettings) -> list[str]:
    headers = {"Authorization": f"Bearer {upstream.api_key.get_secret_value()}"} if upstream.api_key else {}
    try:
        async with session.get(f"{str(upstream.base_url).rstrip('/')}/models", headers=headers) as response:
            body = await response.json()
            return [str(model["id"]) for model in body["data"] if "embed" not in model["id"]]
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
        return []
