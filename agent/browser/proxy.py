"""A page's only way out: a SOCKS5 proxy that resolves each name itself, and connects where the guard allows."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from yarl import URL

from agent.web import guard
from agent.web.proxies import Proxies, ProxyError, is_socks
from agent.web.relaying import Forbidden, NotConnected, Stream, connect, relay
from agent.web.tunnels import forward_request, open_tunnel

_NO_LOGIN = b"\5\0"
_CONNECT_TO_NAME = b"\5\1\0\3"
"""Chromium sends an address as a name too."""
_CONNECTED, _FAILED = (b"\5" + status + b"\0\1" + bytes(6) for status in (b"\0", b"\1"))
_TLS_HANDSHAKE = b"\x16"


@dataclass(frozen=True)
class Proxy:
    private: Sequence[str]
    note: Callable[[str], None]
    """Hears why a connection was not made."""
    outbound: Proxies = field(default_factory=Proxies)
    """The operator's proxies, through which allowed connections are made."""

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._serve, "127.0.0.1", 0)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(_NO_LOGIN)
            if await reader.readexactly(4) != _CONNECT_TO_NAME:
                return
            host = (await reader.readexactly((await reader.readexactly(1))[0])).decode("ascii")
            port = int.from_bytes(await reader.readexactly(2))
            if self.outbound.http or self.outbound.https:
                # SOCKS does not name the scheme, on which the proxy depends. The request's first byte shows it.
                writer.write(_CONNECTED)
                far = await self._connect_by_scheme(host, port, reader)
            else:
                far = await self._connect(host, port)
                writer.write(_CONNECTED if far else _FAILED)
            if far:
                await relay((reader, writer), far)

    async def _connect(self, host: str, port: int) -> Stream | None:
        try:
            return await connect(host, port, lambda address: guard.may_connect(host, address, self.private))
        except NotConnected as error:
            self.note(guard.refusal(host) if isinstance(error, Forbidden) else str(error))
            return None

    async def _connect_by_scheme(self, host: str, port: int, request: asyncio.StreamReader) -> Stream | None:
        """Connect through the proxy for the request's scheme, and send on what was read of the request."""
        start = await request.readexactly(1)
        target = URL.build(scheme="https" if start == _TLS_HANDSHAKE else "http", host=host, port=port)
        if target.scheme == "http":
            start += await request.readuntil(b"\r\n\r\n")
        is_plain_request = target.scheme == "http" and b"\r\nupgrade:" not in start.lower()
        try:
            if not (proxy := self.outbound.for_url(target)):
                far = await self._connect(host, port)
            elif refusal := await guard.refusal_behind_proxy(host, self.private):
                self.note(refusal)
                return None
            elif is_plain_request and not is_socks(proxy):
                return await forward_request(proxy, target, start)
            else:
                far = await open_tunnel(proxy, target)
        except ProxyError as error:
            self.note(f"{host} was not reached: {error}.")
            return None
        if far:
            far[1].write(start)
        return far
