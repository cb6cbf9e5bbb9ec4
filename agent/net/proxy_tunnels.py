"""Raw TCP connections through the operator's outbound proxy, for requests that the bot relays as bytes."""

import asyncio
import base64
import ssl

from python_socks import ProxyError as TunnelError
from python_socks import ProxyType
from python_socks.async_.asyncio.v2 import Proxy
from yarl import URL

from agent.net.proxies import is_socks, proxy_failure
from agent.net.tcp_relay import CONNECT_SECONDS, TcpStream


async def open_tunnel(proxy: URL, target: URL) -> TcpStream:
    """Open a connection to the host and port of `target`, by CONNECT or SOCKS5. Raises `ProxyError`."""
    kind = ProxyType.SOCKS5 if is_socks(proxy) else ProxyType.HTTP
    client = Proxy(
        kind, proxy.host or "", proxy.port or 0, proxy.user, proxy.password, rdns=True, proxy_ssl=_tls_context(proxy)
    )
    try:
        stream = await client.connect(target.raw_host or "", target.port or 0, timeout=CONNECT_SECONDS)
    except TunnelError as error:
        raise proxy_failure(proxy, None if is_socks(proxy) else error.error_code) from None
    except OSError:
        raise proxy_failure(proxy) from None
    return stream.reader, stream.writer


async def forward_request(proxy: URL, target: URL, head: bytes) -> TcpStream:
    """Send the head of a plain HTTP request to an HTTP proxy, since most refuse a tunnel to port 80.

    The proxy is asked to close the connection, because a second request on it would lack the host's name.
    """
    request_line, *headers = head.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
    method, _, rest = request_line.partition(" ")
    lines = [f"{method} {target.origin()}{rest}"]
    lines += [header for header in headers if not header.lower().startswith(("proxy-", "connection:"))]
    if proxy.user:
        login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
        lines.append(f"Proxy-Authorization: Basic {login}")
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(proxy.host, proxy.port, ssl=_tls_context(proxy))
    except OSError:
        raise proxy_failure(proxy) from None
    writer.write("\r\n".join([*lines, "Connection: close", "", ""]).encode("latin-1"))
    return reader, writer


def _tls_context(proxy: URL) -> ssl.SSLContext | None:
    return ssl.create_default_context() if proxy.scheme == "https" else None
