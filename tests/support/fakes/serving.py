"""Runs a fake on a free loopback port."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def serving(routes, port=0):
    app = web.Application(client_max_size=50_000_000)
    app.add_routes(routes)
    runner = web.AppRunner(app, shutdown_timeout=0.05, handler_cancellation=True, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
