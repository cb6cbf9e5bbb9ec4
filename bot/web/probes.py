"""The routes for monitoring systems: liveness, readiness and Prometheus metrics."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from aiohttp import web

from bot.web.auth import Authenticator
from storage.engine.database import StorageError
from storage.reports import metrics

if TYPE_CHECKING:
    from bot.monitoring.metrics import PrometheusMetrics

_PROMETHEUS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class ProbeRoutes:
    """Serves `/healthz`, `/readyz` and `/metrics`."""

    auth: Authenticator
    metrics: "PrometheusMetrics | None"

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
        report = await services.health.check(services.db)
        body: dict[str, object] = {"status": "ok" if report.ready else "not ready"}
        principal = await self.auth.authenticate(request)
        if principal and principal.admin:
            redact = services.config.redactor
            body["details"] = {name: redact(problem or "ok") for name, problem in report.problems.items()}
            body["backup_age_seconds"] = None if report.backup_age is None else round(report.backup_age)
        return web.json_response(body, status=200 if report.ready else 503)

    async def _scrape(self, request: web.Request) -> web.Response:
        await self.auth.require(request, admin=True)
        assert self.metrics
        services = self.auth.services
        report = await services.health.check(services.db)
        queues = {}
        # Go on without the queues if the database is down, since that is when the other metrics matter most.
        with suppress(StorageError):
            if not (report.problems["database"] or report.problems["migrations"]):
                queues = await services.db.read(metrics.queue_stats)
        page = self.metrics.render(report, queues, len(asyncio.all_tasks()), time.time())
        return web.Response(body=page, headers={"Content-Type": _PROMETHEUS_CONTENT_TYPE})
