"""`POST /hooks/NAME`: checks the sender, stores the delivery, and only then says so."""

import asyncio
import hashlib
import io
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import structlog
from aiohttp import web

from agent.dispatch.contract import SWEEP_SECONDS, Topic
from bot.app import App
from bot.automation import large_bodies, payloads
from bot.automation.callbacks import result_of
from bot.automation.receiving import Overloaded, Receipt
from bot.automation.settings import RouteSettings
from bot.http.errors import error, unavailable
from channels.webhook import senders, signatures
from storage import runs
from storage.database import StorageError
from storage.records import File, Run, RunState

log = structlog.get_logger()

READ_SECONDS = 30
MAX_BUFFERED = 100_000_000
"""Bytes of all the bodies that are being read or stored at one time. Past it, a route may hold only its share."""
_COMPLAINT_SECONDS = 60


class Webhooks:
    def __init__(self, app: App) -> None:
        self._app = app
        self._db = app.db
        self._buffered: Counter[str] = Counter()
        self._checking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._complained: dict[tuple[str, int], float] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/hooks/{name}", self.receive)]

    async def receive(self, request: web.Request) -> web.Response:
        name, receiver = request.match_info["name"], self._app.receiver
        if not (route := receiver.routes.get(name)):
            raise error(web.HTTPNotFound, "no_route", "There is no such webhook route.")
        try:
            receipt = await self._accept(request, name, route)
        except signatures.Unverified as cause:
            raise self._refused(name, error(web.HTTPUnauthorized, "unverified", f"Refused: {cause}.")) from None
        except payloads.BadPayload as cause:
            raise self._refused(name, error(web.HTTPBadRequest, "bad_payload", f"Refused: {cause}.")) from None
        except Overloaded:
            raise self._refused(name, unavailable("overloaded", "Too many deliveries wait. Try again.")) from None
        except web.HTTPError as refusal:
            raise self._refused(name, refusal) from None

        if route.wait and (run := await self._ended(receipt.run_id, route.wait)):
            failed = run.state in (RunState.FAILED, RunState.STOPPED)
            return web.json_response(result_of(run) | {"duplicate": receipt.duplicate}, status=502 if failed else 200)
        return web.json_response({"id": receipt.run_id, "route": name, "duplicate": receipt.duplicate}, status=202)

    async def _accept(self, request: web.Request, name: str, route: RouteSettings) -> Receipt:
        headers = {key.lower(): value for key, value in request.headers.items()}
        content_type = headers.get("content-type", "")
        body: bytes | File
        with self._buffering(name) as count:
            body = await _body(request, int(route.max_megabytes * 1_000_000), count)
            if len(body) <= large_bodies.LARGE_BYTES:
                signature = signatures.verify(route, headers, body, time.time())
                digest = hashlib.sha256(body).hexdigest()
                body_id = senders.id_in(await asyncio.to_thread(payloads.parse, body, content_type))
            else:
                signature = await asyncio.to_thread(signatures.verify, route, headers, body, time.time())
                body = await self._stored(body)
                digest = body.blob
                async with self._checking[name]:
                    body_id = await large_bodies.check(self._app.blobs.path(body.blob), content_type)
            identity = senders.identity(route, headers, digest, body_id, signature)
            kept = self._app.wiring.config.redactor.within(senders.without_secrets(route, headers))
            return await self._db.write(self._app.receiver.accept, name, identity, kept, body, time.time())

    async def _stored(self, body: bytes) -> File:
        """If the delivery is refused after all, retention removes the file."""
        try:
            return File("body", size=len(body), blob=await asyncio.to_thread(self._app.blobs.put, body))
        except OSError as cause:
            raise unavailable("no_storage", f"The body can't be stored: {cause.strerror}. Try again.") from None

    @contextmanager
    def _buffering(self, name: str) -> Iterator[Callable[[int], None]]:
        """Gives a function that counts a request's bytes against its route's share until the request is done."""
        held = 0

        def count(size: int) -> None:
            nonlocal held
            held += size
            self._buffered[name] += size
            share = MAX_BUFFERED / max(len(self._app.receiver.routes), 1)
            # A route always has room for one body, however many routes there are.
            if self._buffered.total() > MAX_BUFFERED and self._buffered[name] > max(share, held):
                raise Overloaded

        try:
            yield count
        finally:
            self._buffered[name] -= held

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


async def _body(request: web.Request, most: int, count: Callable[[int], None]) -> bytes:
    """The limit holds whatever length is claimed, and after any compression is undone."""
    too_large = error(web.HTTPRequestEntityTooLarge, "too_large", f"The limit is {most:,} bytes.", max_size=most)
    too_large.force_close()
    if (request.content_length or 0) > most:
        raise too_large
    # Unlike a bytearray, it becomes bytes without a copy.
    with io.BytesIO() as body:
        try:
            async with asyncio.timeout(READ_SECONDS):
                async for chunk in request.content.iter_chunked(2**16):
                    if body.tell() + len(chunk) > most:
                        raise too_large
                    count(body.write(chunk))
        except TimeoutError:
            raise error(web.HTTPRequestTimeout, "too_slow", f"The body took over {READ_SECONDS} s.") from None
        except web.RequestPayloadError:
            raise payloads.BadPayload("the body is cut short, or not in its Content-Encoding") from None
        return body.getvalue()
