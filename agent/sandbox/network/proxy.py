"""The HTTP proxy through which a sandbox reaches the network."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from agent.net.tcp_relay import AddressForbiddenError, ConnectFailedError, TcpStream, connect_if_allowed, relay
from agent.sandbox.network.host_policy import HostPolicy

_REQUEST_LINE = re.compile(r"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])")
_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")


@dataclass(frozen=True)
class SandboxProxy:
    """Makes a sandbox's connections for it, where the host policy allows them."""

    policy: HostPolicy
    on_refusal: Callable[[str], None]
    """Called with the reason when a connection is refused or fails."""

    async def serve(self, client: TcpStream) -> None:
        """Serve one client: a CONNECT request, or a request for an http:// URL."""
        reader, writer = client
        try:
            host, port, request_head = _parse_request((await reader.readuntil(b"\r\n\r\n")).decode("latin-1"))
            server = await self._connect(host, port)
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            writer.write(_error_response("400 Bad Request", "The proxy takes CONNECT, and requests for http:// URLs."))
        except ConnectFailedError as error:
            writer.write(
                _error_response(
                    "403 Forbidden" if isinstance(error, AddressForbiddenError) else "502 Bad Gateway", str(error)
                )
            )
        else:
            if request_head:
                server[1].write(request_head.encode("latin-1"))
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await relay(client, server)

    async def forward(self, host: str, port: int, client: TcpStream) -> None:
        """Serve one client that has connected to a listed port on the sandbox's loopback."""
        with suppress(ConnectFailedError):
            await relay(client, await self._connect(host, port))

    async def _connect(self, host: str, port: int) -> TcpStream:
        """Connect to the host if the policy allows it. Every connection that leaves a sandbox is made here."""
        if not self.policy.may_look_up(host, port):
            raise self._refusal(f"Refused: {host}:{port} is not in allow_hosts. An operator can list the host there.")
        try:
            return await connect_if_allowed(host, port, lambda address: self.policy.may_connect(host, address, port))
        except AddressForbiddenError:
            reason = f"Refused: {host}:{port} is a private address. An operator can list the address in allow_hosts."
            raise self._refusal(reason) from None
        except ConnectFailedError as error:
            self.on_refusal(str(error))
            raise

    def _refusal(self, text: str) -> AddressForbiddenError:
        self.on_refusal(text)
        return AddressForbiddenError(text)


def _parse_request(head: str) -> tuple[str, int, str]:
    """Return the host, the port, and the request head for the server (empty for CONNECT). Raises `ValueError`."""
    request_line, *headers = head.removesuffix("\r\n\r\n").split("\r\n")
    if not (request := _REQUEST_LINE.fullmatch(request_line)):
        raise ValueError(request_line)
    method, target, version = request.groups()
    url = urlsplit(f"http://{target}" if method == "CONNECT" else target)
    host = url.hostname or ""
    if url.scheme != "http" or not _HOST.fullmatch(host):
        raise ValueError(target)
    if method == "CONNECT":
        return host, url.port or 443, ""
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    # One request for each connection, because the client's next request may be for another host.
    kept = [header for header in headers if not header.lower().startswith(("proxy-", "connection:", "keep-alive:"))]
    return host, url.port or 80, "\r\n".join([f"{method} {path} {version}", *kept, "Connection: close", "", ""])


def _error_response(status: str, text: str) -> bytes:
    body = f"{text}\n".encode()
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body
