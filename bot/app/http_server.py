"""Puts all routes on one aiohttp server, and runs it."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from bot.app.application import App
from bot.config.base import StartError
from bot.config.http_settings import HttpSettings
from bot.web.api.router import ApiRouter, all_operations
from bot.web.auth import Authenticator
from bot.web.chat import WebChatRoutes
from bot.web.console.layout import STATIC_FOLDER
from bot.web.console.place_titles import PlaceTitleCache
from bot.web.console.routes import console_routes
from bot.web.errors import storage_unavailable_error
from bot.web.login import LoginRoutes
from bot.web.probes import ProbeRoutes
from bot.web.registry import WebRegistry
from bot.web.reloadable_routes import ReloadableRoutes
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

    titles = PlaceTitleCache(app.channels)
    server.add_routes(
        ReloadableRoutes(lambda: app.runtime.registry.web, partial(_registry_routes, auth, titles)).routes()
    )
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


def _registry_routes(auth: Authenticator, titles: PlaceTitleCache, registry: WebRegistry) -> list[web.RouteDef]:
    """Return the routes that features can add to: the console, the API, and the features' own."""
    return [
        *console_routes(auth, titles, registry.pages, registry.layout),
        *ApiRouter(auth, all_operations(registry.api_operations)).routes(),
        *(route for provider in registry.route_providers for route in provider(auth)),
    ]


def _web_services(app: App) -> WebServices:
    runtime = app.runtime
    core = runtime.core
    return WebServices(
        config=runtime.config,
        db=core.db,
        dispatcher=core.dispatcher,
        blobs=core.blobs,
        channels=core.channels,
        directory=core.directory,
        agents=core.agents,
        scopes=runtime.access_scopes,
        health=runtime.health,
        backlog=core.backlog,
        commands=runtime.registry.commands,
        stops=core.stops,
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
