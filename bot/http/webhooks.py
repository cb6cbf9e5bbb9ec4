"""`POST /hooks/NAME`: checks the sender, stores the delivery, and only then says so."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import structlog
from aiohttp import web

from agent.dispatch.contract import SWEEP_SECONDS, Topic
from bot.app import App
from bot.automation import payloads
from bot.automation.callbacks import result_of
from bot.automation.receiving import Overloaded
from bot.automation.settings import RouteSettings
from bot.http.errors import error, unavailable
from channels.webhook import senders, signatures
from storage import runs
from storage.database import StorageError
from storage.records import Run, RunState

log = structlog.get_logger()

READ_SECONDS = 30
MAX_BUFFERED = 100_000_000
"""Bytes of all the bodies that are being read or stored at one time."""
_COMPLAINT_SECONDS = 60


class Webhooks:
    def __init__(self, app: App) -> None:
        self._app = app
        self._db = app.db
        self._buffered = 0
        self._complained: dict[tuple[str, int], float] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/hooks/{name}", self.receive)]

    async def receive(self, request: web.Request) -> web.Response:
        name, receiver = request.match_info["name"], self._app.receiver
        if not (route := receiver.routes.get(name)):
            raise error(web.HTTPNotFound, "no_route", "There is no such webhook route.")
        headers = {key.lower(): value for key, value in request.headers.items()}
        try:
            async with self._body(request, int(route.max_megabytes * 1_000_000)) as raw:
                signature = signatures.verify(route, headers, raw, time.time())
                identity = await asyncio.to_thread(_identity, route, headers, raw, signature)
                kept = self._app.wiring.config.redactor.within(senders.without_secrets(route, headers))
                receipt = await self._db.write(receiver.accept, name, identity, kept, raw, time.time())
        except signatures.Unverified as cause:
            raise self._refused(name, error(web.HTTPUnauthorized, "unverified", f"Refused: {cause}.")) from None
        except payloads.BadPayload as cause:
            raise self._refused(name, error(web.HTTPBadRequest, "bad_payload", f"Refused: {cause}.")) from None
        except Overloaded:
            raise self._refused(name, unavailable("overloaded", "Too many deliveries wait. Try again.")) from None
        except web.HTTPError as refusal:
            raise self._refused(name, refusal) from None
        del raw  # A caller may wait for minutes.

        if route.wait and (run := await self._ended(receipt.run_id, route.wait)):
            failed = run.state in (RunState.FAILED, RunState.STOPPED)
            return web.json_response(result_of(run) | {"duplicate": receipt.duplicate}, status=502 if failed else 200)
        return web.json_response({"id": receipt.run_id, "route": name, "duplicate": receipt.duplicate}, status=202)

    @asynccontextmanager
    async def _body(self, request: web.Request, most: int) -> AsyncIterator[bytes]:
        """The limit holds whatever length is claimed, and after any compression is undone."""
        too_large = error(web.HTTPRequestEntityTooLarge, "too_large", f"The limit is {most:,} bytes.", max_size=most)
        too_large.force_close()
        if (request.content_length or 0) > most:
            raise too_large
        body = bytearray()
        try:
            try:
                async with asyncio.timeout(READ_SECONDS):
                    async for chunk in request.content.iter_chunked(2**16):
                        body += chunk
                        self._buffered += len(chunk)
                        if len(body) > most:
                            raise too_large
                        if self._buffered > MAX_BUFFERED:
                            raise Overloaded
            except TimeoutError:
                raise error(web.HTTPRequestTimeout, "too_slow", f"The body took over {READ_SECONDS} s.") from None
            except web.RequestPayloadError:
                raise payloads.BadPayload("the body is cut short, or not in its Content-Encoding") from None
            yield bytes(body)
        finally:
            self._buffered -= len(body)

    async def _ended(self, run_id: int, seconds: float) -> Run | None:
        with self._app.dispatcher.listen(str(run_id), Topic.RUN) as bell, suppress(TimeoutError, StorageError):
            async with asyncio.timeout(seconds):
                while not ((run := await self._db.read(runs.get, run_id)) and run.ended_at):
                    await bell.wait(SWEEP_SECONDS)
                return run
        return None

    def _refused(self, name: str, refusal: web.HTTPError) -> web.HTTPError:
        """Anyone can cause this, so the log gets it once a minute."""
        if time.monotonic() >= self._complained.get((name, refusal.status), 0):
            self._complained[name, refusal.status] = time.monotonic() + _COMPLAINT_SECONDS
            log.warning("refused a delivery", route=name, status=refusal.status, answer=refusal.text)
        return refusal


def _identity(route: RouteSettings, headers: dict[str, str], raw: bytes, signature: str | None) -> senders.Identity:
    body = payloads.parse(raw, headers.get("content-type", ""))
    return senders.identity(route, headers, raw, body, signature)
