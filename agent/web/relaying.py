"""What the guarded proxies share: making a connection that a check allows, and passing bytes along."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress

CONNECT_SECONDS = 10

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class NotConnected(Exception):
    """No connection was made. The message is a sentence that says why."""


class Forbidden(NotConnected):
    """The check allowed none of the host's addresses."""


async def connect(host: str, port: int, allows: Callable[[str], bool]) -> Stream:
    """Connect to the same address that was checked, so that the name can't be given another address in between."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise NotConnected(f"The name {host} is not known.") from None
    if not (allowed := [str(address) for *_, (address, *_) in found if allows(str(address))]):
        raise Forbidden(f"{host} has no address that is allowed.")
    for address in allowed:
        with suppress(OSError):
            async with asyncio.timeout(CONNECT_SECONDS):
                return await asyncio.open_connection(address, port)
    raise NotConnected(f"{host} takes no connection on port {port}.")


async def relay(near: Stream, far: Stream) -> None:
    """Copy both ways until the far side has finished. The near side may stop sending and still get its answer."""
    with closing(near[1]), closing(far[1]), suppress(OSError):
        sending = asyncio.create_task(_send(near[0], far[1]))
        try:
            await _copy(far[0], near[1])
        finally:
            sending.cancel()
            await asyncio.wait([sending])


async def _send(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        await _copy(reader, writer)
        writer.write_eof()
    except OSError:
        writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(1 << 16):
        writer.write(chunk)
        await writer.drain()
