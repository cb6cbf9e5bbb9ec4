"""Finds out when an MCP server that is still connected has stopped working."""

import asyncio
import time
from contextlib import suppress

from mcp import Client
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from agent.dispatch.contract import Bell
from agent.mcp.callers import Callers
from agent.tools.contract import Caller

PROBE_SECONDS = 5.0
"""How long a server has to show that it is alive, after a call has timed out."""
IDLE_SECONDS = 30.0
"""How often a server with no call is probed, and how long it then has to answer."""
HOLD_SECONDS = 20.0
"""The longest that a new call waits for a probe and a restart."""
MOST_TIMEOUTS = 2


class Watchdog:
    """A server that does one thing at a time answers no probe during a call, so it is judged only after the call."""

    def __init__(self, callers: Callers) -> None:
        self._callers = callers
        self._timeouts = 0
        self._counted_at = self._answered_at = 0.0
        self._alarm = Bell()
        self._trusted = asyncio.Event()
        self._trusted.set()

    async def hold(self, caller: Caller) -> None:
        """Keeps a new call from a server that is in doubt, where the call would only time out too."""
        if not self._trusted.is_set():
            with caller.unhurried(), suppress(TimeoutError):
                async with asyncio.timeout(HOLD_SECONDS):
                    await self._trusted.wait()

    def note_answer(self) -> None:
        self._timeouts, self._answered_at = 0, time.monotonic()

    def note_timeout(self, began: float) -> None:
        """Calls that ran side by side count as one. An older call that still has time may be what the server is at."""
        if began >= self._counted_at:
            self._timeouts, self._counted_at = self._timeouts + 1, time.monotonic()
        if not any(each.began < began for each in self._callers.flights):
            self._trusted.clear()
            self._alarm.ring()

    def reset(self) -> None:
        """For a new connection."""
        self._timeouts, self._alarm = 0, Bell()
        self._trusted.set()

    async def until_stuck(self, client: Client) -> str:
        """Returns why the connection must be made anew."""
        while True:
            if await self._alarm.wait(IDLE_SECONDS):
                # Some list their tools while every call waits for one lock. Each call under way may yet disprove that.
                if self._timeouts >= MOST_TIMEOUTS + len(self._callers.flights):
                    return f"{self._timeouts} calls in a row timed out"
                if not await self._answers(client, PROBE_SECONDS):
                    return "it stopped answering after a call had timed out"
                self._trusted.set()
            elif not (self._callers.flights or await self._answers(client, IDLE_SECONDS) or self._callers.flights):
                return "it stopped answering"

    async def _answers(self, client: Client, seconds: float) -> bool:
        """An error is an answer too. The probe is no ping, which the newer protocol and some servers lack."""
        asked_at = time.monotonic()
        try:
            with suppress(MCPError, ValidationError):
                async with asyncio.timeout(seconds):
                    await client.list_tools()
        except TimeoutError:
            return self._answered_at > asked_at
        return True
