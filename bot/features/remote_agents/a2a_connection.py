"""The HTTP connection to a remote agent. Requests stay on the configured host, and answers have a size limit."""

import asyncio
import functools
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import httpx2
from a2a.client import A2AClientError, Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import A2AError
from google.protobuf.json_format import ParseError  # type: ignore[import-untyped]

from agent.net.proxies import ProxyError, proxy_for
from agent.net.size_limit import SizeLimitedStream
from agent.util.durations import format_duration
from bot.features.remote_agents.settings import RemoteAgentSettings

CARD_SECONDS = 10
MAX_BYTES = 5_000_000
_BINDINGS = ["JSONRPC", "HTTP+JSON"]


class RemoteAgentError(Exception):
    """A remote agent, or its answer, can't be used. The message says why."""


A2A_ERRORS = (
    RemoteAgentError,
    A2AError,
    httpx2.HTTPError,
    httpx2.InvalidURL,
    ParseError,
    ValueError,
    TypeError,
    LookupError,
)
"""Everything that a request can raise. The SDK raises the last three for some garbled answers."""


@dataclass
class A2aConnection:
    """The connection to a remote agent during one tool call. It records how far the latest request got."""

    settings: RemoteAgentSettings
    http: httpx2.AsyncClient
    sent: bool = False
    """Whether any part of the latest request has been sent."""
    status: int = 0
    """The HTTP status of the latest request's answer, or 0."""

    async def fetch_card(self) -> AgentCard:
        url = str(self.settings.url)
        seconds = min(CARD_SECONDS, self.settings.timeout)
        try:
            async with asyncio.timeout(seconds):
                path = "" if url.endswith(".json") else AGENT_CARD_WELL_KNOWN_PATH
                response = await self.http.get(url.rstrip("/") + path)
            return parse_agent_card(response.raise_for_status().json())
        except TimeoutError:
            raise RemoteAgentError(f"its card did not come within {format_duration(seconds)}") from None
        except (*A2A_ERRORS, RecursionError) as error:
            raise RemoteAgentError(f"its card can't be read: {self.describe_failure(error)}") from None

    def create_client(self, card: AgentCard) -> Client:
        """Return an A2A client for the card's interfaces on the configured host.

        The card is untrusted, so it must not choose the host that gets the headers and the message.
        """
        configured = httpx2.URL(str(self.settings.origin or self.settings.url))
        supported = [interface for interface in card.supported_interfaces if interface.protocol_binding in _BINDINGS]
        safe_card = AgentCard(capabilities=card.capabilities)
        try:
            for interface in supported:
                url = configured.join(interface.url)
                if self.settings.origin or _origin(url) == _origin(configured):
                    safe_card.supported_interfaces.append(interface)
                    safe_card.supported_interfaces[-1].url = str(configured.copy_with(raw_path=url.raw_path))
            if supported and not safe_card.supported_interfaces:
                elsewhere = _origin(configured.join(supported[0].url))
                raise RemoteAgentError(
                    f"its card points to {elsewhere[:200]}; an operator must set origin to the host to call"
                )
            config = ClientConfig(False, polling=True, httpx_client=self.http, supported_protocol_bindings=_BINDINGS)
            return ClientFactory(config).create(safe_card)
        except (ValueError, httpx2.InvalidURL):
            raise RemoteAgentError("its card names no URL for JSON-RPC or HTTP+JSON in A2A 0.3 or later") from None

    def describe_failure(self, error: BaseException) -> str:
        """Return in plain words why the latest request failed."""
        if isinstance(error, RemoteAgentError):
            return str(error)
        if not self.sent:
            return f"it can't be reached ({error.__cause__ if isinstance(error, A2AError) else error})"
        # The SDK has a class for each error that the protocol names, and `A2AClientError` for all else.
        is_generic = isinstance(error, A2AClientError)
        if isinstance(error, A2AError) and (not is_generic or str(error).startswith("JSON-RPC Error")):
            return f"it answered with an error: {error}"
        if self.status >= 400:
            return f"it answered with status {self.status}"
        if self.status >= 300:
            return f"it answered with status {self.status}, a redirect that is not followed"
        return "the connection was lost, or the answer was garbled"

    async def _on_request(self, request: httpx2.Request) -> None:
        async def trace(event: str, details: Mapping[str, Any]) -> None:
            # A CONNECT only asks the proxy for a tunnel.
            self.sent |= event.endswith("send_request_headers.started") and details["request"].method != b"CONNECT"

        self.sent = False
        self.status = 0
        request.extensions["trace"] = trace

    async def _on_response(self, response: httpx2.Response) -> None:
        self.status = response.status_code
        if response.headers.get("Content-Encoding", "identity") != "identity":
            raise RemoteAgentError("its answer is compressed, although that was declined")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = SizeLimitedStream(
            response.stream, MAX_BYTES, RemoteAgentError(f"its answer is over {MAX_BYTES // 10**6} MB")
        )


class _ProxyTransport(httpx2.AsyncBaseTransport):
    """Sends each request through the environment's proxy for its URL, or directly if there is none."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls_context = tls
        self._by_proxy: dict[str, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            proxy = str(proxy_for(str(request.url)) or "")
        except ProxyError as error:
            raise httpx2.ProxyError(str(error)) from None
        if proxy not in self._by_proxy:
            # No keep-alive: after a failure on a stale connection, nobody knows whether the message arrived.
            limits = httpx2.Limits(max_keepalive_connections=0)
            self._by_proxy[proxy] = httpx2.AsyncHTTPTransport(
                verify=self._tls_context, limits=limits, proxy=proxy or None
            )
        return await self._by_proxy[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()


@asynccontextmanager
async def connect(settings: RemoteAgentSettings) -> AsyncIterator[A2aConnection]:
    headers = httpx2.Headers({"User-Agent": "Threadhand", "Accept-Encoding": "identity"})
    headers.update({name: value.get_secret_value() for name, value in settings.headers.items()})
    transport = _ProxyTransport(await asyncio.to_thread(_tls_context))
    async with httpx2.AsyncClient(headers=headers, timeout=None, transport=transport, trust_env=False) as http:
        connection = A2aConnection(settings, http)
        http.event_hooks = {"request": [connection._on_request], "response": [connection._on_response]}
        yield connection


@functools.cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"
