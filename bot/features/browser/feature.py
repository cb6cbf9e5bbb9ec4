"""Gives the tool `browser` if an agent names it. Open browsers outlast a reload that leaves their settings alone."""

import asyncio
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from agent.files.file_reader import FileReader
from bot.config import extras
from bot.config.base import Config, StartError
from bot.feature_api.suppliers import Offer
from storage.engine.database import Database

if TYPE_CHECKING:
    from bot.features.browser.browser_pool import BrowserPool
    from bot.features.browser.protocol import StartBrowser

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")


class Browsers:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._pool: BrowserPool | None = None

    def check(self, config: Config) -> None:
        if is_wanted(config):
            start_of(config)

    def offer(self, config: Config, db: Database, reader: FileReader) -> Offer:
        settings, start = config.settings, start_of(config) if is_wanted(config) else None
        if self._pool and (self._pool.settings, self._pool.start_command) != (settings.browser, start):
            self._pool.close("the browser's settings have changed")
            self._pool = None
        if not start:
            return Offer()
        from bot.features.browser.browser_pool import BrowserPool
        from bot.features.browser.tools import browser_tool

        self._pool = self._pool or BrowserPool(self._group, settings.browser, start)
        return Offer([browser_tool(self._pool, settings.web.domains, reader.blobs)])

    async def close(self) -> None:
        if self._pool:
            self._pool.close("the bot stopped")
            await self._pool.wait_closed()


def is_wanted(config: Config) -> bool:
    settings = config.settings
    names = {"browser", *(f"group:{name}" for name, tools in settings.all_tool_groups.items() if "browser" in tools)}
    return any(names.intersection(each.tools) for each in settings.agents.values())


def start_of(config: Config) -> "StartBrowser":
    """Raises `StartError`."""
    from bot.features.browser.protocol import StartBrowser

    settings = config.settings.browser
    extras.require("browser", "playwright", "the tool browser")
    if (named := settings.program) is None:
        program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
        cause = (
            "the tool browser needs Chromium: install it, as with `apt-get install chromium`, or set browser.program"
        )
    else:
        program = shutil.which(config.folder / named.expanduser()) or shutil.which(named)
        cause = f"browser.program: {named} is no program that can be run"
    if not program:
        raise StartError(cause)
    return StartBrowser(
        program=str(Path(program).absolute()), sandbox=settings.sandbox, private=config.settings.web.private
    )
