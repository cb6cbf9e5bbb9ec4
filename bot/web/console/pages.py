"""Defines a console page, and the request object that its handler is called with."""

import hmac
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from aiohttp import web

from agent.util.time_zones import time_zone_of
from bot.config.accounts import WEB_ACCOUNT
from bot.web.auth import Authenticator, Principal
from bot.web.console.layout import MenuEntry
from bot.web.console.renderer import PageRenderer
from bot.web.login import signed_out_page
from bot.web.services import WebServices
from storage.engine.database import Database
from storage.queries import audit
from storage.records import AuditEvent
from storage.reports.visible_sessions import AccessScope


class PageError(Exception):
    """Refuses a console request. Its message, in Markdown, is shown to the person on an error page."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True, kw_only=True)
class PageRequest:
    """One authenticated request to a console page, with the methods that a handler responds with."""

    services: WebServices
    renderer: PageRenderer
    principal: Principal
    request: web.Request
    form: Mapping[str, str]
    now: float = field(default_factory=time.time)

    @property
    def db(self) -> Database:
        return self.services.db

    @property
    def root(self) -> str:
        """The relative path to the console's root.

        Links are relative, so that the console works under any proxy path.
        """
        return _path_to_root(self.request) or "./"

    async def access_scope(self, session_id: str = "") -> AccessScope:
        """Return what the person may see of one session, or of all sessions."""
        return await self.services.scopes.resolve(self.principal.person, session_id=session_id)

    def int_parameter(self, name: str, default: int = 0) -> int:
        """Return a path or query parameter as a number, or `default` if it is missing or not a number."""
        text = self.request.match_info.get(name) or self.request.query.get(name, "")
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 16 else default

    async def render(self, template: str, status: int = 200, **values: Any) -> web.Response:
        """Respond with `template`.html, rendered with these values."""
        zone = time_zone_of(self.principal.person, self.services.config.settings.timezone)
        values |= {"principal": self.principal, "root": self.root, "zone": zone}
        html = await self.renderer.render(f"{template}.html", values)
        return web.Response(
            body=html.encode(errors="replace"),
            status=status,
            headers={"Cache-Control": "no-store"},
            content_type="text/html",
            charset="utf-8",
        )

    def redirect(self, path: str) -> web.Response:
        """Respond with a redirect to a console page."""
        return web.Response(status=303, headers={"Location": self.root + path})

    async def audit(self, what: str, detail: str) -> None:
        """Add an entry to the audit trail in this person's name."""
        event = AuditEvent(self.now, what, self.principal.person, WEB_ACCOUNT, self.principal.place, detail=detail)
        await self.db.write(audit.add, event)


PageHandler = Callable[[PageRequest], Awaitable[web.Response]]


@dataclass(frozen=True, kw_only=True)
class ConsolePage:
    """One page of the console, or with `method="POST"` the handler of a form."""

    path: str
    handler: PageHandler
    method: Literal["GET", "POST"] = "GET"
    admin: bool = False
    """Whether only admins may use it."""
    menu: MenuEntry | None = None

    async def handle(self, auth: Authenticator, renderer: PageRenderer, request: web.Request) -> web.Response:
        """Check the login, the admin rights and the CSRF token, and then call the handler."""
        principal = await auth.authenticate(request)
        if not principal:
            return signed_out_page(_path_to_root(request))
        form = await _read_form(request) if self.method == "POST" else {}
        page = PageRequest(services=auth.services, renderer=renderer, principal=principal, request=request, form=form)
        try:
            if self.admin and not principal.admin:
                raise PageError("This page is for admins.", 403)
            if self.method == "POST" and not _has_csrf_token(form, principal):
                raise PageError("That form is not from your present login. Go back, reload, and try again.", 403)
            return await self.handler(page)
        except PageError as error:
            return await page.render("error", error.status, text=str(error))


def _has_csrf_token(form: Mapping[str, str], principal: Principal) -> bool:
    offered = form.get("csrf", "").encode(errors="replace")
    return principal.is_browser and hmac.compare_digest(offered, principal.csrf.encode())


def _path_to_root(request: web.Request) -> str:
    return "../" * (request.rel_url.raw_path.count("/") - 1)


async def _read_form(request: web.Request) -> dict[str, str]:
    try:
        return {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
    except (ValueError, LookupError):
        return {}
