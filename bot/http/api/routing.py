"""Routes each request under `/api/` to its operation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from aiohttp import web

from bot.http.api import events, jobs, prompts, reports, sending, sessions, stopping, turns
from bot.http.api.document import document
from bot.http.api.operations import PREFIX, Caller, Operation
from bot.http.door import Door
from bot.http.errors import error, explained

_CONTEXT = web.RequestKey("context", Caller)
OPERATIONS = [
    each for part in (sessions, sending, stopping, turns, events, prompts, jobs, reports) for each in part.OPERATIONS
]


class ApiRouter:
    """Serves everything under `/api/`.

    It has a router of its own, so that a request is authenticated before its path is looked up, and so that an
    unknown path gets a JSON error too.
    """

    def __init__(self, auth: Door) -> None:
        self._auth = auth
        self._router = _build_router(OPERATIONS)

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", "/api/{rest:(?s:.*)}", self._handle)]

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        viewer = await self._auth.require(request)
        match = await self._router.resolve(request)
        if match.http_exception:
            raise _no_route_error(match.http_exception)
        ids = {name: match[name] for name in ("session_id", "turn_id") if name in match}
        if ids:
            viewer = replace(viewer, scope=await self._auth.services.scopes.of(viewer.person, **ids))
        request[_CONTEXT] = Caller(self._auth, viewer, request, match)
        with explained():
            return await match.handler(request)


def _build_router(operations: Sequence[Operation]) -> web.UrlDispatcher:
    cached_document = cache(partial(document, operations))

    async def serve_document(_: web.Request) -> web.Response:
        return web.json_response(cached_document())

    async def run_operation(operation: Operation, request: web.Request) -> web.StreamResponse:
        return await operation.answer(request[_CONTEXT])

    router = web.UrlDispatcher()
    router.add_route("GET", f"{PREFIX}/openapi.json", serve_document)
    for operation in operations:
        router.add_route(operation.method, PREFIX + operation.path, partial(run_operation, operation))
    return router


def _no_route_error(cause: web.HTTPException) -> web.HTTPError:
    if isinstance(cause, web.HTTPMethodNotAllowed):
        message = f"This route takes {', '.join(sorted(cause.allowed_methods))}."
        return error(
            web.HTTPMethodNotAllowed,
            "wrong_method",
            message,
            method=cause.method,
            allowed_methods=cause.allowed_methods,
        )
    return error(web.HTTPNotFound, "no_route", f"There is no such route. {PREFIX}/openapi.json lists them.")
