"""Authentication: tells who an HTTP request is from, by a login cookie, an API token or the operator's token."""

import hmac
import time
from dataclasses import dataclass

from aiohttp import web

from agent.permissions.directory import API_CALLER, OPERATOR
from bot.config.http_settings import HttpSettings
from bot.runtime.identities import refresh_person
from bot.web.errors import json_error
from bot.web.services import CurrentWebServices, WebServices
from channels.web import web_place_of
from storage.queries import logins
from storage.records import Person
from storage.reports.visible_sessions import AccessScope

LOGIN_COOKIE = "threadhand"


@dataclass(frozen=True)
class Principal:
    """The authenticated sender of an HTTP request."""

    person: Person
    scope: AccessScope
    """What they may see. It has no shared places until `AccessScopeResolver.resolve` has checked them."""
    login_id: str = ""
    csrf: str = ""
    """The token that their forms must carry. Empty for a bearer token, which no browser sends by itself."""

    @property
    def admin(self) -> bool:
        return self.scope.admin

    @property
    def is_operator(self) -> bool:
        """Whether this is the operator, who signs in with `threadhand login` and so has a shell on the host."""
        return self.person.id == OPERATOR.id

    @property
    def is_browser(self) -> bool:
        """Whether they were recognised by a login cookie, and not by a bearer token."""
        return bool(self.csrf)

    @property
    def place(self) -> str:
        """Their own place on the web channel."""
        return web_place_of(self.person.id)


@dataclass(frozen=True)
class Authenticator:
    """Finds the `Principal` of a request.

    Rights are never stored with a login, so each request gets the rights that its person has now.
    """

    current_services: CurrentWebServices
    settings: HttpSettings

    @property
    def services(self) -> WebServices:
        return self.current_services()

    async def authenticate(self, request: web.Request) -> Principal | None:
        """Return the sender, or None if the request has no valid credential or its person no longer has access."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return await self._find_login("cookie", request.cookies.get(LOGIN_COOKIE, ""))
        if not self._is_operator_token(token):
            return await self._find_login("token", token)
        if self.services.directory.is_blocked(API_CALLER):
            return None
        return Principal(API_CALLER, self.services.scopes.without_places(API_CALLER))

    async def require(self, request: web.Request, *, admin: bool = False) -> Principal:
        """Return the sender of a request to a JSON route, or raise the HTTP error that refuses it."""
        principal = await self.authenticate(request)
        if not principal:
            message = "Send a bearer token, or sign in: `!console` in chat gives you a link."
            raise json_error(web.HTTPUnauthorized, "signed_out", message, headers={"WWW-Authenticate": "Bearer"})
        if admin and not principal.admin:
            raise json_error(web.HTTPForbidden, "not_admin", "This is for admins.")
        # This prevents cross-site request forgery: another site's page cannot send JSON without a CORS preflight,
        # and the server never grants one.
        is_browser_write = principal.is_browser and request.method not in ("GET", "HEAD")
        if is_browser_write and request.content_type != "application/json":
            raise json_error(web.HTTPUnsupportedMediaType, "not_json", "Send application/json.")
        return principal

    def _is_operator_token(self, token: str) -> bool:
        expected = self.settings.api_token.get_secret_value().encode() if self.settings.api_token else b""
        return bool(expected) and hmac.compare_digest(token.encode(errors="replace"), expected)

    async def _find_login(self, kind: logins.LoginKind, secret: str) -> Principal | None:
        if not secret:
            return None
        login = await self.services.db.read(logins.find, kind, secret, time.time())
        if not login:
            return None
        services = self.services  # The config may have been reloaded during the read.
        await services.directory.groups.refresh()
        person = await refresh_person(services.channels, login.person)
        if not (person and services.directory.admits(person)):
            return None
        csrf = hmac.new(secret.encode(), b"forms", "sha256").hexdigest() if kind == "cookie" else ""
        return Principal(person, self.services.scopes.without_places(person), login.id, csrf)
