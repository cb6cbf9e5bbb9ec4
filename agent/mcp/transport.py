"""Opens the connection to an MCP server that has a URL, over streamable HTTP or the older SSE."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from agent.mcp.settings import McpSettings
from agent.mcp.stdio import MAX_MESSAGE_BYTES


def remote(
    settings: McpSettings, on_close: Callable[[], None], auth: httpx2.Auth | None = None
) -> AbstractAsyncContextManager[Any]:
    # A packed answer could unpack to any size.
    headers = {"Accept-Encoding": "identity"} | {key: each.get_secret_value() for key, each in settings.headers.items()}
    timeout, hooks = httpx2.Timeout(10, read=None), {"response": [_bound]}
    http = httpx2.AsyncClient(headers=headers, auth=auth, timeout=timeout, event_hooks=hooks)
    return _sse(str(settings.url), http, on_close) if settings.sse else _streamable(str(settings.url), http)


@asynccontextmanager
async def _streamable(url: str, http: httpx2.AsyncClient) -> AsyncIterator[Any]:
    options: dict[str, Any] = {"keep_open_on_network_error": True, "max_sse_event_size": MAX_MESSAGE_BYTES}
    async with http, streamable_http_client(url, http_client=http, **options) as streams:
        yield streams


@asynccontextmanager
async def _sse(url: str, http: httpx2.AsyncClient, on_close: Callable[[], None]) -> AsyncIterator[Any]:
    send, receive = anyio.create_memory_object_stream[Any](0)

    async def relay(incoming: Any) -> None:
        # The SDK tells of a server's death only by failing the next call, which could be a write.
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await send.send(message)
        on_close()

    def client(*_: Any, **__: Any) -> httpx2.AsyncClient:
        return http

    async with (
        sse_client(url, httpx_client_factory=client, max_sse_event_size=MAX_MESSAGE_BYTES) as (incoming, outgoing),
        asyncio.TaskGroup() as group,
    ):
        relaying = group.create_task(relay(incoming))
        with receive:
            yield receive, outgoing
        relaying.cancel()


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise httpx2.StreamError(f"the answer is over {MAX_MESSAGE_BYTES // 2**20} MB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound(response: httpx2.Response) -> None:
    """The SDK caps each event of a stream, and nothing else."""
    if response.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise httpx2.DecodingError("the answer is compressed, which was not asked for", request=response.request)
    events = response.is_success and response.headers.get("Content-Type", "").startswith("text/event-stream")
    if not events and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Bounded(response.stream)
