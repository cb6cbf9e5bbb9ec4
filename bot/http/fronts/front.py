"""What all gateways share: bearer authentication, choosing the agent, and errors in the protocol's own format."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from bot.http.api.operations import Caller
from bot.http.door import Door, Viewer
from bot.http.errors import error, explained

Handler = Callable[[Caller], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class Refusal:
    """The status and the JSON body of an HTTP error, for a gateway to put in its protocol's format."""

    status: int
    code: str
    message: str
    details: object

    @staticmethod
    def of(raised: web.HTTPError) -> "Refusal":
        """Read the details of an error that `json_error` made."""
        return Refusal(raised.status, **json.loads(raised.text or ""))


@dataclass(frozen=True)
class Front:
    """The HTTP routes of one protocol, and how that protocol writes errors."""

    handlers: Mapping[tuple[str, str], Handler]
    """The handlers, by method and path."""
    format_error: Callable[[Refusal], object]

    def routes(self, auth: Door) -> list[web.RouteDef]:
        return [
            web.route(method, path, partial(self._handle, auth, handler))
            for (method, path), handler in self.handlers.items()
        ]

    async def _handle(self, auth: Door, handler: Handler, request: web.Request) -> web.StreamResponse:
        try:
            with explained():
                viewer = await bearer(auth, request)
                return await handler(Caller(auth, viewer, request, request.match_info))
        except web.HTTPError as raised:
            raised.text = json.dumps(self.format_error(Refusal.of(raised)))
            raise


def as_json_rpc(details: Refusal) -> object:
    code = -32603 if details.status >= 500 else -32600
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": details.message}}


async def bearer(auth: Door, request: web.Request) -> Viewer:
    """Return the sender of a request that has a bearer token, or raise a 401 error.

    A cookie is not accepted, so that no web page can make a browser use a gateway.
    """
    viewer = await auth.authenticate(request)
    if not viewer or viewer.is_browser:
        message = "Send a valid bearer token. You can make one in the console, under Account."
        raise error(web.HTTPUnauthorized, "signed_out", message, headers={"WWW-Authenticate": "Bearer"})
    return viewer


def agents_of(ctx: Caller) -> Sequence[str]:
    """Return the agents that `!agent` would offer in the sender's web chat, with that place's default first."""
    names = (ctx.viewer.place,)
    if not ctx.services.users.allows_place(names):
        message = 'I am not allowed to work here. An operator can add "web:*" to access.places.'
        raise error(web.HTTPForbidden, "not_allowed", message)
    return ctx.services.agents.place(names).agents


def agent_named(ctx: Caller, name: str | None) -> str:
    """Return the name of the requested agent, or of the default agent if `name` is None.

    An agent that the sender may not use looks the same as one that does not exist.
    """
    allowed = agents_of(ctx)
    if name is not None and name not in allowed:
        message = f"There is no agent {name[:80]!r} for you. You can choose from: {', '.join(allowed)}."
        raise error(web.HTTPNotFound, "no_agent", message)
    return allowed[0] if name is None else name


def description_of(ctx: Caller, agent: str) -> str:
    return ctx.services.agents.agents[agent].settings.description or "An assistant that a team shares."
