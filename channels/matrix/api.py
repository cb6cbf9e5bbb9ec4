"""A client for Matrix's client-server API. It never retries, and turns each failure into a `ChannelError`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from channels.base import ChannelError, RateLimited, Refused, Unreachable

Json = dict[str, Any]


class LoggedOutError(Unreachable):
    """The homeserver refuses the access token. After a `soft` logout, the token's device still exists."""

    def __init__(self, *, soft: bool) -> None:
        super().__init__("the access token has expired" if soft else "the access token is not valid")
        self.soft = soft


class ConfirmationRequiredError(Refused):
    """The homeserver wants the user to authenticate again for this request. `challenge` says how."""

    def __init__(self, cause: str, challenge: Json) -> None:
        super().__init__(cause)
        self.challenge = challenge


class MatrixApi:
    """Sends requests to one homeserver with the current access token."""

    def __init__(self, homeserver: str, http: aiohttp.ClientSession) -> None:
        self.homeserver = homeserver.rstrip("/")
        self.token = ""
        self.http = http
        self.renew: Callable[[str, bool], Awaitable[bool]] | None = None
        """Called with a refused token and whether the logout was soft. Returns whether `token` has been replaced."""

    async def call(
        self,
        method: str,
        *path: str,
        json: Json | None = None,
        data: bytes | None = None,
        query: dict[str, str] | list[tuple[str, str]] | None = None,
        seconds: float = 30,
        base: str = "client/v3",
        token: str | None = None,
    ) -> Json:
        """Send a request and return its JSON. The message of a `Refused` begins with the server's error code.

        An explicit `token` is used in place of the current one, and is never renewed.
        """
        async with self._request(method, base, path, seconds, token, json=json, data=data, params=query) as reply:
            return await _read_json(reply)

    async def get_list(self, *path: str) -> list[Json]:
        """Send a GET request to one of the few endpoints that answer with a JSON array."""
        async with self._request("GET", "client/v3", path, 30) as reply:
            if not reply.ok:
                await _read_json(reply)
            return list(await reply.json())

    async def download(self, server: str, media_id: str, write: Callable[[bytes], None]) -> None:
        """Stream a media file to `write`. If the server redirects to another origin, aiohttp drops the token."""
        async with self._request("GET", "client/v1", ("media", "download", server, media_id), 300) as reply:
            if not reply.ok:
                await _read_json(reply)
            async for chunk in reply.content.iter_chunked(2**16):
                write(chunk)

    async def send_with_token(self, send: Callable[[str], Awaitable[aiohttp.ClientResponse]]) -> aiohttp.ClientResponse:
        """Send a request with the token. If the token is refused and can be renewed, send the request again."""
        token = self.token
        reply = await send(token)
        if reply.status != 401 or not self.renew:
            return reply
        try:
            await _read_json(reply)
        except LoggedOutError as logout:
            if await self.renew(token, logout.soft):
                return await send(self.token)
        except ChannelError:
            pass  # The caller reads the reply again.
        return reply

    @asynccontextmanager
    async def _request(
        self, method: str, base: str, path: Sequence[str], seconds: float, token: str | None = None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        segments = "/".join(quote(segment, safe="") for segment in path)
        url = URL(f"{self.homeserver}/_matrix/{base}/{segments}", encoded=True)
        timeout = aiohttp.ClientTimeout(total=seconds)

        async def send(bearer: str) -> aiohttp.ClientResponse:
            headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
            return await self.http.request(method, url, headers=headers, timeout=timeout, **options)

        try:
            async with await (self.send_with_token(send) if token is None else send(token)) as reply:
                yield reply
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise no_answer_error(error) from None


def no_answer_error(error: Exception) -> Unreachable:
    """Describe a failed request. Only a connection error's text is kept, since other errors may quote the request."""
    cause = str(error) if isinstance(error, aiohttp.ClientConnectionError) else ""
    return Unreachable(f"no answer from the homeserver ({cause or type(error).__name__})")


async def _read_json(reply: aiohttp.ClientResponse) -> Json:
    """Return the body of a successful reply, or raise the `ChannelError` that fits the failure."""
    body = await reply.json() if reply.content_type == "application/json" else None
    if reply.status == 429:
        if isinstance(body, dict) and body.get("retry_after_ms"):
            raise RateLimited(body["retry_after_ms"] / 1000)
        retry_after = reply.headers.get("Retry-After", "")
        raise RateLimited(int(retry_after) if retry_after.isdecimal() else 5)
    if reply.status == 413 and not isinstance(body, dict):
        raise Refused("M_TOO_LARGE: a proxy refused the request")
    if reply.status >= 500 or not isinstance(body, dict):
        raise Unreachable(f"the homeserver answered HTTP {reply.status}")
    if body.get("errcode") in ("M_UNKNOWN_TOKEN", "M_MISSING_TOKEN"):
        raise LoggedOutError(soft=body.get("soft_logout") is True)
    if not reply.ok:
        cause = f"{body.get('errcode', reply.status)}: {body.get('error') or f'HTTP {reply.status}'}"
        raise ConfirmationRequiredError(cause, body) if reply.status == 401 and "flows" in body else Refused(cause)
    return body
