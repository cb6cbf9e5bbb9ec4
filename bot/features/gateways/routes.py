"""Builds the routes of the gateways that `http.fronts` turns on. The other gateways are never imported."""

from aiohttp import web

from bot.config import extras
from bot.config.http_settings import HttpSettings
from bot.web.auth import Authenticator


def check(settings: HttpSettings) -> None:
    """Raise `StartError` if a gateway that is turned on needs a library that is not installed."""
    if "a2a" in settings.fronts:
        extras.require("a2a", "a2a", "http.fronts: a2a")


def routes(auth: Authenticator) -> list[web.RouteDef]:
    check(auth.settings)
    all_routes = []
    if "a2a" in auth.settings.fronts:
        from bot.features.gateways import a2a_server

        all_routes += a2a_server.GATEWAY.routes(auth)
    if "openai" in auth.settings.fronts:
        from bot.features.gateways import openai_server

        all_routes += openai_server.GATEWAY.routes(auth)
    if "mcp" in auth.settings.fronts:
        from bot.features.gateways import mcp_server

        all_routes += mcp_server.GATEWAY.routes(auth)
    return all_routes
