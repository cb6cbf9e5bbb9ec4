"""Routes each request under `/api/` to its operation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from aiohttp import web

from bot.web.api import events, messages, prompts, reports, session_stop, sessions, turns
from bot.web.api.openapi import build_document
from bot.web.api.operations import API_PREFIX, ApiContext, ApiOperation
from bot.web.auth import Authenticator
from bot.web.errors import as_json_errors, json_error

_CONTEXT = web.RequestKey("context", ApiContext)


def all_operations(feature_operations: Sequence[ApiOperation]) -> list[ApiOperation]:
    """Return the core's operations and the features', in the order of the OpenAPI document."""
    return [
        *sessions.OPERATIONS,
        *messages.OPERATIONS,
        *session_stop.OPERATIONS,
        *turns.OPERATIONS,
        *events.OPERATIONS,
        *prompts.OPERATIONS,
        *feature_operations,
        *reports.OPERATIONS,
    ]


class ApiRouter:
    """Serves everything under `/api/`.

    It has a router of its own, so that a request is authenticated before its path is looked up, and so that an
    unknown path gets a JSON error too.
    """

    def __init__(self, auth: Authenticator, operations: Sequence[ApiOperation]) -> None:
        self._auth = auth
        self._router = _build_router(operations)

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/api/{rest:(?s:.*)}", self._handle)]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        principal = await self._auth.require(request)
        match = await self._router.resolve(request)
        if match.http_exception:
            raise _no_route_error(match.http_exception)
        ids = {name: match[name] for name in ("session_id", "turn_id") if name in match}
        if ids:
            principal = replace(principal, scope=await self._auth.services.scopes.resolve(principal.person, **ids))
        request[_CONTEXT] = ApiContext(self._auth, principal, request, match)
        with as_json_errors():
            return await match.handler(request)


def _build_router(operations: Sequence[ApiOperation]) -> web.UrlDispatcher:
    cached_document = cache(partial(build_document, operations))

    async def serve_document(_: web.Request) -> web.Response:
        return web.json_response(cached_document())

    async def run_operation(operation: ApiOperation, request: web.Request) -> web.StreamResponse:
        return await operation.handle(request[_CONTEXT])

    router = web.UrlDispatcher()
    router.add_route("GET", f"{API_PREFIX}/openapi.json", serve_document)
    for operation in operations:
        router.add_route(operation.method, API_PREFIX + operation.path, partial(run_operation, operation))
    return router


def _no_route_error(cause: web.HTTPException) -> web.HTTPError:
    if isinstance(cause, web.HTTPMethodNotAllowed):
        message = f"This route takes {', '.join(sorted(cause.allowed_methods))}."
        return json_error(
            web.HTTPMethodNotAllowed,
            "wrong_method",
            message,
            method=cause.method,
            allowed_methods=cause.allowed_methods,
        )
    return json_error(web.HTTPNotFound, "no_route", f"There is no such route. {API_PREFIX}/openapi.json lists them.")
