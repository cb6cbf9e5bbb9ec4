"""Finds the operation for a request, and gives every error the one shape."""

from dataclasses import replace
from functools import cache, partial

from aiohttp import web

from bot.http.api import events, jobs, prompts, reports, sending, sessions, stopping, turns
from bot.http.api.document import document
from bot.http.api.operations import PREFIX, Caller, Operation
from bot.http.door import Door, Viewer
from bot.http.errors import error, explained

_CALLER = web.RequestKey("caller", Caller)
OPERATIONS = [
    each for part in (sessions, sending, stopping, turns, events, prompts, jobs, reports) for each in part.OPERATIONS
]


async def answer(door: Door, viewer: Viewer, request: web.Request) -> web.StreamResponse:
    found = await _router().resolve(request)
    if found.http_exception:
        raise _no_route(found.http_exception)
    if named := {key: found[key] for key in ("session_id", "turn_id") if key in found}:
        viewer = replace(viewer, sight=await door.app.wiring.sights.of(viewer.person, **named))
    request[_CALLER] = Caller(door, viewer, request, found)
    with explained():
        return await found.handler(request)


@cache
def _router() -> web.UrlDispatcher:
    written = cache(partial(document, OPERATIONS))

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(written())

    async def operate(operation: Operation, request: web.Request) -> web.StreamResponse:
        return await operation.answer(request[_CALLER])

    router = web.UrlDispatcher()
    router.add_route("GET", f"{PREFIX}/openapi.json", describe)
    for each in OPERATIONS:
        router.add_route(each.method, PREFIX + each.path, partial(operate, each))
    return router


def _no_route(missed: web.HTTPException) -> web.HTTPError:
    if isinstance(missed, web.HTTPMethodNotAllowed):
        told = f"This route takes {', '.join(sorted(missed.allowed_methods))}."
        methods = {"method": missed.method, "allowed_methods": missed.allowed_methods}
        return error(web.HTTPMethodNotAllowed, "wrong_method", told, **methods)
    return error(web.HTTPNotFound, "no_route", f"There is no such route. {PREFIX}/openapi.json lists them.")
