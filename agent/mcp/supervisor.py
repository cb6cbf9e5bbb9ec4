"""Keeps one MCP server connected in the background, and offers its tools while it is."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from agent.declared.scrubbing import Scrubber
from agent.files.reading import Reader
from agent.importing import preload
from agent.mcp.settings import CONNECT_SECONDS, McpSettings
from agent.tools.contract import Tool

if TYPE_CHECKING:
    from agent.mcp.link import Link

log = structlog.get_logger()

TURN_WAIT_SECONDS = 10.0
"""How long after a start, or a lost connection, turns wait for the server's tools."""
LONGEST_PAUSE = 30.0


@dataclass(frozen=True)
class Restart:
    """When and why a connection was ended because its server was stuck."""

    at: float
    cause: str


class Supervisor:
    def __init__(self, name: str, settings: McpSettings, folder: Path, reader: Reader, scrub: Scrubber) -> None:
        self.name = name
        self.problem: str | None = "connecting"
        self._settings = settings
        self._folder = folder
        self._reader = reader
        self._scrub = scrub
        self._link: Link | None = None
        self._was_connected = False
        self._tried = asyncio.Event()
        self._wait_until = time.monotonic() + TURN_WAIT_SECONDS

    @property
    def tools(self) -> Sequence[Tool]:
        return self._link.tools if self._link else ()

    @property
    def left_out(self) -> Sequence[str]:
        """The tools of its last list that can't be offered, each with the reason."""
        return self._link.left_out if self._link else ()

    @property
    def last_restart(self) -> Restart | None:
        return self._link.last_restart if self._link else None

    @property
    def connecting(self) -> bool:
        return not self._tried.is_set() and time.monotonic() < self._wait_until

    @property
    def away(self) -> Sequence[str]:
        return [f"{self.name}__*"] if self.problem else []

    @property
    def busy(self) -> bool:
        return bool(self._link and self._link.busy)

    async def settled(self) -> None:
        while self.connecting:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._wait_until - time.monotonic()):
                    await self._tried.wait()

    def give_up(self, problem: str) -> None:
        """Marks a server that can't be connected to at all. It is called in place of `run`."""
        self.problem = problem
        self._tried.set()

    async def run(self) -> None:
        await preload("agent.mcp.link")
        self._wait_until = time.monotonic() + TURN_WAIT_SECONDS  # Loading the SDK is not the server's time.
        link = self._link = self._new_link()
        pause, logged = 0.25, None
        while True:
            began, self._was_connected = time.monotonic(), False
            # A task of its own, because the SDK answers some faults by cancelling the task that owns it.
            [fault] = await asyncio.gather(link.hold(), return_exceptions=True)
            link.lose()
            if not self._was_connected:
                self._tried.set()
            self.problem = self._scrub(describe(fault))
            if self._was_connected or self.problem != logged:
                log.warning("an MCP server is not connected", server=self.name, cause=(logged := self.problem))
            pause = 0.25 if time.monotonic() - began > LONGEST_PAUSE else min(pause * 2, LONGEST_PAUSE)
            await asyncio.sleep(pause)

    def _note(self, connected: bool) -> None:
        if connected:
            self.problem, self._was_connected = None, True
            self._tried.set()
        else:
            self.problem, self._wait_until = "reconnecting", time.monotonic() + TURN_WAIT_SECONDS
            self._tried.clear()

    def _new_link(self) -> "Link":
        from agent.mcp.calling import Calls
        from agent.mcp.link import Link

        calls = Calls(self.name, self._reader, self._scrub)
        return Link(self.name, self._settings, self._folder, calls, self._note)


def describe(fault: BaseException | None) -> str:
    while isinstance(fault, BaseExceptionGroup):
        fault = fault.exceptions[0]
    match fault:
        case None:
            return "the connection was lost"
        case FileNotFoundError(filename=Path() as folder):
            return f"its cwd, {folder}, was not found"
        case FileNotFoundError():
            return f"the command {fault.filename!r} was not found"
        case TimeoutError():
            return f"it did not answer within {CONNECT_SECONDS:g} s"
    return str(fault) or type(fault).__name__
