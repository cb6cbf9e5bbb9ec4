"""Keeps one MCP server connected in the background, and offers its tools while it is connected."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from agent.files.file_reader import FileReader
from agent.tools.base import Tool
from agent.util.background_import import preload
from agent.util.formatting import one_line
from agent.util.secret_redactor import SecretRedactor
from bot.features.mcp.settings import CONNECT_TIMEOUT_SECONDS, McpSettings
from bot.runtime.health import ConnectionNotice

if TYPE_CHECKING:
    from bot.features.mcp.client.connection import McpConnection

log = structlog.get_logger()

FIRST_ATTEMPT = "connecting"
"""The `problem` of a server until its first attempt to connect has ended."""

TURN_WAIT_SECONDS = 10.0
"""How long turns wait for the server's tools after a start or a lost connection."""
MIN_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 30.0
"""The pause between attempts to connect doubles up to this."""


@dataclass(frozen=True)
class ConnectionRestart:
    """When and why a connection was restarted because its server was stuck."""

    at: float
    cause: str


class McpSupervisor:
    """A tool source for an MCP server that everyone shares. It reconnects whenever the connection is lost.

    `problem` says why the server is not connected, and is None while it is.
    """

    def __init__(
        self, name: str, settings: McpSettings, folder: Path, reader: FileReader, redact: SecretRedactor
    ) -> None:
        self.name = name
        self.problem: str | None = FIRST_ATTEMPT
        self._settings = settings
        self._folder = folder
        self._reader = reader
        self._redact = redact
        self._connection: McpConnection | None = None
        self._was_connected = False
        self._attempt_ended = asyncio.Event()
        self._wait_until = time.monotonic() + TURN_WAIT_SECONDS

    @property
    def display_name(self) -> str:
        """The connection's name in health checks and warnings."""
        return f"MCP {self.name}"

    @property
    def tools(self) -> Sequence[Tool]:
        return self._connection.tools if self._connection else ()

    @property
    def left_out(self) -> Sequence[str]:
        """The tools in the server's last list that cannot be offered, each with the reason."""
        return self._connection.left_out if self._connection else ()

    @property
    def last_restart(self) -> ConnectionRestart | None:
        return self._connection.last_restart if self._connection else None

    @property
    def connecting(self) -> bool:
        """Whether turns should still wait for the current attempt to connect."""
        return not self._attempt_ended.is_set() and time.monotonic() < self._wait_until

    @property
    def unavailable_tool_patterns(self) -> Sequence[str]:
        """Patterns for the names of the tools that are unavailable because the server is not connected."""
        return [f"{self.name}__*"] if self.problem else []

    @property
    def busy(self) -> bool:
        return bool(self._connection and self._connection.busy)

    async def wait_until_connected(self) -> None:
        """Wait until the current attempt to connect has ended, or turns have waited long enough for it."""
        while self.connecting:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._wait_until - time.monotonic()):
                    await self._attempt_ended.wait()

    def notices(self) -> Iterator[ConnectionNotice]:
        """Yield what the admins should know about the server: its last restart, and the tools that are left out."""
        if restart := self.last_restart:
            text = f"I restarted the MCP server {self.name}: {restart.cause}."
            yield ConnectionNotice(f"{self.display_name} restart", restart, text)
        if tools := one_line("; ".join(self.left_out), 600):
            text = f"I left out tools of the MCP server {self.name}: {tools}."
            yield ConnectionNotice(f"{self.display_name} tools", tools, text)

    def mark_unavailable(self, problem: str) -> None:
        """Mark the server as one that cannot be connected to at all. Call this instead of `run`."""
        self.problem = problem
        self._attempt_ended.set()

    async def run(self) -> None:
        """Connect and reconnect until cancelled."""
        await preload("bot.features.mcp.client.connection")
        self._wait_until = time.monotonic() + TURN_WAIT_SECONDS  # The time spent importing the SDK does not count.
        connection = self._connection = self._new_connection()
        pause = MIN_PAUSE_SECONDS
        logged_problem = None
        while True:
            started_at = time.monotonic()
            self._was_connected = False
            # `gather` runs this in its own task, because the SDK handles some failures by cancelling the task that owns
            # it.
            [failure] = await asyncio.gather(connection.run(), return_exceptions=True)
            connection.mark_lost()
            if not self._was_connected:
                self._attempt_ended.set()
            self.problem = self._redact(describe_failure(failure))
            if self._was_connected or self.problem != logged_problem:
                log.warning("an MCP server is not connected", server=self.name, cause=self.problem)
                logged_problem = self.problem
            was_stable = time.monotonic() - started_at > MAX_PAUSE_SECONDS
            pause = MIN_PAUSE_SECONDS if was_stable else min(pause * 2, MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    def _on_connection_change(self, connected: bool) -> None:
        if connected:
            self.problem = None
            self._was_connected = True
            self._attempt_ended.set()
        else:
            self.problem = "reconnecting"
            self._wait_until = time.monotonic() + TURN_WAIT_SECONDS
            self._attempt_ended.clear()

    def _new_connection(self) -> "McpConnection":
        from bot.features.mcp.client.call_executor import McpCallExecutor
        from bot.features.mcp.client.connection import McpConnection

        runner = McpCallExecutor(self.name, self._reader, self._redact)
        return McpConnection(self.name, self._settings, self._folder, runner, self._on_connection_change)


def describe_failure(failure: BaseException | None) -> str:
    """Return a short cause for a failed or lost connection."""
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    match failure:
        case None:
            return "the connection was lost"
        case FileNotFoundError(filename=Path() as folder):
            return f"its cwd, {folder}, was not found"
        case FileNotFoundError():
            return f"the command {failure.filename!r} was not found"
        case TimeoutError():
            return f"it did not answer within {CONNECT_TIMEOUT_SECONDS:g} s"
    return str(failure) or type(failure).__name__
