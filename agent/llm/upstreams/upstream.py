"""The state of one model server: its client, its slots, its list of models, and its health."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection
from difflib import get_close_matches
from typing import TYPE_CHECKING

import structlog

from agent.dispatch.base import Wakeup
from agent.llm.base import ModelError
from agent.llm.errors.server_errors import HttpStatusError, ServerUnreachableError
from agent.llm.limits.circuit_breaker import CircuitBreaker
from agent.llm.limits.concurrency import ConcurrencyLimiter
from agent.llm.settings import ModelSettings, UpstreamSettings
from agent.llm.upstreams.local_windows import LocalContextWindows
from agent.llm.upstreams.model_list import is_local_server, parse_model_list
from agent.util.background_import import preload

if TYPE_CHECKING:
    from agent.llm.upstreams.openai_client import OpenAiClient

log = structlog.get_logger()

LIST_TIMEOUT_SECONDS = 15
RECHECK_SECONDS = 10.0
"""How often a server that has a problem is asked for its list of models."""
_MAX_REFRESH_SECONDS = 86400
_NOTHING_KNOWN = ModelSettings()


class Upstream:
    """One OpenAI-compatible server from the config. All calls to its models share this object.

    `run` fetches the server's list of models regularly, which also serves as its health check.
    """

    def __init__(
        self,
        name: str,
        settings: UpstreamSettings,
        slots: ConcurrencyLimiter | None = None,
        client: "OpenAiClient | None" = None,
    ) -> None:
        self.name = name
        self.settings = settings
        self.slots = slots or ConcurrencyLimiter(settings.slots)
        self.breakers: defaultdict[str, CircuitBreaker] = defaultdict(CircuitBreaker)
        """The circuit breaker of each model."""
        self.listed: dict[str, ModelSettings] = {}
        """The models that the server lists, with what it says about them."""
        self.in_use: Collection[str] = ()
        """The models that the config relies on. The log warns about any that the server does not list."""
        self.local_windows = LocalContextWindows()
        self.first_check_done = asyncio.Event()
        self.reachable = True
        self.key_accepted = True
        self._logged_missing: set[str] = set()
        self._check_wakeup = Wakeup()
        self._client = client

    async def client(self) -> "OpenAiClient":
        """Return the client, and import the openai SDK at the first call.

        So a bot with no upstream, or a command that needs no model, never loads the SDK.
        """
        if not self._client:
            await preload("agent.llm.upstreams.openai_client")
            from agent.llm.upstreams.openai_client import OpenAiClient

            self._client = self._client or OpenAiClient(self.settings)
        return self._client

    @property
    def problem(self) -> str | None:
        """A clause for people that says what is wrong with the server, or None if it is healthy."""
        if not self.reachable:
            return "it can't be reached"
        if not self.key_accepted:
            return "it refuses the key"
        failing = [model for model, breaker in list(self.breakers.items()) if breaker.tripped]
        return f"calls to {', '.join(failing)} keep failing" if failing else None

    @property
    def busy(self) -> bool:
        """Whether a call is running, or may be sleeping through a pause that the server has asked for."""
        now = time.monotonic()
        return bool(self.slots.in_use) or any(breaker.retry_at > now for breaker in self.breakers.values())

    def model_settings(self, model: str) -> ModelSettings:
        """Return what is known about a model. The config takes precedence over the server's list."""
        listed = self._find_listed(model) or _NOTHING_KNOWN
        configured = self.settings.models.get(model)
        if not configured:
            return listed
        return listed.model_copy(update={key: getattr(configured, key) for key in configured.model_fields_set})

    def missing_model_message(self, model: str) -> str | None:
        """Return a message for people if the server's list lacks the model, or else None.

        Azure's list proves nothing, because it has the models that could be deployed and not those that are.
        """
        if not self.listed or self.settings.on_azure or self._find_listed(model):
            return None
        similar = get_close_matches(model, self.listed, n=3, cutoff=0.4) or list(self.listed)[:3]
        suggestions = ", ".join(f"`{name}`" for name in similar)
        return f"The upstream {self.name} has no model `{model}`. The nearest: {suggestions}."

    def check_soon(self) -> None:
        """Make `run` check the server now."""
        self._check_wakeup.notify()

    async def run(self) -> None:
        """Keep the list of models and the health up to date until cancelled, and then close the client."""
        try:
            while True:
                await self.refresh()
                longest_pause = RECHECK_SECONDS if self.problem else _MAX_REFRESH_SECONDS
                await self._check_wakeup.wait(min(self.settings.refresh, longest_pause))
        finally:
            await self.close()

    async def refresh(self) -> None:
        """Fetch the list of models once, and update the server's health from the result."""
        await self._fetch_model_list()
        if self.reachable:
            for breaker in self.breakers.values():
                breaker.record_health_check(time.monotonic())
        self._log_missing_models()
        self.first_check_done.set()

    async def close(self) -> None:
        client = self._client
        self._client = None
        if client:
            await client.close()

    async def _fetch_model_list(self) -> None:
        client = await self.client()
        try:
            async with asyncio.timeout(LIST_TIMEOUT_SECONDS):
                body = await client.models()
            self.listed = parse_model_list(body) or self.listed
        except (HttpStatusError, ValueError, ModelError):
            self.reachable = True  # The server is there, but gives no list.
        except (ServerUnreachableError, TimeoutError) as error:
            if self.reachable:
                log.warning("a model server can't be reached", upstream=self.name, cause=str(error) or "it timed out")
            self.reachable = False
        else:
            self.reachable = True
            self.key_accepted = True
            if self.settings.base_url.scheme == "http" or is_local_server(body):
                await self.local_windows.refresh(client)

    def _log_missing_models(self) -> None:
        missing = set(filter(None, map(self.missing_model_message, self.in_use)))
        for message in missing - self._logged_missing:
            log.warning(message)
        self._logged_missing = missing

    def _find_listed(self, model: str) -> ModelSettings | None:
        return self.listed.get(model.removeprefix("models/")) or self.listed.get(f"{model}:latest")
