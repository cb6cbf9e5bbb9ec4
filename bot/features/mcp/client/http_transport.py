"""The HTTP transports for an MCP server that has a URL: streamable HTTP, and the older SSE."""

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

from agent.net.proxies import proxy_for
from agent.net.size_limit import SizeLimitedStream
from bot.features.mcp.client.stdio_transport import MAX_MESSAGE_BYTES
from bot.features.mcp.settings import McpSettings

REJECTED = -31002
"""Our own JSON-RPC error code, for a request that the server rejected without processing it."""
NOT_SENT = -31003
"""Our own JSON-RPC error code, for a request that reached no session on the server."""
SESSION_END_TIMEOUT_SECONDS = 2.0
"""How long the request that ends a session may take."""
_ADVICE_BY_STATUS = {
    401: "so an operator should check its credentials",
    403: "so an operator should check what its credentials allow",
    429: "so it is over its rate limit",
}


def open_http(
    settings: McpSettings,
    on_close: Callable[[], None],
    auth: httpx2.Auth | None = None,
    on_authorization: Callable[[str], None] | None = None,
) -> AbstractAsyncContextManager[Any]:
    """Return a context manager that connects to the server, and yields the SDK's pair of message streams.

    `on_authorization` is called with each `Authorization` header that is sent, because a token can be renewed during a
    call.
    """

    async def note_authorization(request: httpx2.Request) -> None:
        if on_authorization:
            on_authorization(request.headers.get("Authorization", ""))

    url = str(settings.url)
    proxy = proxy_for(url)
    configured_headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
    options: dict[str, Any] = {
        # A compressed response could expand to any size.
        "headers": {"Accept-Encoding": "identity"} | configured_headers,
        "auth": auth,
        "timeout": httpx2.Timeout(10, read=None),
        "event_hooks": {
            "request": [note_authorization, _limit_session_end],
            "response": [_limit_response_size, _convert_rejection],
        },
        "transport": httpx2.AsyncHTTPTransport(proxy=str(proxy) if proxy else None),
    }
    if settings.uses_sse:
        return _open_sse(url, options, on_close)
    return _open_streamable(url, httpx2.AsyncClient(**options))


def was_never_sent(cause: BaseException | None) -> bool:
    """Return whether this error proves that a call never reached the server.

    Only a failed POST does. The SDK reports the same error when a GET cannot connect to resume the response of a call
    that is already running.
    """
    connect_errors = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | httpx2.ProxyError
    return isinstance(cause, connect_errors) and cause.request.method == "POST"


@asynccontextmanager
async def _open_streamable(url: str, http: httpx2.AsyncClient) -> AsyncIterator[Any]:
    options: dict[str, Any] = {"keep_open_on_network_error": True, "max_sse_event_size": MAX_MESSAGE_BYTES}
    async with http, streamable_http_client(url, http_client=http, **options) as streams:
        yield streams


class _SseClient(httpx2.AsyncClient):
    """An HTTP client that turns a failed POST into an error response for that one request.

    The SDK alone would stop sending, and leave every caller waiting.
    """

    def __init__(self, deliver: Callable[[SessionMessage], Awaitable[None]], **options: Any) -> None:
        super().__init__(**options)
        self._deliver = deliver

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except httpx2.RequestError as failure:
            code = NOT_SENT if was_never_sent(failure) else mcp_types.CONNECTION_CLOSED
            error = mcp_types.ErrorData(code=code, message=f"the request failed with {type(failure).__name__}")
        else:
            redirect = response.next_request if response.status_code in (307, 308) else None
            if response.is_success or (redirect and redirect.url.netloc == request.url.netloc):
                return response
            await response.aclose()
            error = _error_for_status(response.status_code)
        message = json.loads(request.content)
        if "method" in message and "id" in message:
            reply = mcp_types.JSONRPCError(jsonrpc="2.0", id=message["id"], error=error)
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await self._deliver(SessionMessage(reply))
        return httpx2.Response(202, request=request)


def _error_for_status(status: int) -> mcp_types.ErrorData:
    if status in (404, 410):
        code = NOT_SENT
    elif status < 500:
        code = REJECTED
    else:
        code = mcp_types.INTERNAL_ERROR
    advice = f", {_ADVICE_BY_STATUS[status]}" if status in _ADVICE_BY_STATUS else ""
    return mcp_types.ErrorData(code=code, message=f"it answered with status {status}{advice}")


@asynccontextmanager
async def _open_sse(url: str, options: dict[str, Any], on_close: Callable[[], None]) -> AsyncIterator[Any]:
    send, receive = anyio.create_memory_object_stream[Any](0)

    async def relay(incoming: Any) -> None:
        # Report the end of the stream at once. The SDK would only fail the next call, which could be a write.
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


async def _limit_session_end(request: httpx2.Request) -> None:
    """Give a short timeout to the request that ends a session.

    A stuck server does not answer that request either, and no new session could begin until it ends.
    """
    if request.method == "DELETE":
        request.extensions["timeout"] = httpx2.Timeout(SESSION_END_TIMEOUT_SECONDS).as_dict()


async def _limit_response_size(response: httpx2.Response) -> None:
    """Limit the size of a response that is not an event stream. The SDK limits only the events of a stream."""
    if response.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise httpx2.DecodingError("the answer is compressed, which was not asked for", request=response.request)
    is_event_stream = response.is_success and response.headers.get("Content-Type", "").startswith("text/event-stream")
    if not is_event_stream and isinstance(response.stream, httpx2.AsyncByteStream):
        too_large = httpx2.StreamError(f"the answer is over {MAX_MESSAGE_BYTES // 2**20} MB")
        response.stream = SizeLimitedStream(response.stream, MAX_MESSAGE_BYTES, too_large)


async def _convert_rejection(response: httpx2.Response) -> None:
    """Replace the body of a 401, 403 or 429 response with a JSON-RPC error that names the status.

    The SDK reports all statuses as the same error, so a rejected call would look like an interrupted one.
    """
    # OAuth requests do not accept an event stream. Their responses are left for the SDK to read.
    is_message = response.request.method == "POST" and "text/event-stream" in response.request.headers.get("Accept", "")
    if is_message and response.status_code in _ADVICE_BY_STATUS:
        error = _error_for_status(response.status_code).model_dump(exclude_none=True)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        await response.stream.aclose()
        response.headers["Content-Type"] = "application/json"
        response.stream = httpx2.ByteStream(json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode())
