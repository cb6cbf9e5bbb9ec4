"""The connection to one MCP server through the SDK, with the tools that it offers."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import mcp_types
import structlog
from mcp import Client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPError

from agent.dispatch.contract import Bell
from agent.mcp import eliciting, offering, stdio, transport
from agent.mcp.callers import Callers
from agent.mcp.calling import Calls, NotSent
from agent.mcp.client import client_on
from agent.mcp.settings import CONNECT_SECONDS, McpSettings
from agent.mcp.supervisor import Restart
from agent.mcp.watchdog import Watchdog
from agent.tools.contract import Caller, CutOff, Output, Tool, ToolError

log = structlog.get_logger()

CHECK_SECONDS = 30.0
CALM_SECONDS = 1.0
"""Between two lists, for a server that announces a change whenever it is asked."""


class Stuck(Exception):
    """The server is connected, and does not work. The message says how that showed."""


class Link:
    def __init__(
        self, name: str, settings: McpSettings, folder: Path, calls: Calls, on_change: Callable[[bool], None]
    ) -> None:
        """`on_change` is told whether it is connected."""
        self.name = name
        self.tools: Sequence[Tool] = ()
        self.left_out: Sequence[str] = ()
        self.last_restart: Restart | None = None
        self._settings = settings
        self._folder = folder
        self._on_change = on_change
        self._client: Client | None = None
        self._calls = calls
        self._callers = Callers()
        self._watchdog = Watchdog(self._callers)
        self._lost = asyncio.Event()
        self._pulse = stdio.Pulse()
        self._changed = False
        self._check = Bell()

    @property
    def busy(self) -> bool:
        return bool(self._callers.flights)

    async def hold(self) -> None:
        settings = self._settings
        way = (
            transport.remote(settings, self.lose)
            if settings.url
            else stdio.child(self.name, settings, self._folder, self.lose, self._pulse)
        )
        async with (
            asyncio.timeout(CONNECT_SECONDS) as deadline,
            client_on(way, self._elicit, self._hear) as client,
            asyncio.TaskGroup() as group,
        ):
            listening = group.create_task(self._listen(client))
            tools = await self._list_tools(client)
            deadline.reschedule(None)
            self._client, self.tools = client, tools
            self._lost.clear()
            self._watchdog.reset()
            self._on_change(True)
            log.info("an MCP server is connected", server=self.name, tools=len(self.tools))
            tasks = [listening, *(group.create_task(each(client)) for each in (self._keep_listing, self._end_if_stuck))]
            await self._lost.wait()
            for task in tasks:
                task.cancel()

    async def _keep_listing(self, client: Client) -> None:
        while True:
            await self._check.wait(CHECK_SECONDS)
            if self._settings.url or self._changed:
                await self._list_again(client)
            await asyncio.sleep(CALM_SECONDS if self._changed else 0)

    async def _end_if_stuck(self, client: Client) -> None:
        cause = await self._watchdog.until_stuck(client)
        self.last_restart = Restart(time.time(), cause)
        self.lose()
        raise Stuck(cause)

    async def _list_again(self, client: Client) -> None:
        """Over HTTP nothing else says that the server has gone. A slow answer is for the watchdog to judge."""
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                tools = await self._list_tools(client)
        except TimeoutError:
            return
        except MCPError:
            # There each call has a request of its own, which may yet be answered. Connecting anew would cut it off.
            if self.busy and self._settings.url and not self._settings.sse:
                return
            raise
        self.tools = tools if self._client else ()  # It may have been lost just after it answered.

    async def _hear(self, message: object) -> None:
        if isinstance(message, mcp_types.ToolListChangedNotification):
            self._note_change()

    async def _listen(self, client: Client) -> None:
        """The newer protocol tells of changes only to whoever asks."""
        with suppress(ListenNotSupportedError, MCPError):
            while client.server_capabilities.tools and client.server_capabilities.tools.list_changed:
                with suppress(SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._note_change()  # One may have come before the stream was open.
                        async for _ in changes:
                            self._note_change()
                await asyncio.sleep(CHECK_SECONDS)

    def _note_change(self) -> None:
        self._changed = True
        self._check.ring()

    def lose(self) -> None:
        if self._client:
            self._client, self.tools = None, ()
            self._on_change(False)
            self._lost.set()

    async def _list_tools(self, client: Client) -> list[Tool]:
        self._changed = False
        offer = await offering.ask_for_offer(client, self._calls.scrub)
        if offer.left_out and offer.left_out != self.left_out:
            log.warning("tools of an MCP server are left out", server=self.name, tools="; ".join(offer.left_out))
        self.left_out = offer.left_out
        return offering.tools_of(offer, self.name, self._settings, self._call)

    async def _call(self, name: str | None, arguments: dict[str, Any], caller: Caller) -> Output:
        await self._watchdog.hold(caller)
        if self._pulse.stopped:
            self.lose()
        if not (client := self._client):
            raise NotSent(self.name)
        began = time.monotonic()
        try:
            with self._callers.calling(caller):
                output = await self._calls.make(client, name, arguments, caller)
        except NotSent:
            if client is self._client:
                self.lose()
            raise
        except ToolError:
            self._watchdog.note_answer()
            raise
        except CutOff:
            self._check.ring()
            raise
        except asyncio.CancelledError:
            if caller.timed_out() and client is self._client:
                self._watchdog.note_timeout(began)
            raise
        self._watchdog.note_answer()
        return output

    async def _elicit(self, context: object, params: mcp_types.ElicitRequestParams) -> mcp_types.ElicitResult:
        cancelled = mcp_types.ElicitResult(action="cancel")
        if not (flights := await self._callers.askers()):
            log.warning("an MCP server's question was cancelled, since it can't be tied to one turn", server=self.name)
            return cancelled
        # The SDK may run this apart from the call, so nothing else would end it with the call.
        answering = asyncio.create_task(
            eliciting.answer_in_call(self.name, params, flights[0].caller, self._calls.scrub)
        )
        over = asyncio.create_task(asyncio.wait([each.ended for each in flights]))
        try:
            await asyncio.wait([answering, over], return_when=asyncio.FIRST_COMPLETED)
            return answering.result() if answering.done() else cancelled
        finally:
            answering.cancel()
            over.cancel()
