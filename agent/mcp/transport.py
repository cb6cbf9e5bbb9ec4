"""Opens the connection to an MCP server, over stdio or streamable HTTP."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
import structlog
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agent.mcp.settings import McpSettings

log = structlog.get_logger()

# The SDK's own cap of 1 MiB would cut off the call, where the turn only shortens its result.
MAX_EVENT_BYTES = 16 * 1024 * 1024
_LONGEST_LOG_LINE = 4000


def transport(
    name: str, settings: McpSettings, folder: Path, on_close: Callable[[], None]
) -> AbstractAsyncContextManager[Any]:
    return _stdio(name, settings, folder, on_close) if settings.command else _http(settings)


@asynccontextmanager
async def _stdio(name: str, settings: McpSettings, folder: Path, on_close: Callable[[], None]) -> AsyncIterator[Any]:
    env = {variable: value.get_secret_value() for variable, value in settings.env.items()}
    server = StdioServerParameters(command=settings.command or "", args=list(settings.args), env=env, cwd=folder)
    send, receive = anyio.create_memory_object_stream[Any](0)

    async def relay(incoming: Any) -> None:
        # The SDK tells of a server's death only by failing the next call, which could be a write.
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await send.send(message)
        on_close()

    async with (
        _logged(name) as errors,
        stdio_client(server, errors) as (incoming, outgoing),
        asyncio.TaskGroup() as group,
    ):
        relaying = group.create_task(relay(incoming))
        with receive:
            yield receive, outgoing
        relaying.cancel()


class _LogLines(asyncio.Protocol):
    def __init__(self, server: str) -> None:
        self._server = server
        self._rest = b""

    def data_received(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[:_LONGEST_LOG_LINE]
        for line in filter(bytes.strip, lines):
            log.info("an MCP server says", server=self._server, line=line[:_LONGEST_LOG_LINE].decode(errors="replace"))


@asynccontextmanager
async def _logged(server: str) -> AsyncIterator[TextIO]:
    """A file for a server's standard error. It leads to our log, which blanks out the secrets it was given."""
    read, write = os.pipe()
    with os.fdopen(read, "rb") as reading, os.fdopen(write, "w") as writing:
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: _LogLines(server), reading)
        try:
            yield writing
        finally:
            pipe.close()


@asynccontextmanager
async def _http(settings: McpSettings) -> AsyncIterator[Any]:
    headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(10, read=None)) as http,
        streamable_http_client(
            str(settings.url),
            http_client=http,
            keep_open_on_network_error=True,
            max_sse_event_size=MAX_EVENT_BYTES,
        ) as streams,
    ):
        yield streams
