"""Trades a one-time link for a cookie."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from agent.permissions.directory import OPERATOR
from agent.wording import one_line
from bot.http.door import COOKIE, Door
from storage import logins
from storage.database import Database

STATIC = Path(__file__).parent.parent / "console" / "static"
_PREVIEWER = re.compile(r"\bbot\b|bot[-/]", re.IGNORECASE)
"""Synapse and Slack fetch a link for its preview, which must not spend it."""


async def new_link(db: Database, base_url: str) -> str:
    return f"{base_url}/login?token={await db.write(logins.new_link, OPERATOR, time.time())}"


def signed_out_page(root: str = "") -> web.Response:
    page = (STATIC.with_name("templates") / "signed-out.html").read_text().format(root=root)
    return web.Response(status=401, text=page, content_type="text/html")


@dataclass(frozen=True)
class SigningIn:
    door: Door

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/login", self.redeem, allow_head=False)]

    async def redeem(self, request: web.Request) -> web.Response:
        """Wrong links are not counted: a link can't be guessed, and behind a proxy everyone has the same address."""
        if _PREVIEWER.search(request.headers.get("User-Agent", "")):
            return signed_out_page()
        browser, public_url = one_line(request.headers.get("User-Agent", ""), 200), self.door.settings.public_url
        db, token, cookie = self.door.app.db, request.query.get("token", ""), None
        if await db.read(logins.find, "link", token, time.time()):  # So that a wrong link costs no write.
            cookie = await db.write(logins.redeem, token, time.time(), browser)
        if not (cookie or await self.door.viewer(request)):
            return signed_out_page()
        response = web.Response(status=303, headers={"Location": "./"})
        if cookie:
            secure = bool(public_url and public_url.scheme == "https")
            response.set_cookie(
                COOKIE, cookie, max_age=logins.COOKIE_SECONDS, httponly=True, samesite="Lax", secure=secure
            )
        return response
