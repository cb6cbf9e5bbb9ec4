"""Builds the routes of the gateways that `http.fronts` turns on. The other gateways are never imported."""

from aiohttp import web

from bot import extras
from bot.http.door import Door
from bot.http.settings import HttpSettings


def check(settings: HttpSettings) -> None:
    """Raise `StartError` if a gateway that is turned on needs a library that is not installed."""
    if "a2a" in settings.fronts:
        extras.require("a2a", "a2a", "http.fronts: a2a")


def routes(auth: Door) -> list[web.RouteDef]:
    check(auth.settings)
    all_routes = []
    if "a2a" in auth.settings.fronts:
        from bot.http.fronts import a2a_server

        all_routes += a2a_server.FRONT.routes(auth)
    if "openai" in auth.settings.fronts:
        from bot.http.fronts import completions

        all_routes += completions.FRONT.routes(auth)
    if "mcp" in auth.settings.fronts:
        from bot.http.fronts import mcp_server

        all_routes += mcp_server.FRONT.routes(auth)
    return all_routes
