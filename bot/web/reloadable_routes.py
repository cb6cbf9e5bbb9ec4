"""Routes whose handlers change when the config is reloaded."""

from collections.abc import Callable, Sequence
from functools import partial

from aiohttp import web

from bot.web.errors import json_error
from bot.web.registry import WebRegistry


class ReloadableRoutes:
    """Sends each request to the handler that was built from the current `WebRegistry`.

    aiohttp cannot change its routes once it runs. So the paths are registered once, and the handlers behind them are
    built again at the first request after a reload.
    """

    def __init__(
        self, current_registry: Callable[[], WebRegistry], build: Callable[[WebRegistry], Sequence[web.RouteDef]]
    ) -> None:
        self._current_registry = current_registry
        self._build = build
        self._built_from: WebRegistry | None = None
        self._routes: dict[tuple[str, str], web.RouteDef] = {}

    def routes(self) -> list[web.RouteDef]:
        """Return the routes to register with the server."""
        return [
            web.route(method, path, partial(self._dispatch, method, path), **route.kwargs)
            for (method, path), route in self._current_routes().items()
        ]

    async def _dispatch(self, method: str, path: str, request: web.Request) -> web.StreamResponse:
        route = self._current_routes().get((method, path))
        if not route:
            raise json_error(web.HTTPNotFound, "no_route", "There is no such route.")
        response: web.StreamResponse = await route.handler(request)
        return response

    def _current_routes(self) -> dict[tuple[str, str], web.RouteDef]:
        registry = self._current_registry()
        if registry is not self._built_from:
            self._routes = {(route.method, route.path): route for route in self._build(registry)}
            self._built_from = registry
        return self._routes
