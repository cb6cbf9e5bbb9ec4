"""Requests to one OpenAI-compatible server. OpenAI's own library costs far more to load and to stream through."""

import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING, Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic_core import to_json
from yarl import URL

from agent.declared.scrubbing import Scrubber
from agent.models.complaints import Complaint
from agent.models.settings import UpstreamSettings
from agent.secret_detection import is_credential

if TYPE_CHECKING:
    from agent.models.entra import Entra

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
MAX_ERROR_BYTES = 1_000_000
_FOR_OPENAI_ALONE = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class StatusError(Exception):
    """The server's answer was no success. Its `message` may quote the request."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        super().__init__(f"HTTP {status}")
        complaint = Complaint.in_body(body)
        self.status, self.headers, self.codes = status, headers, complaint.codes
        self.message = " - ".join(filter(None, (f"Error code: {status}", complaint.message)))


class Client:
    def __init__(self, settings: UpstreamSettings) -> None:
        self.open_requests = 0
        self._settings = settings
        self._url = URL(settings.url)
        self._query = {"api-version": settings.api_version} if settings.api_version else {}
        self._http: aiohttp.ClientSession | None = None
        self._entra: Entra | None = None
        self._last_key = ""
        if settings.auth == "entra":
            from agent.models import entra

            self._entra = entra.Entra()

    @asynccontextmanager
    async def request(
        self, path: str, body: Mapping[str, Any] | aiohttp.FormData | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A POST, or with no body a GET. Raises `StatusError` or one of `NETWORK_ERRORS`."""
        data: object = body
        headers = {"Accept": "application/json", "User-Agent": "threadhand"}
        if isinstance(body, Mapping):
            data = _encoded(body)
            headers["Content-Type"] = "application/json"
        self._http = self._http or self._session()
        method, url = "GET" if body is None else "POST", (self._url / path.lstrip("/")).with_query(self._query)
        async with self._http.request(method, url, data=data, headers=headers) as response:
            if response.status >= 300:
                complaint = self.redact((await _start_of(response)).decode(errors="replace"))
                raise StatusError(response.status, response.headers, complaint.encode())
            self.open_requests += 1
            try:
                yield response
            finally:
                self.open_requests -= 1

    async def json(self, path: str, body: Mapping[str, Any] | aiohttp.FormData | None = None) -> Any:
        """Also raises `ValueError`, for an answer that is no JSON."""
        async with self.request(path, body) as response:
            return json.loads(await response.read())

    def redact(self, complaint: str) -> str:
        """Removes the credentials of a request from the server's complaint, which must not be cut before that."""
        sent = {name: value.get_secret_value() for name, value in self._settings.headers.items()}
        sent["api-key"] = self._last_key
        return Scrubber(value for name, value in sent.items() if is_credential(name, value))(complaint)

    async def close(self) -> None:
        if self._http:
            await self._http.close()
        if self._entra:
            await self._entra.close()

    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            # The slots are the limit.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=30),
            timeout=aiohttp.ClientTimeout(sock_connect=self._settings.connect_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[self._sign],
            proxy=proxy_for(self._url),
        )

    async def _sign(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """A session's own headers would also go to a proxy in clear text, and along a redirect to another server."""
        settings, url = self._settings, request.url
        upgraded = (url.scheme, url.host, url.port) == ("https", self._url.host, 443)
        if upgraded or url.origin() == self._url.origin():
            key = (settings.api_key and settings.api_key.get_secret_value()) or "none"
            key = self._last_key = await self._entra.token() if self._entra else key
            if settings.on_azure and not self._entra:
                request.headers["api-key"] = key
            else:
                request.headers["Authorization"] = f"Bearer {key}"
            if url.host == "api.openai.com":
                request.headers.update({k: os.environ[v] for k, v in _FOR_OPENAI_ALONE.items() if os.environ.get(v)})
            request.headers.update({name: value.get_secret_value() for name, value in settings.headers.items()})
        return await send(request)


def describe(error: Exception) -> str:
    """For the log. The `repr` of some has the request's headers or the proxy's password in it."""
    return f"{type(error).__name__}: {error.message if isinstance(error, aiohttp.ClientResponseError) else error}"


def _encoded(body: Mapping[str, Any]) -> bytes:
    try:
        return to_json(body)  # Several times as fast as Python's own, but it can't take a lone surrogate.
    except ValueError:
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    """The status stands even if the body breaks off."""
    body = b""
    with suppress(*NETWORK_ERRORS):
        while len(body) < MAX_ERROR_BYTES and (more := await response.content.readany()):
            body += more
    return body


def proxy_for(url: URL) -> str | None:
    """Once, from the environment. aiohttp's `trust_env` would look again for each request, and into ~/.netrc too."""
    proxies = getproxies()
    for exempt in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if exempt.strip() == "*" or ip_address(url.host or "") in ip_network(exempt.strip(), strict=False):
                return None
    if not (proxy := proxies.get(url.scheme) or proxies.get("all")) or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
