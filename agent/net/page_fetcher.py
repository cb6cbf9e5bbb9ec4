"""Downloads a page for a tool, within the rules on URLs, the address guard and a size limit."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from agent.files.text_decoder import decode_text
from agent.matching.resources import GuardedResource, ResourceGuard, ResourceUse
from agent.net import address_guard
from agent.net.proxies import http_session, proxy_for
from agent.net.settings import WebSettings
from agent.tools.base import ApprovalScope, ToolError

MAX_BYTES = 10_000_000
MAX_URL_CHARS = 4000
MAX_REDIRECTS = 5
TIMEOUT_SECONDS = 30
_HEADERS = {"User-Agent": "Threadhand", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5"}
_IGNORED_CHARSETS = ("", "utf-8", "iso-8859-1", "latin1", "windows-1252", "us-ascii", "punycode", "idna")


@dataclass(frozen=True, kw_only=True)
class FetchedPage:
    """The body of a successful HTTP response."""

    url: URL
    """The URL after any redirects."""
    media_type: str
    charset: str | None
    body: bytes
    is_complete: bool
    """False if the body was cut at the size limit."""


def parse_url(text: str, *, keep_fragment: bool = False) -> URL:
    """Parse a URL that a model has written, or raise `ToolError`.

    The rules and the request both use this function, so the URL that is checked is the URL that is fetched.
    """
    try:
        url = URL(text.strip() if "://" in text else f"https://{text.strip()}")
    except (ValueError, IndexError):
        raise ToolError("That is no valid URL.") from None
    if url.scheme not in ("http", "https") or not url.raw_host or len(text) > MAX_URL_CHARS:
        raise ToolError(f"Only an http or https URL of up to {MAX_URL_CHARS:,} characters can be fetched.")
    if url.raw_user is not None or url.raw_password is not None:
        raise ToolError("A URL with a user or a password in it can't be fetched.")
    return url if keep_fragment else url.with_fragment(None)


def url_resource(url: URL) -> GuardedResource:
    """Return the URL in the form that the rules on URLs are matched against."""
    return GuardedResource(ResourceUse.FETCH, str(url.with_fragment(None)))


def host_scope(tool_name: str, url: URL) -> ApprovalScope:
    """Return the scope of an approval "for this session": this tool, on any address of the URL's origin."""
    return ApprovalScope(f"addresses on {url.origin()}", f"{tool_name} {url.origin()}")


async def fetch_page(url: URL, settings: WebSettings, rules: ResourceGuard) -> FetchedPage:
    """Download the URL, or raise `ToolError`. Every redirect is checked against the rules and the address guard."""
    for redirects in range(MAX_REDIRECTS + 1):
        if refusal := rules.refusal_reason([url_resource(url)]):
            raise ToolError(f"It redirects. {refusal}" if redirects else refusal)
        page_or_redirect = await _get_once(url, settings)
        if isinstance(page_or_redirect, FetchedPage):
            return page_or_redirect
        target = page_or_redirect
        # A listed site needs no approval, so an open redirect there would let the model send data anywhere.
        if _is_on_listed_site(url, settings) and not _is_on_listed_site(target, settings):
            raise ToolError(f"It redirects to another site. Fetch that by itself if you need it: {target}")
        url = target
    raise ToolError(f"It redirects more than {MAX_REDIRECTS} times.")


async def read_up_to(response: aiohttp.ClientResponse, max_bytes: int) -> tuple[bytes, bool]:
    """Return the start of the body, and whether that is all of it. The limit applies after decompression."""
    body = bytearray()
    while len(body) <= max_bytes and (chunk := await response.content.read(1 << 16)):
        body += chunk
    return bytes(body[:max_bytes]), len(body) <= max_bytes


def decode_body(body: bytes, charset: str) -> str | None:
    """Return the body as text, or None if it is not text.

    Servers often claim Latin-1 for UTF-8, so neither claim is used. `decode_text` tells those two apart by itself.
    """
    if charset.lower() not in _IGNORED_CHARSETS:
        with suppress(LookupError, ValueError):
            body = body.decode(charset, "replace").encode(errors="replace")
    return decode_text(body)


def _is_on_listed_site(url: URL, settings: WebSettings) -> bool:
    return address_guard.is_listed(url.raw_host or "", settings.domains)


async def _get_once(url: URL, settings: WebSettings) -> FetchedPage | URL:
    """Make one request, and return the page or the target of a redirect.

    Each request has a connection of its own, so that a connection that was allowed for one name never serves another.
    """
    host = url.raw_host or ""
    refused_addresses = []

    def guarded_socket(address_info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, (address, *_) = address_info
        if not address_guard.may_connect(host, address, settings.private):
            refused_addresses.append(address)
            raise PermissionError(0, "refused by the guard")
        return socket.socket(family, kind, protocol)

    try:
        if not proxy_for(url):
            connector = aiohttp.TCPConnector(socket_factory=guarded_socket, resolver=aiohttp.ThreadedResolver())
            http = aiohttp.ClientSession(connector=connector)
        elif refusal := await address_guard.refusal_behind_proxy(host, settings.private):
            raise ToolError(refusal)
        else:
            http = http_session(url)
        timeout = aiohttp.ClientTimeout(TIMEOUT_SECONDS)
        async with http, http.get(url, headers=_HEADERS, timeout=timeout, allow_redirects=False) as response:
            if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                return parse_url(str(url.join(URL(response.headers["Location"]))))
            if response.status >= 300:
                raise ToolError(f"{host} answered with status {response.status}.")
            body, is_complete = await read_up_to(response, MAX_BYTES)
            return FetchedPage(
                url=url, media_type=response.content_type, charset=response.charset, body=body, is_complete=is_complete
            )
    except TimeoutError:
        raise ToolError(f"{host} did not finish within {TIMEOUT_SECONDS} s.") from None
    except aiohttp.ClientConnectorDNSError:
        raise ToolError(f"The name {host} is not known.") from None
    except (aiohttp.ClientError, ValueError) as error:
        if refused_addresses:
            raise ToolError(address_guard.private_address_refusal(host)) from None
        raise ToolError(f"{host} can't be read: {str(error)[:300] or type(error).__name__}") from None
