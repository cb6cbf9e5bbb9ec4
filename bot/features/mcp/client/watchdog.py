"""Detects an MCP server that is still connected but has stopped working."""

import asyncio
import time
from contextlib import suppress

from mcp import Client
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from agent.dispatch.base import Wakeup
from agent.tools.base import Caller
from bot.features.mcp.client.call_tracker import InFlightCallTracker

PROBE_SECONDS = 5.0
"""How long a server has to answer a probe after a call has timed out."""
IDLE_SECONDS = 30.0
"""How often an idle server is probed, and how long it has to answer that probe."""
HOLD_SECONDS = 20.0
"""The longest time that a new call waits for a probe and a restart."""
MAX_TIMEOUTS = 2
"""After this many timeouts in a row, a server counts as stuck even if it answers probes."""


class McpWatchdog:
    """Probes an MCP server when it is idle or a call has timed out, and decides when to reconnect.

    A server that does one thing at a time cannot answer a probe during a call, so it is judged only after the call.
    """

    def __init__(self, tracker: InFlightCallTracker) -> None:
        self._tracker = tracker
        self._timeouts = 0
        self._counted_at = self._answered_at = 0.0
        self._alarm = Wakeup()
        self._trusted = asyncio.Event()
        self._trusted.set()

    async def wait_until_trusted(self, caller: Caller) -> None:
        """Delay a new call while the server may be stuck, since the call would only time out too."""
        if not self._trusted.is_set():
            with caller.unhurried(), suppress(TimeoutError):
                async with asyncio.timeout(HOLD_SECONDS):
                    await self._trusted.wait()

    def note_answer(self) -> None:
        """Record that the server has answered a call."""
        self._timeouts = 0
        self._answered_at = time.monotonic()

    def note_timeout(self, started_at: float) -> None:
        """Record that a call has timed out, and trigger a probe.

        Calls that ran at the same time count as one timeout. There is no probe while an older call is still running,
        because the server may be busy with that call.
        """
        if started_at >= self._counted_at:
            self._timeouts += 1
            self._counted_at = time.monotonic()
        if not any(call.started_at < started_at for call in self._tracker.calls):
            self._trusted.clear()
            self._alarm.notify()

    def reset(self) -> None:
        """Forget past timeouts, for a new connection."""
        self._timeouts = 0
        self._alarm = Wakeup()
        self._trusted.set()

    async def wait_until_stuck(self, client: Client) -> str:
        """Watch the server until it is stuck, and return the reason."""
        while True:
            if await self._alarm.wait(IDLE_SECONDS):
                # Some servers answer probes while every call waits for one lock. Each call in progress may still show
                # that the server works, so it raises the threshold.
                if self._timeouts >= MAX_TIMEOUTS + len(self._tracker.calls):
                    return f"{self._timeouts} calls in a row timed out"
                if not await self._answers_probe(client, PROBE_SECONDS):
                    return "it stopped answering after a call had timed out"
                self._trusted.set()
            elif not self._tracker.calls:
                answered = await self._answers_probe(client, IDLE_SECONDS)
                # A call that began meanwhile may be what keeps the server from answering.
                if not answered and not self._tracker.calls:
                    return "it stopped answering"

    async def _answers_probe(self, client: Client, seconds: float) -> bool:
        """Return whether the server responds in time. An error response counts.

        The probe lists the tools, because the newer protocol and some servers have no ping.
        """
        asked_at = time.monotonic()
        try:
            with suppress(MCPError, ValidationError):
                async with asyncio.timeout(seconds):
                    await client.list_tools()
        except TimeoutError:
            return self._answered_at > asked_at
        return True
