"""The open browsers: one for each session, and no more than the settings allow."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agent.tools.base import ToolError
from bot.features.browser.browser_process import BrowserProcess
from bot.features.browser.protocol import StartBrowser
from bot.features.browser.settings import BrowserSettings


class BrowserPool:
    """Gives each session a browser of its own. When the pool is full, the least recently used idle one is closed."""

    def __init__(self, group: asyncio.TaskGroup, settings: BrowserSettings, start_command: StartBrowser) -> None:
        self.settings = settings
        self.start_command = start_command
        self._group = group
        self._browsers: dict[str, BrowserProcess] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed_because = ""

    def get(self, session_id: str) -> BrowserProcess | None:
        """Return the session's browser, if it has one open. Any thread may call this."""
        browser = self._browsers.get(session_id)
        return browser if browser and not browser.ended.done() else None

    @asynccontextmanager
    async def acquire(self, session_id: str) -> AsyncIterator[BrowserProcess]:
        """Hold the session's browser, and create it if necessary. Calls get it one at a time, in order of arrival."""
        browser = self.get(session_id) or self._create(session_id)
        browser.pending_calls += 1
        try:
            async with browser.lock:
                yield browser
        finally:
            browser.pending_calls -= 1
            browser.used_at = time.monotonic()

    def close(self, cause: str) -> None:
        """End all browsers, and refuse new ones. `cause` is a clause for the model."""
        self._closed_because = cause
        for browser in self._browsers.values():
            browser.end(cause)

    async def wait_closed(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _create(self, session_id: str) -> BrowserProcess:
        if self._closed_because:
            raise ToolError(f"Nothing was opened, because {self._closed_because}. Try again.")
        self._make_room()
        browser = BrowserProcess(self.settings, self.start_command)
        self._browsers[session_id] = browser
        task = self._group.create_task(browser.run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return browser

    def _make_room(self) -> None:
        self._browsers = {key: browser for key, browser in self._browsers.items() if not browser.ended.done()}
        if len(self._browsers) < self.settings.max_open:
            return
        idle = [browser for browser in self._browsers.values() if not browser.pending_calls]
        if not idle:
            raise ToolError(f"All browsers are in use: browser.max_open is {self.settings.max_open}. Try later.")
        min(idle, key=lambda browser: browser.used_at).end("another session needed its place")
