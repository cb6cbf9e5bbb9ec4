"""One model server: its connections, its slots, the models that it lists, and how it is doing."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection
from difflib import get_close_matches
from typing import TYPE_CHECKING

import structlog

from agent.dispatch.contract import Bell
from agent.importing import preload
from agent.models import listing
from agent.models.breaker import Breaker
from agent.models.complaints import StatusError, Unreachable
from agent.models.contract import ModelError
from agent.models.local_windows import LocalWindows
from agent.models.settings import ModelSettings, UpstreamSettings
from agent.models.slots import Slots

if TYPE_CHECKING:
    from agent.models.client import Client

log = structlog.get_logger()

LIST_SECONDS = 15
RECHECK_SECONDS = 10.0
"""How often a server with a problem is asked for its list."""


class Upstream:
    def __init__(
        self, name: str, settings: UpstreamSettings, slots: Slots | None = None, client: "Client | None" = None
    ) -> None:
        self.name = name
        self.settings = settings
        self.slots = slots or Slots(settings.slots)
        self.breakers: defaultdict[str, Breaker] = defaultdict(Breaker)
        self.listed: dict[str, ModelSettings] = {}
        self.local_windows = LocalWindows()
        self.asked_once = asyncio.Event()
        self.in_use: Collection[str] = ()
        """The models that the config names."""
        self.reachable = True
        self.key_taken = True
        self._missed: set[str] = set()
        self._look_again = Bell()
        self._client = client

    async def client(self) -> "Client":
        """The SDK is loaded here, so a bot with no upstream, or a command that needs no model, never loads it."""
        if not self._client:
            await preload("agent.models.client")
            from agent.models.client import Client

            self._client = self._client or Client(self.settings)
        return self._client

    @property
    def problem(self) -> str | None:
        if not self.reachable:
            return "it can't be reached"
        if not self.key_taken:
            return "it refuses the key"
        failing = [name for name, breaker in list(self.breakers.items()) if breaker.tripped]
        return f"calls to {', '.join(failing)} keep failing" if failing else None

    @property
    def busy(self) -> bool:
        return bool(self.slots.in_use) or any(
            each.told_to_wait_until > time.monotonic() for each in self.breakers.values()
        )

    def about(self, model: str) -> ModelSettings:
        """What the config says of a model, and else what the server does."""
        said, written = self._listed(model) or _NOTHING_KNOWN, self.settings.models.get(model)
        return (
            said.model_copy(update={key: getattr(written, key) for key in written.model_fields_set})
            if written
            else said
        )

    def lacks(self, model: str) -> str | None:
        """Words for a model that is not in the list. Azure lists what could be deployed, and not what is."""
        if not self.listed or self.settings.on_azure or self._listed(model):
            return None
        near = get_close_matches(model, self.listed, n=3, cutoff=0.4) or list(self.listed)[:3]
        return f"The upstream {self.name} has no model `{model}`. The nearest: {', '.join(f'`{n}`' for n in near)}."

    def check_soon(self) -> None:
        self._look_again.ring()

    async def run(self) -> None:
        """Keep the list fresh until cancelled."""
        try:
            while True:
                await self.refresh()
                await self._look_again.wait(min(self.settings.refresh, RECHECK_SECONDS if self.problem else 86400))
        finally:
            await self.close()

    async def refresh(self) -> None:
        client = await self.client()
        try:
            async with asyncio.timeout(LIST_SECONDS):
                body = await client.models()
            self.listed = listing.listed(body) or self.listed
        except (StatusError, ValueError, ModelError):
            self.reachable = True  # It is there, and keeps its list to itself.
        except (Unreachable, TimeoutError) as error:
            if self.reachable:
                log.warning("a model server can't be reached", upstream=self.name, cause=str(error) or "it timed out")
            self.reachable = False
        else:
            self.reachable = self.key_taken = True
            if self.settings.base_url.scheme == "http" or listing.is_local(body):
                await self.local_windows.read(client)
        for breaker in self.breakers.values() if self.reachable else ():
            breaker.forgive(time.monotonic())
        missed = {words for model in self.in_use if (words := self.lacks(model))}
        for words in missed - self._missed:
            log.warning(words)
        self._missed = missed
        self.asked_once.set()

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    def _listed(self, model: str) -> ModelSettings | None:
        return self.listed.get(model.removeprefix("models/")) or self.listed.get(f"{model}:latest")


_NOTHING_KNOWN = ModelSettings()
