"""Opens the connection to an MCP server that has a URL, over streamable HTTP or the older SSE."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from agent.mcp.settings import McpSettings
from agent.mcp.stdio import MAX_MESSAGE_BYTES
from agent.web.capping import Capped

TURNED_AWAY = -31002
"""Our own error code, for a request that the server has refused to look at."""
_TURNED_AWAY = {
    401: "so an operator should check its credentials",
    403: "so an operator should check what its credentials allow",
    429: "so it is over its rate limit",
}


def remote(
    settings: McpSettings,
    on_close: Callable[[], None],
    auth: httpx2.Auth | None = None,
    on_authorization: Callable[[str], None] | None = None,
) -> AbstractAsyncContextManager[Any]:
    """`on_authorization` is told each `Authorization` header that is sent, since a token can be renewed in mid-call."""

    async def note_authorization(request: httpx2.Request) -> None:
        if on_authorization:
            on_authorization(request.headers.get("Authorization", ""))

    # A packed answer could unpack to any size.
    headers = {"Accept-Encoding": "identity"} | {key: each.get_secret_value() for key, each in settings.headers.items()}
    timeout = httpx2.Timeout(10, read=None)
    hooks: dict[str, list[Callable[..., Any]]] = {"request": [note_authorization], "response": [_bound, _name_refusal]}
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


async def _bound(response: httpx2.Response) -> None:
    """The SDK caps each event of a stream, and nothing else."""
    if response.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise httpx2.DecodingError("the answer is compressed, which was not asked for", request=response.request)
    events = response.is_success and response.headers.get("Content-Type", "").startswith("text/event-stream")
    if not events and isinstance(response.stream, httpx2.AsyncByteStream):
        too_large = httpx2.StreamError(f"the answer is over {MAX_MESSAGE_BYTES // 2**20} MB")
        response.stream = Capped(response.stream, MAX_MESSAGE_BYTES, too_large)


async def _name_refusal(response: httpx2.Response) -> None:
    """The SDK makes one error of every status, so a call that was turned away would pass for one that broke off."""
    # The requests of a sign-in accept no stream, and their answers are for the SDK to read.
    is_message = response.request.method == "POST" and "text/event-stream" in response.request.headers.get("Accept", "")
    if is_message and (advice := _TURNED_AWAY.get(response.status_code)):
        error = {"code": TURNED_AWAY, "message": f"it answered with status {response.status_code}, {advice}"}
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        await response.stream.aclose()
        response.headers["Content-Type"] = "application/json"
        response.stream = httpx2.ByteStream(json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode())
