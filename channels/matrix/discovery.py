"""Finds the homeserver's client API from the configured address, which may be just the server's name."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address

import aiohttp
from yarl import URL

from channels.base import Unreachable
from channels.matrix.api import MatrixApi, no_answer_error
from channels.matrix.settings import MatrixSettings

OpenHttp = Callable[[str], aiohttp.ClientSession]
"""Creates the HTTP session for an address, so that the application can choose the proxy."""

_TIMEOUT = aiohttp.ClientTimeout(total=10)
_MAX_BYTES = 100_000


@asynccontextmanager
async def open_api(settings: MatrixSettings, open_http: OpenHttp) -> AsyncIterator[MatrixApi]:
    """Find the homeserver, and yield a client for it that is not logged in yet."""
    homeserver = await find_homeserver(str(settings.homeserver).rstrip("/"), open_http)
    async with open_http(homeserver) as http:
        yield MatrixApi(homeserver, http)


async def find_homeserver(address: str, open_http: OpenHttp) -> str:
    """Return `address` if a homeserver answers there, or else the homeserver that its `.well-known` file names."""
    problem = await _why_no_homeserver(address, open_http)
    if not problem:
        return address
    named = await _read_well_known(URL(address), open_http)
    if not named:
        raise Unreachable(f"{problem}, and {address} has no /.well-known/matrix/client that names another address")
    if named.scheme == "http" and address.startswith("https:") and not _is_loopback(named):
        raise Unreachable(f"the .well-known file of {address} names {named}, where the login would not be encrypted")
    homeserver = str(named).rstrip("/")
    if problem := await _why_no_homeserver(homeserver, open_http):
        raise Unreachable(f"the .well-known file of {address} names {homeserver}: {problem}")
    return homeserver


async def _why_no_homeserver(address: str, open_http: OpenHttp) -> str | None:
    """Return None if a homeserver answers here.

    A redirect does not count: a client that follows one drops its token.
    """
    try:
        status, body = await _get(f"{address}/_matrix/client/versions", open_http, follow=False)
    except Unreachable as error:
        return str(error)
    if isinstance(body, dict) and "versions" in body:
        return None
    return "the answer is not that of a homeserver" if status == 200 else f"the homeserver answered HTTP {status}"


async def _read_well_known(address: URL, open_http: OpenHttp) -> URL | None:
    with suppress(Unreachable, ValueError):
        match await _get(str(address.with_path("/.well-known/matrix/client")), open_http, follow=True):
            case 200, {"m.homeserver": {"base_url": str(text)}}:
                named = URL(text.strip())
                return named if named.scheme in ("http", "https") and named.host else None
    return None


async def _get(url: str, open_http: OpenHttp, *, follow: bool) -> tuple[int, object]:
    """Return the status and the parsed JSON, whatever content type the server claims. The body is None if not JSON."""
    data = b""
    try:
        async with open_http(url) as http, http.get(url, timeout=_TIMEOUT, allow_redirects=follow) as reply:
            while len(data) < _MAX_BYTES and (chunk := await reply.content.read(_MAX_BYTES)):
                data += chunk
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise no_answer_error(error) from None
    try:
        return reply.status, json.loads(data)
    except (ValueError, RecursionError):
        return reply.status, None


def _is_loopback(url: URL) -> bool:
    with suppress(ValueError):
        return ip_address(url.host or "").is_loopback
    return url.host == "localhost"
