"""Login to the console: exchanges a one-time link for a cookie."""

import re
import time
from dataclasses import dataclass

from aiohttp import web

from agent.permissions.directory import OPERATOR
from agent.util.formatting import one_line
from bot.web.auth import LOGIN_COOKIE, Authenticator
from bot.web.console.layout import TEMPLATE_FOLDER
from storage.engine.database import Database
from storage.queries import logins

_PREVIEW_USER_AGENT = re.compile(r"\bbot\b|bot[-/]", re.IGNORECASE)
"""Synapse and Slack fetch a link to show its preview. That must not use the link up."""


async def create_operator_link(db: Database, base_url: str) -> str:
    """Return a one-time link that signs a browser in as the operator."""
    token = await db.write(logins.new_link, OPERATOR, time.time())
    return f"{base_url}/login?token={token}"


def signed_out_page(root: str = "") -> web.Response:
    """Return the page that says how to get a login link. `root` is the relative path to the console's root."""
    page = (TEMPLATE_FOLDER / "signed-out.html").read_text().format(root=root)
    return web.Response(status=401, text=page, content_type="text/html")


@dataclass(frozen=True)
class LoginRoutes:
    """Serves `/login`, where a one-time link is redeemed."""

    auth: Authenticator

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/login", self._redeem, allow_head=False)]

    async def _redeem(self, request: web.Request) -> web.Response:
        """Set the login cookie, and redirect to the console.

        Wrong links are not rate-limited: a link cannot be guessed, and behind a proxy everyone has the same address.
        """
        user_agent = request.headers.get("User-Agent", "")
        if _PREVIEW_USER_AGENT.search(user_agent):
            return signed_out_page()
        cookie = await self._exchange_token(request.query.get("token", ""), one_line(user_agent, 200))
        if not (cookie or await self.auth.authenticate(request)):
            return signed_out_page()
        response = web.Response(status=303, headers={"Location": "./"})
        if cookie:
            public_url = self.auth.settings.public_url
            secure = bool(public_url and public_url.scheme == "https")
            response.set_cookie(
                LOGIN_COOKIE, cookie, max_age=logins.COOKIE_SECONDS, httponly=True, samesite="Lax", secure=secure
            )
        return response

    async def _exchange_token(self, token: str, browser: str) -> str | None:
        db = self.auth.services.db
        # Read first, so that a wrong link costs no write.
        if not await db.read(logins.find, "link", token, time.time()):
            return None
        return await db.write(logins.redeem, token, time.time(), browser)
