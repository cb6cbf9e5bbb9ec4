"""The connection to one MCP server that everyone shares, and the tools that the server offers over it."""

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

from agent.dispatch.base import Wakeup
from agent.tools.base import Caller, CutOff, Tool, ToolError, ToolOutput
from bot.features.mcp.client import elicitation, http_transport, stdio_transport, tool_catalog
from bot.features.mcp.client.call_executor import CallNotSentError, McpCallExecutor
from bot.features.mcp.client.call_tracker import InFlightCallTracker
from bot.features.mcp.client.sdk_client import create_sdk_client
from bot.features.mcp.client.supervisor import ConnectionRestart
from bot.features.mcp.client.watchdog import McpWatchdog
from bot.features.mcp.settings import CONNECT_TIMEOUT_SECONDS, McpSettings

log = structlog.get_logger()

RELIST_SECONDS = 30.0
"""How often a remote server's tools are listed again, and how long that may take."""
MIN_RELIST_SECONDS = 1.0
"""The pause between two listings, for a server that announces a change each time it is asked for its tools."""


class ServerStuckError(Exception):
    """The server is still connected but has stopped working. The message says how that was noticed."""


class McpConnection:
    """Connects to one MCP server, keeps its list of tools current, and sends it calls.

    `run` lasts as long as one connection does. `McpSupervisor` calls it again to reconnect.
    """

    def __init__(
        self, name: str, settings: McpSettings, folder: Path, runner: McpCallExecutor, on_change: Callable[[bool], None]
    ) -> None:
        """`on_change` is called with True when the server is connected, and with False when the connection is lost."""
        self.name = name
        self.tools: Sequence[Tool] = ()
        self.left_out: Sequence[str] = ()
        self.last_restart: ConnectionRestart | None = None
        self._settings = settings
        self._folder = folder
        self._on_change = on_change
        self._client: Client | None = None
        self._runner = runner
        self._tracker = InFlightCallTracker()
        self._watchdog = McpWatchdog(self._tracker)
        self._lost = asyncio.Event()
        self._probe = stdio_transport.ProcessExitDetector()
        self._tools_changed = False
        self._relist = Wakeup()

    @property
    def busy(self) -> bool:
        """Whether any call is in progress."""
        return bool(self._tracker.calls)

    async def run(self) -> None:
        """Connect, and return or raise when the connection is lost."""
        if self._settings.url:
            streams = http_transport.open_http(self._settings, self.mark_lost)
        else:
            streams = stdio_transport.open_stdio(self.name, self._settings, self._folder, self.mark_lost, self._probe)
        async with (
            asyncio.timeout(CONNECT_TIMEOUT_SECONDS) as deadline,
            create_sdk_client(streams, self._on_elicitation, self._on_message) as client,
            asyncio.TaskGroup() as group,
        ):
            listening = group.create_task(self._subscribe_to_changes(client))
            tools = await self._list_tools(client)
            deadline.reschedule(None)
            self._client = client
            self.tools = tools
            self._lost.clear()
            self._watchdog.reset()
            self._on_change(True)
            log.info("an MCP server is connected", server=self.name, tools=len(self.tools))
            tasks = [
                listening,
                group.create_task(self._keep_tools_current(client)),
                group.create_task(self._end_if_stuck(client)),
            ]
            await self._lost.wait()
            for task in tasks:
                task.cancel()

    async def _keep_tools_current(self, client: Client) -> None:
        while True:
            await self._relist.wait(RELIST_SECONDS)
            if self._settings.url or self._tools_changed:
                await self._list_again(client)
            await asyncio.sleep(MIN_RELIST_SECONDS if self._tools_changed else 0)

    async def _end_if_stuck(self, client: Client) -> None:
        cause = await self._watchdog.wait_until_stuck(client)
        self.last_restart = ConnectionRestart(time.time(), cause)
        self.mark_lost()
        raise ServerStuckError(cause)

    async def _list_again(self, client: Client) -> None:
        """List the tools again. Over HTTP this is the only way to notice that the server is gone.

        A slow response is ignored here, because the watchdog decides whether the server is stuck.
        """
        try:
            async with asyncio.timeout(RELIST_SECONDS):
                tools = await self._list_tools(client)
        except TimeoutError:
            return
        except MCPError:
            # Over streamable HTTP each call has its own request, which may still be answered. Reconnecting would
            # interrupt it.
            if self.busy and self._settings.url and not self._settings.uses_sse:
                return
            raise
        self.tools = tools if self._client else ()  # The connection may have been lost just after the response.

    async def _on_message(self, message: object) -> None:
        if isinstance(message, mcp_types.ToolListChangedNotification):
            self._note_change()

    async def _subscribe_to_changes(self, client: Client) -> None:
        """Subscribe to changes of the tool list. The newer protocol reports them only to subscribers."""
        with suppress(ListenNotSupportedError, MCPError):
            while client.server_capabilities.tools and client.server_capabilities.tools.list_changed:
                with suppress(SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._note_change()  # The list may have changed before the stream was open.
                        async for _ in changes:
                            self._note_change()
                await asyncio.sleep(RELIST_SECONDS)

    def _note_change(self) -> None:
        self._tools_changed = True
        self._relist.notify()

    def mark_lost(self) -> None:
        """Mark the connection as lost: withdraw its tools, and make `run` return."""
        if self._client:
            self._client = None
            self.tools = ()
            self._on_change(False)
            self._lost.set()

    async def _list_tools(self, client: Client) -> list[Tool]:
        self._tools_changed = False
        catalog = await tool_catalog.fetch_catalog(client, self._runner.redact)
        if catalog.left_out and catalog.left_out != self.left_out:
            log.warning("tools of an MCP server are left out", server=self.name, tools="; ".join(catalog.left_out))
        self.left_out = catalog.left_out
        return tool_catalog.build_tools(catalog, self.name, self._settings, self._call)

    async def _call(self, name: str | None, arguments: dict[str, Any], caller: Caller) -> ToolOutput:
        await self._watchdog.wait_until_trusted(caller)
        if self._probe.has_exited:
            self.mark_lost()
        client = self._client
        if not client:
            raise CallNotSentError(self.name)
        started_at = time.monotonic()
        try:
            with self._tracker.track(caller):
                output = await self._runner.run(client, name, arguments, caller)
        except CallNotSentError:
            if client is self._client:
                self.mark_lost()
            raise
        except ToolError:
            self._watchdog.note_answer()
            raise
        except CutOff:
            self._relist.notify()
            raise
        except asyncio.CancelledError:
            if caller.timed_out() and client is self._client:
                self._watchdog.note_timeout(started_at)
            raise
        self._watchdog.note_answer()
        return output

    async def _on_elicitation(self, context: object, params: mcp_types.ElicitRequestParams) -> mcp_types.ElicitResult:
        """Put a server's question to the person whose call caused it."""
        cancelled = mcp_types.ElicitResult(action="cancel")
        asking_calls = await self._tracker.find_asking_calls()
        if not asking_calls:
            log.warning("an MCP server's question was cancelled, since it can't be tied to one turn", server=self.name)
            return cancelled
        # The SDK may run this callback in a task apart from the call. Nothing else would end it when the call ends.
        answering = asyncio.create_task(
            elicitation.answer_or_cancel(self.name, params, asking_calls[0].caller, self._runner.redact)
        )
        calls_ended = asyncio.create_task(asyncio.wait([call.ended for call in asking_calls]))
        try:
            await asyncio.wait([answering, calls_ended], return_when=asyncio.FIRST_COMPLETED)
            return answering.result() if answering.done() else cancelled
        finally:
            answering.cancel()
            calls_ended.cancel()
