"""A SOCKS5 proxy that applies the address guard. It is the only way for a page to reach the network."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from yarl import URL

from agent.net import address_guard
from agent.net.proxies import OutboundProxies, ProxyError, is_socks
from agent.net.proxy_tunnels import forward_request, open_tunnel
from agent.net.tcp_relay import AddressForbiddenError, ConnectFailedError, TcpStream, connect_if_allowed, relay

_NO_AUTHENTICATION = b"\5\0"
_CONNECT_TO_NAME = b"\5\1\0\3"
"""The only request that is served. Chromium sends an IP address as a name too."""
_CONNECTED = b"\5\0\0\1" + bytes(6)
_FAILED = b"\5\1\0\1" + bytes(6)
_TLS_HANDSHAKE = b"\x16"


@dataclass(frozen=True)
class GuardedSocksProxy:
    """Resolves each name itself, and connects only to an address that the guard allows."""

    private: Sequence[str]
    """The private names and networks that the operator allows."""
    report_failure: Callable[[str], None]
    """Receives the reason whenever a connection is not made."""
    outbound: OutboundProxies = field(default_factory=OutboundProxies)
    """The operator's proxies, through which the allowed connections are made."""

    async def listen(self) -> asyncio.Server:
        """Start serving on a free port of the loopback interface."""
        return await asyncio.start_server(self._serve, "127.0.0.1", 0)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            _version, method_count = await reader.readexactly(2)
            await reader.readexactly(method_count)
            writer.write(_NO_AUTHENTICATION)
            if await reader.readexactly(4) != _CONNECT_TO_NAME:
                return
            [host_length] = await reader.readexactly(1)
            host = (await reader.readexactly(host_length)).decode("ascii")
            port = int.from_bytes(await reader.readexactly(2))
            if self.outbound.http or self.outbound.https:
                # The choice of proxy depends on the scheme, which SOCKS does not name. The first byte sent shows it.
                writer.write(_CONNECTED)
                server = await self._connect_by_scheme(host, port, reader)
            else:
                server = await self._connect_directly(host, port)
                writer.write(_CONNECTED if server else _FAILED)
            if server:
                await relay((reader, writer), server)

    async def _connect_directly(self, host: str, port: int) -> TcpStream | None:
        try:
            return await connect_if_allowed(
                host, port, lambda address: address_guard.may_connect(host, address, self.private)
            )
        except AddressForbiddenError:
            self.report_failure(address_guard.private_address_refusal(host))
        except ConnectFailedError as error:
            self.report_failure(str(error))
        return None

    async def _connect_by_scheme(self, host: str, port: int, request: asyncio.StreamReader) -> TcpStream | None:
        """Connect through the operator's proxy for the request's scheme, and pass on what was read of the request."""
        head = await request.readexactly(1)
        target = URL.build(scheme="https" if head == _TLS_HANDSHAKE else "http", host=host, port=port)
        if target.scheme == "http":
            head += await request.readuntil(b"\r\n\r\n")
        is_plain_request = target.scheme == "http" and b"\r\nupgrade:" not in head.lower()
        try:
            proxy = self.outbound.for_url(target)
            if not proxy:
                server = await self._connect_directly(host, port)
            elif refusal := await address_guard.refusal_behind_proxy(host, self.private):
                self.report_failure(refusal)
                return None
            elif is_plain_request and not is_socks(proxy):
                return await forward_request(proxy, target, head)
            else:
                server = await open_tunnel(proxy, target)
        except ProxyError as error:
            self.report_failure(f"{host} was not reached: {error}.")
            return None
        if server:
            _, server_writer = server
            server_writer.write(head)
        return server
