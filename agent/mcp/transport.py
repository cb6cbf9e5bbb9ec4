"""Opens the connection to an MCP server that has a URL, over streamable HTTP or the older SSE."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp_types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from agent.mcp.settings import McpSettings
from agent.mcp.stdio import MAX_MESSAGE_BYTES
from agent.web.capping import Capped
from agent.web.proxies import proxy_for

TURNED_AWAY = -31002
"""Our own error code, for a request that the server has refused to look at."""
NOT_SENT = -31003
"""Our own error code, for a request that has reached no session of the server's."""
GOODBYE_SECONDS = 2.0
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
    hooks = {"request": [note_authorization, _limit_goodbye], "response": [_bound, _name_refusal]}
    url = str(settings.url)
    options: dict[str, Any] = {"headers": headers, "auth": auth, "timeout": timeout, "event_hooks": hooks}
    options["transport"] = httpx2.AsyncHTTPTransport(proxy=str(proxy) if (proxy := proxy_for(url)) else None)
    return _sse(url, options, on_close) if settings.sse else _streamable(url, httpx2.AsyncClient(**options))


def never_left(cause: BaseException | None) -> bool:
    """The SDK gives the same cause if it can't connect to resume the answer, by a GET, of a call that is running."""
    unconnected = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | httpx2.ProxyError
    return isinstance(cause, unconnected) and cause.request.method == "POST"


@asynccontextmanager
async def _streamable(url: str, http: httpx2.AsyncClient) -> AsyncIterator[Any]:
    options: dict[str, Any] = {"keep_open_on_network_error": True, "max_sse_event_size": MAX_MESSAGE_BYTES}
    async with http, streamable_http_client(url, http_client=http, **options) as streams:
        yield streams


class _SseClient(httpx2.AsyncClient):
    """Fails the one request whose POST fails. The SDK would stop sending, and leave every caller waiting."""

    def __init__(self, answer: Callable[[SessionMessage], Awaitable[None]], **options: Any) -> None:
        super().__init__(**options)
        self._answer = answer

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except httpx2.RequestError as fault:
            code = NOT_SENT if never_left(fault) else mcp_types.CONNECTION_CLOSED
            error = mcp_types.ErrorData(code=code, message=f"the request failed with {type(fault).__name__}")
        else:
            onward = response.next_request if response.status_code in (307, 308) else None
            if response.is_success or (onward and onward.url.netloc == request.url.netloc):
                return response
            await response.aclose()
            error = _error_for(response.status_code)
        if "method" in (message := json.loads(request.content)) and "id" in message:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await self._answer(SessionMessage(mcp_types.JSONRPCError(jsonrpc="2.0", id=message["id"], error=error)))
        return httpx2.Response(202, request=request)


def _error_for(status: int) -> mcp_types.ErrorData:
    code = NOT_SENT if status in (404, 410) else TURNED_AWAY if status < 500 else mcp_types.INTERNAL_ERROR
    advice = f", {_TURNED_AWAY[status]}" if status in _TURNED_AWAY else ""
    return mcp_types.ErrorData(code=code, message=f"it answered with status {status}{advice}")


@asynccontextmanager
async def _sse(url: str, options: dict[str, Any], on_close: Callable[[], None]) -> AsyncIterator[Any]:
    send, receive = anyio.create_memory_object_stream[Any](0)

    async def relay(incoming: Any) -> None:
        # The SDK tells of a server's death only by failing the next call, which could be a write.
        with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await send.send(message)
        on_close()

    def client(*_: Any, **__: Any) -> httpx2.AsyncClient:
        return _SseClient(send.send, **options)

    async with (
        sse_client(url, httpx_client_factory=client, max_sse_event_size=MAX_MESSAGE_BYTES) as (incoming, outgoing),
        asyncio.TaskGroup() as group,
    ):
        relaying = group.create_task(relay(incoming))
        with receive:
            yield receive, outgoing
        relaying.cancel()


async def _limit_goodbye(request: httpx2.Request) -> None:
    """A server that is stuck does not answer the end of its session either, and no new one could begin."""
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(GOODBYE_SECONDS).as_dict()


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
    if is_message and response.status_code in _TURNED_AWAY:
        error = _error_for(response.status_code).model_dump(exclude_none=True)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        await response.stream.aclose()
        response.headers["Content-Type"] = "application/json"
        response.stream = httpx2.ByteStream(json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode())
