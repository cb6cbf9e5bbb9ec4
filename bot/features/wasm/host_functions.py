"""The functions that the bot provides to a running module: model calls and fetches, as far as they are granted."""

import asyncio
from dataclasses import dataclass

from agent.llm.base import ModelError
from agent.net import address_guard, page_fetcher
from agent.net.settings import WebSettings
from agent.tools.base import Caller, ToolError
from bot.features.wasm.settings import ModuleSettings

MAX_FETCHES = 20


@dataclass(kw_only=True)
class WasmHostFunctions:
    """Serves the host function calls of one run of a module, and counts them against its limits."""

    settings: ModuleSettings
    web: WebSettings
    caller: Caller
    model_calls: int = 0
    fetches: int = 0

    async def call(self, function: str, arguments: list[str]) -> tuple[str, str]:
        """Call a host function. Return its outcome as a WIT `result`: "ok" or "err", and a text."""
        try:
            return "ok", await (self._complete(*arguments) if function == "complete" else self._fetch(*arguments))
        except (ToolError, ModelError) as error:
            return "err", str(error)

    async def _complete(self, instructions: str, text: str) -> str:
        if not self.caller.complete:
            raise ToolError("A budget is used up.")
        if self.model_calls >= self.settings.model_calls:
            raise ToolError(f"The limit on model calls is {self.settings.model_calls} for each run.")
        self.model_calls += 1
        return await self.caller.complete(instructions, text)

    async def _fetch(self, address: str) -> str:
        url = page_fetcher.parse_url(address)
        domains = self.settings.domains
        if not address_guard.is_listed(url.raw_host or "", domains):
            raise ToolError(f"{url.raw_host} is not among the domains that this module is granted.")
        if self.fetches >= MAX_FETCHES:
            raise ToolError(f"The limit on fetches is {MAX_FETCHES} for each run.")
        self.fetches += 1
        # The module's domains replace those of `[web]`, so that no redirect can lead elsewhere.
        page = await page_fetcher.fetch_page(url, self.web.model_copy(update={"domains": domains}), self.caller.guard)
        text = await asyncio.to_thread(page_fetcher.decode_body, page.body, page.charset or "")
        if text is None or not page.is_complete:
            raise ToolError(f"It is not a text of up to {page_fetcher.MAX_BYTES // 10**6} MB.")
        return text
