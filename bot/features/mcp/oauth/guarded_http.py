"""The HTTP client for OAuth requests. An MCP server chooses their URLs, so each request must pass the URL guard."""

import asyncio
import socket
from collections.abc import Sequence

import httpx2
from mcp.client.oauth import OAuthError

from agent.net import address_guard
from agent.net.proxies import ProxyError, proxy_for


def guarded_client(allowed: Sequence[str]) -> httpx2.AsyncClient:
    """Return a client that connects only to public addresses and to `allowed`.

    `allowed` holds the private hosts and networks that the operator has named.
    """
    return httpx2.AsyncClient(transport=_GuardedTransport(allowed))


class _GuardedTransport(httpx2.AsyncBaseTransport):
    """Resolves each host itself, and connects only to an address that it has checked.

    Every redirect passes through this check again.
    """

    def __init__(self, allowed: Sequence[str]) -> None:
        self._allowed = allowed
        self._transports: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        host = request.url.raw_host.decode("ascii")
        try:
            proxy = proxy_for(str(request.url))
        except ProxyError as error:
            raise OAuthError(str(error), reason="invalid_settings") from None
        if proxy:
            return await self._through_proxy(request, host, str(proxy))
        addresses = [
            address for address in await _resolve(host) if address_guard.may_connect(host, address, self._allowed)
        ]
        if not addresses:
            raise _blocked_error(host)
        transport = self._new_transport()
        for address in addresses[:-1]:
            try:
                return await transport.handle_async_request(_pinned_to_address(request, host, address))
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await transport.handle_async_request(_pinned_to_address(request, host, addresses[-1]))

    async def aclose(self) -> None:
        for transport in self._transports:
            await transport.aclose()

    async def _through_proxy(self, request: httpx2.Request, host: str, proxy: str) -> httpx2.Response:
        if refusal := await address_guard.refusal_behind_proxy(host, self._allowed):
            raise OAuthError(refusal.removesuffix("."), reason="unsafe_url")
        return await self._new_transport(proxy).handle_async_request(request)

    def _new_transport(self, proxy: str | None = None) -> httpx2.AsyncHTTPTransport:
        """Open a new pool for each request, so that a connection checked for one host never serves another."""
        self._transports.append(httpx2.AsyncHTTPTransport(proxy=proxy))
        return self._transports[-1]


async def _resolve(host: str) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise httpx2.ConnectError(f"the name {host} is not known") from error
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _pinned_to_address(request: httpx2.Request, host: str, address: str) -> httpx2.Request:
    """Return a copy of the request that goes to this IP address.

    The `Host` header and the certificate check still use the host's name.
    """
    return httpx2.Request(
        request.method,
        request.url.copy_with(host=address),
        headers=request.headers,
        stream=request.stream,
        extensions={**request.extensions, "sni_hostname": host},
    )


def _blocked_error(host: str) -> OAuthError:
    return OAuthError(address_guard.private_address_refusal(host).removesuffix("."), reason="unsafe_url")
