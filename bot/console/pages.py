"""What all console pages share: authentication, the admin and CSRF checks, and rendering."""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from bot.accounts import WEB
from bot.app import App
from bot.automation.schedule import zone_of
from bot.console.titles import Titles
from bot.http.door import Door, Viewer
from bot.http.services import WebServices
from bot.http.signing_in import signed_out_page
from storage import audit
from storage.browsing import Sight
from storage.database import Database
from storage.records import Deed


class Refusal(Exception):
    """Refuses a console request. Its message, in Markdown, is shown to the person on an error page."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True, kw_only=True)
class Visitor:
    """One authenticated request to a console page, with the methods that a handler responds with."""

    services: WebServices
    titles: Titles
    viewer: Viewer
    request: web.Request
    form: Mapping[str, str]
    now: float = field(default_factory=time.time)

    @property
    def app(self) -> App:
        return self.services.app

    @property
    def db(self) -> Database:
        return self.services.db

    @property
    def root(self) -> str:
        """The relative path to the console's root.

        Links are relative, so that the console works under any proxy path.
        """
        return _path_to_root(self.request) or "./"

    async def sight(self, session_id: str = "") -> Sight:
        """Return what the person may see of one session, or of all sessions."""
        return await self.services.scopes.of(self.viewer.person, session_id=session_id)

    def number(self, name: str, default: int = 0) -> int:
        """Return a path or query parameter as a number, or `default` if it is missing or not a number."""
        text = self.request.match_info.get(name) or self.request.query.get(name, "")
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 16 else default

    async def show(self, template: str, status: int = 200, **values: Any) -> web.Response:
        """Respond with `template`.html, rendered with these values."""
        from bot.console.rendering import templates

        zone = zone_of(self.viewer.person, self.services.config.settings.timezone)
        values |= {"viewer": self.viewer, "root": self.root, "zone": zone, "titles": await self.titles.get()}
        html = await asyncio.to_thread(templates.get_template(f"{template}.html").render, values)
        return web.Response(
            body=html.encode(errors="replace"),
            status=status,
            headers={"Cache-Control": "no-store"},
            content_type="text/html",
            charset="utf-8",
        )

    def go_to(self, path: str) -> web.Response:
        """Respond with a redirect to a console page."""
        return web.Response(status=303, headers={"Location": self.root + path})

    async def record(self, what: str, detail: str) -> None:
        """Add an entry to the audit trail in this person's name."""
        event = Deed(self.now, what, self.viewer.person, WEB, self.viewer.place, detail=detail)
        await self.db.write(audit.add, event)


Page = Callable[[Visitor], Awaitable[web.Response]]


def route(auth: Door, titles: Titles, method: str, path: str, handler: Page, *, admin: bool = False) -> web.RouteDef:
    """Return the route for a page. It checks the login, admin rights and the CSRF token before it calls `handler`."""

    async def handle(request: web.Request) -> web.Response:
        viewer = await auth.authenticate(request)
        if not viewer:
            return signed_out_page(_path_to_root(request))
        form = await _read_form(request) if method == "POST" else {}
        page = Visitor(services=auth.services, titles=titles, viewer=viewer, request=request, form=form)
        try:
            if admin and not viewer.admin:
                raise Refusal("This page is for admins.", 403)
            offered = page.form.get("csrf", "").encode(errors="replace")
            if method == "POST" and not (viewer.csrf and hmac.compare_digest(offered, viewer.csrf.encode())):
                raise Refusal("That form is not from your present login. Go back, reload, and try again.", 403)
            return await handler(page)
        except Refusal as error:
            return await page.show("refusal", error.status, text=str(error))

    return web.route(method, path, handle)


def _path_to_root(request: web.Request) -> str:
    return "../" * (request.rel_url.raw_path.count("/") - 1)


async def _read_form(request: web.Request) -> dict[str, str]:
    try:
        return {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
    except (ValueError, LookupError):
        return {}
