"""A page's only way out: a SOCKS5 proxy that resolves each name itself, and connects where the guard allows."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from agent.web import guard
from agent.web.relaying import Forbidden, NotConnected, Stream, connect, relay

_NO_LOGIN = b"\5\0"
_CONNECT_TO_NAME = b"\5\1\0\3"
"""Chromium sends an address as a name too."""
_CONNECTED, _FAILED = (b"\5" + status + b"\0\1" + bytes(6) for status in (b"\0", b"\1"))


@dataclass(frozen=True)
class Proxy:
    private: Sequence[str]
    note: Callable[[str], None]
    """Hears why a connection was not made."""

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._serve, "127.0.0.1", 0)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, UnicodeError):
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(_NO_LOGIN)
            if await reader.readexactly(4) != _CONNECT_TO_NAME:
                return
            host = (await reader.readexactly((await reader.readexactly(1))[0])).decode("ascii")
            far = await self._connect(host, int.from_bytes(await reader.readexactly(2)))
            writer.write(_CONNECTED if far else _FAILED)
            if far:
                await relay((reader, writer), far)

    async def _connect(self, host: str, port: int) -> Stream | None:
        try:
            return await connect(host, port, lambda address: guard.may_connect(host, address, self.private))
        except NotConnected as error:
            self.note(guard.refusal(host) if isinstance(error, Forbidden) else str(error))
            return None
