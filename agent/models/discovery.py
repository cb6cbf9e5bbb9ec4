"""Finds a model when the config names none."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import aiohttp
import structlog

from agent.models.settings import UpstreamSettings
from agent.web.proxies import http_session

log = structlog.get_logger()

LOCAL_SERVERS = (
    "http://127.0.0.1:11434/v1",  # Ollama
    "http://127.0.0.1:8080/v1",  # llama.cpp
    "http://127.0.0.1:1234/v1",  # LM Studio
)


@dataclass(frozen=True)
class Found:
    upstream: UpstreamSettings
    model: str


async def discover(env: Mapping[str, str], local: Sequence[str] = LOCAL_SERVERS) -> Found | None:
    """The model that the environment names, else the first on a local server, else None."""
    name, url, key = (env.get(var, "").strip() for var in ("THREADHAND_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"))
    if name == "demo":
        return None
    named = UpstreamSettings.model_validate({k: v for k, v in (("base_url", url), ("api_key", key)) if v})
    if name and (url or key):
        return Found(named, name)

    upstreams = [named] if url else [UpstreamSettings.model_validate({"base_url": each}) for each in local]
    timeout = aiohttp.ClientTimeout(total=5 if url else 1)
    async with http_session(url, timeout=timeout) if url else aiohttp.ClientSession(timeout=timeout) as http:
        lists = await asyncio.gather(*(_chat_models(http, upstream) for upstream in upstreams))
    found = [Found(upstream, model) for upstream, models in zip(upstreams, lists, strict=True) for model in models]
    if match := next((each for each in found if not name or each.model in (name, f"{name}:latest")), None):
        return match
    if name:
        log.warning(f"no local server has the model {name!r}: set OPENAI_BASE_URL or OPENAI_API_KEY too")
    elif url or key:
        log.warning("can't tell which model to use: set THREADHAND_MODEL to its name")
    return None


async def _chat_models(http: aiohttp.ClientSession, upstream: UpstreamSettings) -> list[str]:
    headers = {"Authorization": f"Bearer {upstream.api_key.get_secret_value()}"} if upstream.api_key else {}
    try:
        async with http.get(f"{str(upstream.base_url).rstrip('/')}/models", headers=headers) as response:
            return [str(m["id"]) for m in (await response.json())["data"] if "embed" not in m["id"]]
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
        return []
