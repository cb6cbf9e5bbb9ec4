"""Tells who a request is from: by a login's cookie, a person's API token, or the operator's."""

import hmac
import time
from dataclasses import dataclass

from aiohttp import web

from agent.permissions.directory import API
from bot.app import App
from bot.bridge.identities import as_now
from bot.http.errors import error
from bot.http.settings import HttpSettings
from channels.web import place_of
from storage import logins
from storage.browsing import Sight
from storage.records import Person

COOKIE = "threadhand"


@dataclass(frozen=True)
class Viewer:
    person: Person
    sight: Sight
    login_id: str = ""
    csrf: str = ""
    """What its forms must carry. Empty for a bearer token, which no browser sends by itself."""

    @property
    def admin(self) -> bool:
        return self.sight.admin

    @property
    def place(self) -> str:
        """Its own, on the web channel."""
        return place_of(self.person.id)


@dataclass(frozen=True)
class Door:
    """Rights are never stored with a login, so each request has those that its person has now."""

    app: App
    settings: HttpSettings

    async def viewer(self, request: web.Request) -> Viewer | None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        bearer, cookie = scheme.lower() == "bearer", request.cookies.get(COOKIE, "")
        operators = self.settings.api_token.get_secret_value().encode() if self.settings.api_token else b""
        if bearer and operators and hmac.compare_digest(token.encode(errors="replace"), operators):
            blocked = self.app.services.directory.blocks(API)
            return None if blocked else Viewer(API, self.app.wiring.sights.without_places(API))
        if not (secret := token if bearer else cookie):
            return None
        if not (login := await self.app.db.read(logins.find, "token" if bearer else "cookie", secret, time.time())):
            return None
        directory = self.app.services.directory
        await directory.groups.refresh()
        person = await as_now(self.app.channels, login.person)
        if not (person and directory.admits(person)):
            return None
        csrf = "" if bearer else hmac.new(cookie.encode(), b"forms", "sha256").hexdigest()
        return Viewer(person, self.app.wiring.sights.without_places(person), login.id, csrf)

    async def require(self, request: web.Request, *, admin: bool = False) -> Viewer:
        """For routes that speak JSON."""
        if not (viewer := await self.viewer(request)):
            told = "Send a bearer token, or sign in: `!console` in chat gives you a link."
            raise error(web.HTTPUnauthorized, "signed_out", told, headers={"WWW-Authenticate": "Bearer"})
        if admin and not viewer.admin:
            raise error(web.HTTPForbidden, "not_admin", "This is for admins.")
        # Another site's page can't send this type without a preflight, and none is ever granted.
        if viewer.csrf and request.method not in ("GET", "HEAD") and request.content_type != "application/json":
            raise error(web.HTTPUnsupportedMediaType, "not_json", "Send application/json.")
        return viewer
