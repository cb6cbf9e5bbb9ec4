"""The HTTP routes of a sign-in to an MCP server: its first and last page, and the client ID metadata document."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import structlog
from aiohttp import web

from agent.util.formatting import escape_markdown
from agent.util.secret_redactor import SecretRedactor
from bot.features.mcp.oauth.confirmation import CODE_SECONDS
from bot.runtime.admin_notifier import AdminNotifier
from storage.engine.database import Database

if TYPE_CHECKING:
    from bot.features.mcp.oauth.flow import SignInInvitation
    from bot.features.mcp.oauth.per_user_server import PerUserMcpServer

log = structlog.get_logger()

_COOKIE = "threadhand-oauth-{}"
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><link rel="icon" href="{base}/static/icon.svg">
<link rel="stylesheet" href="{base}/static/chat.css">
<main><section class="centred"><h2>{title}</h2><p>{text}</p>{below}</section></main></html>
"""


@dataclass(frozen=True)
class OAuthRoutes:
    """Serves the routes under `/oauth/` for the servers to which each person signs in."""

    servers: Mapping[str, "PerUserMcpServer"]
    db: Database
    admin_notifier: AdminNotifier
    redact: SecretRedactor

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/oauth/{server}/start", self._start, allow_head=False),
            web.get("/oauth/{server}/{issuer}/callback", self._finish, allow_head=False),
            web.get("/oauth/{server}/client.json", self._client_document),
        ]

    async def _client_document(self, request: web.Request) -> web.Response:
        server = self.servers.get(request.match_info["server"])
        if not (server and server.flow.client.document_url):
            raise web.HTTPNotFound
        return web.json_response(server.flow.client.metadata_document())

    async def _start(self, request: web.Request) -> web.Response:
        """Show who the sign-in is for, with a link to the issuer.

        Opening this page does not use up the sign-in link, because a scanner or a preview may open it before the
        person.
        """
        token = request.query.get("token", "")
        server, invitation = await self._require_invitation(request, token)
        from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

        flow = server.flow
        try:
            url = await flow.start(token, invitation)
        except PreRegistrationRequiredError as error:
            raise await self._registration_error(request, flow.client.registration_advice(error.issuer)) from None
        except OAuthError as error:
            raise self._sign_in_error(request, error) from None
        name = invitation.person.name
        text = f"Threadhand will use this account whenever {name} asks it to. Go on only if you are {name}."
        link = f'<p><a href="{escape(url)}">Continue</a></p>'
        page = web.Response(**self._html_options(request, f"Sign in to {flow.server}", text, link))
        secure = flow.base_url.startswith("https:")
        page.set_cookie(
            _COOKIE.format(flow.server),
            token,
            max_age=2 * CODE_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=secure,
        )
        return page

    async def _finish(self, request: web.Request) -> web.Response:
        """Handle the issuer's callback, and show the code that the person must enter in chat."""
        name = request.match_info["server"]
        token = request.cookies.get(_COOKIE.format(name), "")
        server = self.servers.get(name)
        code = await server.flow.code_shown_for(token, request.raw_path) if server else None
        if not code:
            server, invitation = await self._require_invitation(request, token)
            from mcp.client.oauth import OAuthError

            try:
                code = await server.finish_sign_in(token, invitation, request.raw_path)
            except OAuthError as error:
                raise self._sign_in_error(request, error) from None
        if not code:
            text = "The sign-in is being finished in another request. Reload this page to see your code."
            raise web.HTTPConflict(**self._html_options(request, "One moment", text))
        text = f"Send this code to Threadhand within {CODE_SECONDS // 60} minutes, in the chat where you got the link."
        warning = (
            f"Give it to nobody else. If a person sent you the link, the code would let them use your {name} account."
        )
        below = f"<h1><code>{code}</code></h1><p>{escape(warning)}</p>"
        return web.Response(**self._html_options(request, "One more step", text, below))

    async def _require_invitation(
        self, request: web.Request, token: str
    ) -> tuple["PerUserMcpServer", "SignInInvitation"]:
        server = self.servers.get(request.match_info["server"])
        invitation = await server.flow.find_invitation(token) if server else None
        if server and invitation:
            return server, invitation
        text = "It has expired, was used already, or was begun in another browser. Ask in the chat for a new one."
        raise web.HTTPGone(**self._html_options(request, "This link no longer works", text))

    async def _registration_error(self, request: web.Request, advice: str) -> web.HTTPException:
        """Tell the admins and the person that an operator must register the bot with the issuer."""
        name = request.match_info["server"]
        text = f"Nobody can sign in to {name}, because its issuer does not let the bot register itself. {advice}"
        await self.db.write(self.admin_notifier.warn, f"sign-in {name}", escape_markdown(text), time.time())
        return web.HTTPBadRequest(**self._html_options(request, "An operator must set this up", self.redact(text)))

    def _sign_in_error(self, request: web.Request, error: Exception) -> web.HTTPException:
        log.warning("a sign-in failed", server=request.match_info["server"], cause=str(error))
        text = f"{self.redact(str(error))}. Open the link again to retry."
        return web.HTTPBadRequest(**self._html_options(request, "You are not signed in", text))

    def _html_options(self, request: web.Request, title: str, text: str, html_below: str = "") -> dict[str, Any]:
        """Return the keyword arguments for a response or an HTTP error that shows a small page."""
        base = "/".join([".."] * (request.path.count("/") - 1))
        return {
            "text": _PAGE.format(base=base, title=escape(title), text=escape(text), below=html_below),
            "content_type": "text/html",
            "headers": {"Cache-Control": "no-store"},
        }
