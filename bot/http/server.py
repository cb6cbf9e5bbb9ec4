"""Puts all routes on one aiohttp server, and runs it."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from bot.app import App
from bot.config import StartError
from bot.console import routes as console
from bot.http.api.routing import ApiRouter
from bot.http.chat import WebChat
from bot.http.door import Door
from bot.http.errors import no_storage
from bot.http.fronts import routes as fronts
from bot.http.health import Probes
from bot.http.oauth import OAuthPages
from bot.http.services import WebServices
from bot.http.settings import HttpSettings
from bot.http.signing_in import STATIC, SigningIn
from bot.http.webhooks import Webhooks
from channels.contract import HasRoutes
from channels.web import WebChannel
from storage.database import StorageError

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def serving(app: App, settings: HttpSettings, port: int | None = None) -> AbstractAsyncContextManager[int]:
    """Return a context manager that serves all routes, and yields the port."""
    auth = Door(partial(_web_services, app), settings)
    server = _with_probes(app, auth)
    server.add_routes([*SigningIn(auth).routes(), web.static("/static", STATIC)])
    server.add_routes(console.routes(auth))
    server.add_routes(ApiRouter(auth).routes())
    server.add_routes(fronts.routes(auth))
    server.add_routes(Webhooks(app).routes())
    server.add_routes(OAuthPages(app).routes())
    for channel in app.channels.values():
        if isinstance(channel, WebChannel):
            server.add_routes(WebChat(auth, channel).routes())
        elif isinstance(channel, HasRoutes):
            server.add_routes(channel.routes())
    return _listen(server, settings.host, port or settings.port)


def reporting(app: App, settings: HttpSettings, port: int) -> AbstractAsyncContextManager[int]:
    """Return a context manager that serves only health probes and metrics, and yields the port."""
    auth = Door(partial(_web_services, app), settings)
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
        agents=app.services.roster,
        scopes=app.wiring.sights,
        health=app.services.health,
        backlog=app.services.backlog,
    )


def _with_probes(app: App, auth: Door) -> web.Application:
    server = web.Application(middlewares=[_storage_errors])
    server.on_response_prepare.append(_add_headers)
    server.add_routes(Probes(auth, app.metrics).routes())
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
        raise no_storage() from None


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
