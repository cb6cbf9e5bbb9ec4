"""Opens the connection to an MCP server, over stdio or streamable HTTP."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agent.mcp.settings import McpSettings

# The SDK's own cap of 1 MiB would cut off the call, where the turn only shortens its result.
MAX_EVENT_BYTES = 16 * 1024 * 1024


def transport(settings: McpSettings, folder: Path, on_close: Callable[[], None]) -> AbstractAsyncContextManager[Any]:
    return _stdio(settings, folder, on_close) if settings.command else _http(settings)


@asynccontextmanager
async def _stdio(settings: McpSettings, folder: Path, on_close: Callable[[], None]) -> AsyncIterator[Any]:
    env = {name: value.get_secret_value() for name, value in settings.env.items()}
    server = StdioServerParameters(command=settings.command or "", args=list(settings.args), env=env, cwd=folder)
    send, receive = anyio.create_memory_object_stream[Any](0)

    async def relay(incoming: Any) -> None:
        # The SDK tells of a server's death only by failing the next call, which could be a write.
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await send.send(message)
        on_close()

    async with stdio_client(server) as (incoming, outgoing), asyncio.TaskGroup() as group:
        relaying = group.create_task(relay(incoming))
        with receive:
            yield receive, outgoing
        relaying.cancel()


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
