"""The TCP helpers that the browser's proxy and the sandbox's proxy share: a checked connection, and a relay."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from agent.net.address_guard import resolve_addresses

CONNECT_SECONDS = 10

TcpStream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ConnectFailedError(Exception):
    """No connection was made. The message is a sentence that says why."""


class AddressForbiddenError(ConnectFailedError):
    """The check allowed none of the host's addresses."""


async def connect_if_allowed(host: str, port: int, is_allowed: Callable[[str], bool]) -> TcpStream:
    """Connect to the first allowed address of the host that answers. Raises `ConnectFailedError`.

    The connection goes to the address that was checked, so the name can't be given another address in between.
    """
    try:
        addresses = await resolve_addresses(host, port)
    except (socket.gaierror, UnicodeError):
        raise ConnectFailedError(f"The name {host} is not known.") from None
    allowed = list(filter(is_allowed, addresses))
    if not allowed:
        raise AddressForbiddenError(f"{host} has no address that is allowed.")
    for address in allowed:
        with suppress(OSError):
            async with asyncio.timeout(CONNECT_SECONDS):
                return await asyncio.open_connection(address, port)
    raise ConnectFailedError(f"{host} takes no connection on port {port}.")


async def relay(client: TcpStream, server: TcpStream) -> None:
    """Copy bytes both ways until the server has finished. The client may stop sending and still get its answer."""
    client_reader, client_writer = client
    server_reader, server_writer = server
    with closing(client_writer), closing(server_writer), suppress(OSError):
        upload = asyncio.create_task(_copy_and_end(client_reader, server_writer))
        try:
            await _copy(server_reader, client_writer)
        finally:
            upload.cancel()
            await asyncio.wait([upload])


async def _copy_and_end(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        await _copy(reader, writer)
        writer.write_eof()
    except OSError:
        writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(1 << 16):
        writer.write(chunk)
        await writer.drain()
