"""The routes for monitoring systems: liveness, readiness and Prometheus metrics."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from aiohttp import web

from bot.http.door import Door
from storage import measures
from storage.database import StorageError

if TYPE_CHECKING:
    from bot.observing.metrics import Metrics

_PROMETHEUS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class Probes:
    """Serves `/healthz`, `/readyz` and `/metrics`."""

    auth: Door
    metrics: "Metrics | None"

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._liveness),
            web.get("/readyz", self._readiness),
            web.get("/metrics", self._scrape),
        ]

    async def _liveness(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _readiness(self, request: web.Request) -> web.Response:
        """Tell anyone whether the bot is ready. Only admins get the details."""
        services = self.auth.services
        report = await services.health.read(services.db)
        body: dict[str, object] = {"status": "ok" if report.ready else "not ready"}
        viewer = await self.auth.authenticate(request)
        if viewer and viewer.admin:
            redact = services.config.redactor
            body["details"] = {name: redact(problem or "ok") for name, problem in report.problems.items()}
            body["backup_age_seconds"] = None if report.backup_age is None else round(report.backup_age)
        return web.json_response(body, status=200 if report.ready else 503)

    async def _scrape(self, request: web.Request) -> web.Response:
        await self.auth.require(request, admin=True)
        assert self.metrics
        services = self.auth.services
        report = await services.health.read(services.db)
        queues = {}
        # Go on without the queues if the database is down, since that is when the other metrics matter most.
        with suppress(StorageError):
            if not (report.problems["database"] or report.problems["migrations"]):
                queues = await services.db.read(measures.queues)
        page = self.metrics.page(report, queues, len(asyncio.all_tasks()), time.time())
        return web.Response(body=page, headers={"Content-Type": _PROMETHEUS_CONTENT_TYPE})
