"""Plugs the gateways into the bot's HTTP server."""

from aiohttp import web

from bot.config import extras
from bot.config.base import StartError
from bot.config.declarations import FeatureConfig
from bot.config.http_settings import HttpSettings
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.runtime.findings import Check, fault
from bot.web.auth import Authenticator


class GatewaysFeature(Feature[FeatureConfig]):
    """Serves the agents over each protocol that `http.fronts` names.

    It has no `validate`, because `threadhand chat` and a worker serve no gateway, and must start without its library.
    """

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        registry.web.add_routes(_gateway_routes)

    def doctor_checks(self, settings: FeatureConfig, context: DoctorContext) -> dict[str, Check]:
        return {"http": _check_libraries(context.config.settings.http)}


async def _check_libraries(settings: HttpSettings) -> Check:
    try:
        _require_libraries(settings)
    except StartError as error:
        yield fault(str(error))


def _require_libraries(settings: HttpSettings) -> None:
    if "a2a" in settings.fronts:
        extras.require("a2a", "a2a", "http.fronts: a2a")


def _gateway_routes(auth: Authenticator) -> list[web.RouteDef]:
    """Return the routes of the gateways that are turned on. The others' big libraries are never imported."""
    _require_libraries(auth.settings)
    routes = []
    if "a2a" in auth.settings.fronts:
        from bot.features.gateways import a2a_server

        routes += a2a_server.GATEWAY.routes(auth)
    if "openai" in auth.settings.fronts:
        from bot.features.gateways import openai_server

        routes += openai_server.GATEWAY.routes(auth)
    if "mcp" in auth.settings.fronts:
        from bot.features.gateways import mcp_server

        routes += mcp_server.GATEWAY.routes(auth)
    return routes
