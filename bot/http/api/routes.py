"""Hands everything under `/api/` to the API."""

from aiohttp import web

from bot.http.api import routing
from bot.http.door import Door


def install(server: web.Application, door: Door) -> None:
    async def enter(request: web.Request) -> web.StreamResponse:
        return await routing.answer(door, await door.require(request), request)

    server.router.add_route("*", "/api/{rest:(?s:.*)}", enter)
