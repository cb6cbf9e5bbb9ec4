"""What all gateways share: bearer authentication, choosing the agent, and errors in the protocol's own format."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from bot.web.api.operations import ApiContext
from bot.web.auth import Authenticator, Principal
from bot.web.errors import as_json_errors, json_error

GatewayHandler = Callable[[ApiContext], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class HttpErrorDetails:
    """The status and the JSON body of an HTTP error, for a gateway to put in its protocol's format."""

    status: int
    code: str
    message: str
    details: object

    @staticmethod
    def from_error(raised: web.HTTPError) -> "HttpErrorDetails":
        """Read the details of an error that `json_error` made."""
        return HttpErrorDetails(raised.status, **json.loads(raised.text or ""))


@dataclass(frozen=True)
class ProtocolGateway:
    """The HTTP routes of one protocol, and how that protocol writes errors."""

    handlers: Mapping[tuple[str, str], GatewayHandler]
    """The handlers, by method and path."""
    format_error: Callable[[HttpErrorDetails], object]

    def routes(self, auth: Authenticator) -> list[web.RouteDef]:
        return [
            web.route(method, path, partial(self._handle, auth, handler))
            for (method, path), handler in self.handlers.items()
        ]

    async def _handle(self, auth: Authenticator, handler: GatewayHandler, request: web.Request) -> web.StreamResponse:
        try:
            with as_json_errors():
                principal = await require_bearer(auth, request)
                return await handler(ApiContext(auth, principal, request, request.match_info))
        except web.HTTPError as raised:
            raised.text = json.dumps(self.format_error(HttpErrorDetails.from_error(raised)))
            raise


def as_json_rpc_error(details: HttpErrorDetails) -> object:
    code = -32603 if details.status >= 500 else -32600
    return {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": details.message}}


async def require_bearer(auth: Authenticator, request: web.Request) -> Principal:
    """Return the sender of a request that has a bearer token, or raise a 401 error.

    A cookie is not accepted, so that no web page can make a browser use a gateway.
    """
    principal = await auth.authenticate(request)
    if not principal or principal.is_browser:
        message = "Send a valid bearer token. You can make one in the console, under Account."
        raise json_error(web.HTTPUnauthorized, "signed_out", message, headers={"WWW-Authenticate": "Bearer"})
    return principal


def allowed_agents(ctx: ApiContext) -> Sequence[str]:
    """Return the agents that `!agent` would offer in the sender's web chat, with that place's default first."""
    names = (ctx.principal.place,)
    if not ctx.services.directory.allows_place(names):
        message = 'I am not allowed to work here. An operator can add "web:*" to access.places.'
        raise json_error(web.HTTPForbidden, "not_allowed", message)
    return ctx.services.agents.place_profile(names).agents


def choose_agent(ctx: ApiContext, name: str | None) -> str:
    """Return the name of the requested agent, or of the default agent if `name` is None.

    An agent that the sender may not use looks the same as one that does not exist.
    """
    allowed = allowed_agents(ctx)
    if name is not None and name not in allowed:
        message = f"There is no agent {name[:80]!r} for you. You can choose from: {', '.join(allowed)}."
        raise json_error(web.HTTPNotFound, "no_agent", message)
    return allowed[0] if name is None else name


def agent_description(ctx: ApiContext, agent: str) -> str:
    return ctx.services.agents.agents[agent].settings.description or "An assistant that a team shares."
