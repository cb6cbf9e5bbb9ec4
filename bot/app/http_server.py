"""Puts all routes on one aiohttp server, and runs it."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from bot.app.application import App
from bot.config.base import StartError
from bot.config.http_settings import HttpSettings
from bot.features.automation.webhooks.endpoint import WebhookEndpoint
from bot.features.gateways import routes as fronts
from bot.features.mcp.routes import OAuthRoutes
from bot.web.api.router import ApiRouter
from bot.web.auth import Authenticator
from bot.web.chat import WebChatRoutes
from bot.web.console import routes as console
from bot.web.errors import storage_unavailable_error
from bot.web.login import STATIC_FOLDER, LoginRoutes
from bot.web.probes import ProbeRoutes
from bot.web.services import WebServices
from channels.base import HasRoutes
from channels.web import WebChannel
from storage.engine.database import StorageError

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def serve_http(app: App, settings: HttpSettings, port: int | None = None) -> AbstractAsyncContextManager[int]:
    """Return a context manager that serves all routes, and yields the port."""
    auth = Authenticator(partial(_web_services, app), settings)
    server = _with_probes(app, auth)
    server.add_routes([*LoginRoutes(auth).routes(), web.static("/static", STATIC_FOLDER)])
    server.add_routes(console.routes(auth))
    server.add_routes(ApiRouter(auth).routes())
    server.add_routes(fronts.routes(auth))
    server.add_routes(WebhookEndpoint(app).routes())
    server.add_routes(OAuthRoutes(app).routes())
    for channel in app.channels.values():
        if isinstance(channel, WebChannel):
            server.add_routes(WebChatRoutes(auth, channel).routes())
        elif isinstance(channel, HasRoutes):
            server.add_routes(channel.routes())
    return _listen(server, settings.host, port or settings.port)


def serve_probes(app: App, settings: HttpSettings, port: int) -> AbstractAsyncContextManager[int]:
    """Return a context manager that serves only health probes and metrics, and yields the port."""
    auth = Authenticator(partial(_web_services, app), settings)
    return _listen(_with_probes(app, auth), settings.host, port)


def _web_services(app: App) -> WebServices:
    return WebServices(
        app=app,
        config=app.wiring.config,
        db=app.db,
        dispatcher=app.dispatcher,
        blobs=app.blobs,
        channels=app.channels,
        users=app.services.directory,
        agents=app.services.agent_registry,
        scopes=app.wiring.sights,
        health=app.services.health,
        backlog=app.services.backlog,
    )


def _with_probes(app: App, auth: Authenticator) -> web.Application:
    server = web.Application(middlewares=[_storage_errors])
    server.on_response_prepare.append(_add_headers)
    server.add_routes(ProbeRoutes(auth, app.metrics).routes())
    return server


@asynccontextmanager
async def _listen(server: web.Application, host: str, port: int) -> AsyncIterator[int]:
    runner = web.AppRunner(server, access_log=None, shutdown_timeout=0.25, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            address = f"{host}:{port}"
            advice = "free it, or set another http.port (or --port, or THREADHAND_PORT) or http.host"
            raise StartError(f"http.port: can't listen on {address} ({error.strerror}); {advice}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


@web.middleware
async def _storage_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except StorageError:
        raise storage_unavailable_error() from None


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
