"""Trades a one-time link for a cookie, and tells who a request is from."""

import time
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from bot.http.errors import error
from storage import logins
from storage.database import Database

STATIC = Path(__file__).parent.parent / "console" / "static"
_COOKIE = "threadhand"


async def new_link(db: Database, base_url: str) -> str:
    return f"{base_url}/login?token={await db.write(logins.new_link, 'web:admin', time.time())}"


def signed_out_page() -> web.StreamResponse:
    return web.Response(status=401, body=(STATIC / "signed-out.html").read_bytes(), content_type="text/html")


@dataclass(frozen=True)
class Logins:
    db: Database
    secure: bool

    async def redeem(self, request: web.Request) -> web.StreamResponse:
        cookie = await self.db.write(logins.redeem, request.query.get("token", ""), time.time())
        if not (cookie or await self.person(request)):
            return signed_out_page()
        response = web.Response(status=303, headers={"Location": "./"})
        if cookie:
            response.set_cookie(
                _COOKIE, cookie, max_age=logins.COOKIE_SECONDS, httponly=True, samesite="Lax", secure=self.secure
            )
        return response

    async def person(self, request: web.Request) -> str | None:
        cookie = request.cookies.get(_COOKIE)
        return await self.db.read(logins.owner, cookie, time.time()) if cookie else None

    async def require(self, request: web.Request) -> str:
        if not (person := await self.person(request)):
            raise error(web.HTTPUnauthorized, "signed_out", "Open a login link first: `threadhand login` prints one.")
        # Another site's page can't send this type without a preflight, and none is ever granted.
        if request.method != "GET" and request.content_type != "application/json":
            raise error(web.HTTPUnsupportedMediaType, "not_json", "Send application/json.")
        return person
