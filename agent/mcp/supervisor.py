"""Keeps one MCP server connected in the background, and offers its tools while it is."""

import asyncio
import hashlib
import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import mcp_types
import structlog
from mcp import Client
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from agent.dispatch.contract import Bell
from agent.mcp.settings import McpSettings
from agent.mcp.transport import transport
from agent.tools.contract import Caller, CutOff, Tool, ToolError

log = structlog.get_logger()

TURN_WAIT_SECONDS = 10.0
"""How long after a start, or a lost connection, turns wait for the server's tools."""
CONNECT_SECONDS = 120.0
CHECK_SECONDS = 30.0
LONGEST_PAUSE = 30.0
MAX_PAGES = 50


class Supervisor:
    def __init__(self, name: str, settings: McpSettings, folder: Path) -> None:
        self.name = name
        self.tools: Sequence[Tool] = ()
        self.problem: str | None = "connecting"
        self._settings = settings
        self._folder = folder
        self._client: Client | None = None
        self._was_connected = False
        self._calls = 0
        self._check = Bell()
        self._tried = asyncio.Event()
        self._wait_until = time.monotonic() + TURN_WAIT_SECONDS

    @property
    def connecting(self) -> bool:
        return not self._tried.is_set() and time.monotonic() < self._wait_until

    @property
    def busy(self) -> bool:
        return self._calls > 0

    async def settled(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tried.wait(), self._wait_until - time.monotonic())

    async def run(self) -> None:
        pause = 0.25
        while True:
            began = time.monotonic()
            # A task of its own, because the SDK answers some faults by cancelling the task that owns it.
            [fault] = await asyncio.gather(self._hold_connection(), return_exceptions=True)
            if self._client:
                self._lose()
            elif not self._was_connected:
                self._tried.set()
            self.problem = _describe(fault)
            log.warning("an MCP server is not connected", server=self.name, cause=self.problem)
            pause = 0.25 if time.monotonic() - began > LONGEST_PAUSE else min(pause * 2, LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _hold_connection(self) -> None:
        self._was_connected = False
        async with (
            asyncio.timeout(CONNECT_SECONDS) as deadline,
            Client(
                transport(self.name, self._settings, self._folder, self._lose), cache=None, validate_tool_results=False
            ) as client,
        ):
            self.tools = await self._list_tools(client)
            deadline.reschedule(None)
            self._client, self.problem, self._was_connected = client, None, True
            self._tried.set()
            log.info("an MCP server is connected", server=self.name, tools=len(self.tools))
            while self._client:
                await self._check.wait(CHECK_SECONDS)
                # Over HTTP nothing says that the server has gone. A slow answer only says that it is busy.
                if self._settings.url and self._client:
                    with suppress(TimeoutError):
                        self.tools = await asyncio.wait_for(self._list_tools(client), CHECK_SECONDS)

    def _lose(self) -> None:
        if self._client:
            self._client, self.tools, self.problem = None, (), "reconnecting"
            self._tried.clear()
            self._wait_until = time.monotonic() + TURN_WAIT_SECONDS
            self._check.ring()

    async def _list_tools(self, client: Client) -> list[Tool]:
        listed: list[mcp_types.Tool] = []
        cursor = None
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            listed += page.tools
            if not (cursor := page.next_cursor):
                break
        return [
            Tool(
                name=alias(self.name, each.name),
                description=each.description or "",
                parameters=each.input_schema,
                read_only=bool(each.annotations and each.annotations.read_only_hint),
                run=partial(self._call, each.name),
                timeout=self._settings.timeout,
            )
            for each in listed
        ]

    async def _call(self, name: str, arguments: dict[str, Any], _: Caller) -> str:
        not_sent = ToolError(f"The MCP server {self.name} is not connected, so the call was not made.")
        if not (client := self._client):
            raise not_sent
        self._calls += 1
        try:
            result = await client.call_tool(name, arguments)
        except MCPError as error:
            unsent = isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError)
            if unsent and client is self._client:
                self._lose()
            if unsent:
                raise not_sent from error
            if error.code in (mcp_types.INVALID_PARAMS, mcp_types.METHOD_NOT_FOUND):
                raise ToolError(error.message) from error
            # Any other code may be the SDK's own, for an answer that was lost or garbled after the call had run.
            self._check.ring()
            raise CutOff(f"the MCP server {self.name} failed ({error.message[:300]})") from error
        finally:
            self._calls -= 1
        if result.is_error:
            raise ToolError(_text(result))
        return _text(result)


def alias(server: str, tool: str) -> str:
    """SERVER__TOOL. A name that model servers would refuse is mended, and kept distinct by a hash."""
    name = f"{server}__{tool}"
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
    return name if safe == name else f"{safe[:57]}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _text(result: mcp_types.CallToolResult) -> str:
    def of(block: mcp_types.ContentBlock) -> str:
        match block:
            case mcp_types.TextContent(text=text):
                return text
            case mcp_types.EmbeddedResource(resource=mcp_types.TextResourceContents(text=text)):
                return text
            case mcp_types.ResourceLink(uri=uri):
                return str(uri)
        return f"[{block.type} content, which can't be shown]"

    if result.content or result.structured_content is None:
        return "\n".join(map(of, result.content))
    return json.dumps(result.structured_content, ensure_ascii=False)


def _describe(fault: BaseException | None) -> str:
    while isinstance(fault, BaseExceptionGroup):
        fault = fault.exceptions[0]
    match fault:
        case None:
            return "the connection was lost"
        case FileNotFoundError():
            return f"the command {fault.filename!r} was not found"
        case TimeoutError():
            return f"it did not answer within {CONNECT_SECONDS:g} s"
    return str(fault) or type(fault).__name__
