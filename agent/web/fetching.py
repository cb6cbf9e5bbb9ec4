"""Downloads a page through the address guard, and within a size."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from agent.files.decoding import text_of
from agent.permissions.resources import Guard, Resource, Use
from agent.tools.contract import Scope, ToolError
from agent.web import guard
from agent.web.proxies import http_session, proxy_for
from agent.web.settings import WebSettings

MAX_BYTES = 10_000_000
MAX_URL_CHARS = 4000
MOST_REDIRECTS = 5
SECONDS = 30
_HEADERS = {"User-Agent": "Threadhand", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5"}


@dataclass(frozen=True)
class Page:
    url: URL
    media_type: str
    charset: str | None
    body: bytes
    whole: bool


def parsed(text: str, *, keep_fragment: bool = False) -> URL:
    """The one reading of a URL, by which it is both judged and fetched."""
    try:
        url = URL(text.strip() if "://" in text else f"https://{text.strip()}")
    except (ValueError, IndexError):
        raise ToolError("That is no valid URL.") from None
    if url.scheme not in ("http", "https") or not url.raw_host or len(text) > MAX_URL_CHARS:
        raise ToolError(f"Only an http or https URL of up to {MAX_URL_CHARS:,} characters can be fetched.")
    if url.raw_user is not None or url.raw_password is not None:
        raise ToolError("A URL with a user or a password in it can't be fetched.")
    return url if keep_fragment else url.with_fragment(None)


def resource_of(url: URL) -> Resource:
    return Resource(Use.FETCH, str(url.with_fragment(None)))


def host_scope(tool_name: str, url: URL) -> Scope:
    return Scope(f"addresses on {url.origin()}", f"{tool_name} {url.origin()}")


async def fetch(url: URL, settings: WebSettings, rules: Guard) -> Page:
    """Every hop is checked against the rules on URLs, and its address against the address guard."""
    for hop in range(MOST_REDIRECTS + 1):
        if refusal := rules.refusal([resource_of(url)]):
            raise ToolError(f"It redirects. {refusal}" if hop else refusal)
        if isinstance(found := await _get(url, settings), Page):
            return found
        # A listed site's open redirect would carry the model's words anywhere.
        listed, still_listed = (guard.is_listed(each.raw_host or "", settings.domains) for each in (url, found))
        if listed and not still_listed:
            raise ToolError(f"It redirects to another site. Fetch that by itself if you need it: {found}")
        url = found
    raise ToolError(f"It redirects more than {MOST_REDIRECTS} times.")


async def read_up_to(response: aiohttp.ClientResponse, most: int) -> tuple[bytes, bool]:
    """With whether that is all. It counts what is unpacked."""
    body = bytearray()
    while len(body) <= most and (chunk := await response.content.read(1 << 16)):
        body += chunk
    return bytes(body[:most]), len(body) <= most


def decoded(body: bytes, charset: str) -> str | None:
    """Servers often claim Latin-1 for what is UTF-8, and the guess tells those two apart by itself."""
    if charset.lower() not in ("", "utf-8", "iso-8859-1", "latin1", "windows-1252", "us-ascii", "punycode", "idna"):
        with suppress(LookupError, ValueError):
            body = body.decode(charset, "replace").encode(errors="replace")
    return text_of(body)


async def _get(url: URL, settings: WebSettings) -> Page | URL:
    """With a connection of its own, so that none that was allowed for one name serves another."""
    host, refused = url.raw_host or "", []

    def guarded_socket(info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, (address, *_) = info
        if not guard.may_connect(host, address, settings.private):
            refused.append(address)
            raise PermissionError(0, "refused by the guard")
        return socket.socket(family, kind, protocol)

    try:
        if not proxy_for(url):
            connector = aiohttp.TCPConnector(socket_factory=guarded_socket, resolver=aiohttp.ThreadedResolver())
            http = aiohttp.ClientSession(connector=connector)
        elif refusal := await guard.refusal_behind_proxy(host, settings.private):
            raise ToolError(refusal)
        else:
            http = http_session(url)
        timeout = aiohttp.ClientTimeout(SECONDS)
        async with http, http.get(url, headers=_HEADERS, timeout=timeout, allow_redirects=False) as response:
            if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                return parsed(str(url.join(URL(response.headers["Location"]))))
            if response.status >= 300:
                raise ToolError(f"{host} answered with status {response.status}.")
            return Page(url, response.content_type, response.charset, *await read_up_to(response, MAX_BYTES))
    except TimeoutError:
        raise ToolError(f"{host} did not finish within {SECONDS} s.") from None
    except aiohttp.ClientConnectorDNSError:
        raise ToolError(f"The name {host} is not known.") from None
    except (aiohttp.ClientError, ValueError) as error:
        if refused:
            raise ToolError(guard.refusal(host)) from None
        raise ToolError(f"{host} can't be read: {str(error)[:300] or type(error).__name__}") from None
