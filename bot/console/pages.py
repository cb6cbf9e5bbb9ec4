"""What every page and form has in common: who is there, their rights, and the proof that a form is ours."""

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
from bot.http.signing_in import signed_out_page
from storage import audit
from storage.browsing import Sight
from storage.records import Deed


class Refusal(Exception):
    """The person is shown this, in Markdown, on a page of its own."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class Visitor:
    """One request, from someone who may make it."""

    app: App
    titles: Titles
    viewer: Viewer
    request: web.Request
    form: Mapping[str, str]
    now: float = field(default_factory=time.time)

    @property
    def root(self) -> str:
        """Links are relative, so that the console works under any path of a proxy."""
        return _way_up(self.request) or "./"

    async def sight(self, session_id: str = "") -> Sight:
        """What the viewer may see of one session, or of all."""
        return await self.app.wiring.sights.of(self.viewer.person, session_id=session_id)

    def number(self, name: str, otherwise: int = 0) -> int:
        written = self.request.match_info.get(name) or self.request.query.get(name, "")
        return int(written) if written.isascii() and written.isdecimal() and len(written) < 16 else otherwise

    async def show(self, template: str, status: int = 200, **values: Any) -> web.Response:
        from bot.console.rendering import templates

        zone = zone_of(self.viewer.person, self.app.wiring.config.settings.timezone)
        values |= {"viewer": self.viewer, "root": self.root, "zone": zone, "titles": await self.titles.get()}
        html = await asyncio.to_thread(templates.get_template(f"{template}.html").render, values)
        headers = {"Cache-Control": "no-store"}
        return web.Response(body=html.encode(errors="replace"), status=status, headers=headers, **_HTML)

    def go_to(self, page: str) -> web.Response:
        return web.Response(status=303, headers={"Location": self.root + page})

    async def record(self, what: str, detail: str) -> None:
        deed = Deed(self.now, what, self.viewer.person, WEB, self.viewer.place, detail=detail)
        await self.app.db.write(audit.add, deed)


_HTML: dict[str, Any] = {"content_type": "text/html", "charset": "utf-8"}
Page = Callable[[Visitor], Awaitable[web.Response]]


def route(door: Door, titles: Titles, method: str, path: str, page: Page, *, admin: bool = False) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        if not (viewer := await door.viewer(request)):
            return signed_out_page(_way_up(request))
        visitor = Visitor(door.app, titles, viewer, request, await _form(request) if method == "POST" else {})
        try:
            if admin and not viewer.admin:
                raise Refusal("This page is for admins.", 403)
            offered = visitor.form.get("csrf", "").encode(errors="replace")
            if method == "POST" and not (viewer.csrf and hmac.compare_digest(offered, viewer.csrf.encode())):
                raise Refusal("That form is not from your present login. Go back, reload, and try again.", 403)
            return await page(visitor)
        except Refusal as refusal:
            return await visitor.show("refusal", refusal.status, text=str(refusal))

    return web.route(method, path, handle)


def _way_up(request: web.Request) -> str:
    return "../" * (request.rel_url.raw_path.count("/") - 1)


async def _form(request: web.Request) -> dict[str, str]:
    try:
        return {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
    except (ValueError, LookupError):
        return {}
