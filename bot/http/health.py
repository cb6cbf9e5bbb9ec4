"""Liveness and readiness, for whatever watches the process."""

import hmac
from dataclasses import dataclass

import sqlalchemy as sa
from aiohttp import web
from pydantic import SecretStr

from bot.app import App
from storage.database import StorageError


@dataclass(frozen=True)
class Health:
    app: App
    token: SecretStr | None

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/healthz", self.alive), web.get("/readyz", self.ready)]

    async def alive(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(self, request: web.Request) -> web.Response:
        health = self.app.services.health
        problems = {"database": await self._database_problem(), **health.connections(), **health.upstreams()}
        ready = health.ready and not problems["database"]
        body: dict[str, object] = {"status": "ok" if ready else "not ready"}
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if self.token and hmac.compare_digest(offered, f"Bearer {self.token.get_secret_value()}".encode()):
            body["details"] = {name: problem or "ok" for name, problem in problems.items()}
        return web.json_response(body, status=200 if ready else 503)

    async def _database_problem(self) -> str | None:
        try:
            await self.app.db.read(lambda conn: conn.scalar(sa.select(1)))
        except StorageError as error:
            return str(error)
        return None
