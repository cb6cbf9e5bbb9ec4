"""Makes a `threadhand` process write its HTTP routes to routes.txt, since no request can list them.

Python imports this module at start-up when its folder is on PYTHONPATH.
"""

from pathlib import Path

from aiohttp import web

_setup = web.AppRunner.setup


async def _record_routes_and_set_up(runner):
    routes = {(route.resource.canonical, route.method) for route in runner.app.router.routes()}
    Path("routes.txt").write_text("".join(f"{path} {method}\n" for path, method in sorted(routes)))
    await _setup(runner)


web.AppRunner.setup = _record_routes_and_set_up
