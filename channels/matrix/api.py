"""Calls the client-server API once, and sorts each failure into the contract's kinds."""

from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from channels.contract import RateLimited, Refused, Unreachable

Json = dict[str, Any]


class LoggedOut(Unreachable):
    pass


class Api:
    def __init__(self, homeserver: str, http: aiohttp.ClientSession) -> None:
        self.homeserver = homeserver.rstrip("/")
        self.token = ""
        self._http = http

    async def call(
        self,
        method: str,
        *path: str,
        json: Json | None = None,
        query: dict[str, str] | None = None,
        seconds: float = 30,
    ) -> Json:
        """The message of a `Refused` begins with the server's error code."""
        segments = "/".join(quote(segment, safe="") for segment in path)
        url = URL(f"{self.homeserver}/_matrix/client/v3/{segments}", encoded=True)
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        timeout = aiohttp.ClientTimeout(total=seconds)
        try:
            async with self._http.request(
                method, url, json=json, params=query, headers=headers, timeout=timeout
            ) as reply:
                body = await reply.json() if reply.content_type == "application/json" else None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Unreachable(f"no answer from the homeserver ({type(error).__name__})") from None

        if reply.status == 429:
            wait = reply.headers.get("Retry-After", "")
            millis = body.get("retry_after_ms") if isinstance(body, dict) else None
            raise RateLimited(millis / 1000 if millis else int(wait) if wait.isdecimal() else 5)
        if reply.status >= 500 or not isinstance(body, dict):
            raise Unreachable(f"the homeserver answered HTTP {reply.status}")
        if body.get("errcode") in ("M_UNKNOWN_TOKEN", "M_MISSING_TOKEN"):
            raise LoggedOut("the access token is not valid")
        if not reply.ok:
            raise Refused(f"{body.get('errcode', reply.status)}: {body.get('error', '')}")
        return body
