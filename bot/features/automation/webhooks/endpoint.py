"""`POST /hooks/NAME`: verifies the sender, stores the delivery, and only then acknowledges it."""

import asyncio
import hashlib
import io
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import structlog
from aiohttp import web

from agent.dispatch.base import SWEEP_SECONDS, WakeupTopic
from bot.app.application import App
from bot.features.automation.settings import WebhookSettings
from bot.features.automation.webhooks import large_bodies, payloads
from bot.features.automation.webhooks.callbacks import result_json
from bot.features.automation.webhooks.receiver import DeliveryReceipt, RouteOverloadedError
from bot.web.errors import json_error, unavailable_error
from channels.webhook import deliveries, signatures
from storage.engine.database import StorageError
from storage.queries import runs
from storage.records import Run, RunState, StoredFile

log = structlog.get_logger()

READ_SECONDS = 30
MAX_BUFFERED = 100_000_000
"""The bytes of all bodies that are being read or stored at one time. Above this, each route gets only its share."""
_LOG_INTERVAL_SECONDS = 60


class WebhookEndpoint:
    """The HTTP handler for all webhook routes. It limits the memory that request bodies take together."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._db = app.db
        self._buffered_bytes: Counter[str] = Counter()
        self._parse_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._next_log_at: dict[tuple[str, int], float] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/hooks/{name}", self.receive)]

    async def receive(self, request: web.Request) -> web.Response:
        name, receiver = request.match_info["name"], self._app.receiver
        if not (route := receiver.routes.get(name)):
            raise json_error(web.HTTPNotFound, "no_route", "There is no such webhook route.")
        try:
            receipt = await self._accept(request, name, route)
        except signatures.VerificationError as cause:
            raise self._log_refusal(
                name, json_error(web.HTTPUnauthorized, "unverified", f"Refused: {cause}.")
            ) from None
        except payloads.BadPayloadError as cause:
            raise self._log_refusal(name, json_error(web.HTTPBadRequest, "bad_payload", f"Refused: {cause}.")) from None
        except RouteOverloadedError:
            raise self._log_refusal(
                name, unavailable_error("overloaded", "Too many deliveries wait. Try again.")
            ) from None
        except web.HTTPError as refusal:
            raise self._log_refusal(name, refusal) from None

        if route.wait and (run := await self._wait_for_end(receipt.run_id, route.wait)):
            failed = run.state in (RunState.FAILED, RunState.STOPPED)
            return web.json_response(result_json(run) | {"duplicate": receipt.duplicate}, status=502 if failed else 200)
        return web.json_response({"id": receipt.run_id, "route": name, "duplicate": receipt.duplicate}, status=202)

    async def _accept(self, request: web.Request, name: str, route: WebhookSettings) -> DeliveryReceipt:
        headers = {key.lower(): value for key, value in request.headers.items()}
        content_type = headers.get("content-type", "")
        body: bytes | StoredFile
        with self._track_buffered_bytes(name) as count_bytes:
            body = await _read_body(request, int(route.max_megabytes * 1_000_000), count_bytes)
            if len(body) <= large_bodies.LARGE_BYTES:
                signature = signatures.verify(route, headers, body, time.time())
                digest = hashlib.sha256(body).hexdigest()
                body_id = deliveries.id_in_body(await asyncio.to_thread(payloads.parse, body, content_type))
            else:
                signature = await asyncio.to_thread(signatures.verify, route, headers, body, time.time())
                body = await self._store_body(body)
                digest = body.blob
                async with self._parse_locks[name]:
                    body_id = await large_bodies.parse_id_in_child(self._app.blobs.path(body.blob), content_type)
            identity = deliveries.identify_delivery(route, headers, digest, body_id, signature)
            safe_headers = self._app.wiring.config.redactor.redact_json(deliveries.without_secrets(route, headers))
            return await self._db.write(self._app.receiver.accept, name, identity, safe_headers, body, time.time())

    async def _store_body(self, body: bytes) -> StoredFile:
        """Put a large body into the blob store. If the delivery is refused after all, retention removes the file."""
        try:
            return StoredFile("body", size=len(body), blob=await asyncio.to_thread(self._app.blobs.put, body))
        except OSError as cause:
            raise unavailable_error("no_storage", f"The body can't be stored: {cause.strerror}. Try again.") from None

    @contextmanager
    def _track_buffered_bytes(self, name: str) -> Iterator[Callable[[int], None]]:
        """Yield a function that counts a request's bytes against its route's share until the request is done."""
        request_bytes = 0

        def count_bytes(size: int) -> None:
            nonlocal request_bytes
            request_bytes += size
            self._buffered_bytes[name] += size
            share = MAX_BUFFERED / max(len(self._app.receiver.routes), 1)
            # A route always has room for one body, however many routes there are.
            if self._buffered_bytes.total() > MAX_BUFFERED and self._buffered_bytes[name] > max(share, request_bytes):
                raise RouteOverloadedError

        try:
            yield count_bytes
        finally:
            self._buffered_bytes[name] -= request_bytes

    async def _wait_for_end(self, run_id: int, seconds: float) -> Run | None:
        """Return the run once it has ended, or None if it has not ended in time."""
        with self._app.dispatcher.listen(str(run_id), WakeupTopic.RUN) as wakeup, suppress(TimeoutError, StorageError):
            async with asyncio.timeout(seconds):
                while True:
                    run = await self._db.read(runs.get, run_id)
                    if run and run.ended_at:
                        return run
                    await wakeup.wait(SWEEP_SECONDS)
        return None

    def _log_refusal(self, name: str, refusal: web.HTTPError) -> web.HTTPError:
        """Log a refusal and return it. Anyone can cause one, so each kind is logged only once a minute for a route."""
        if time.monotonic() >= self._next_log_at.get((name, refusal.status), 0):
            self._next_log_at[name, refusal.status] = time.monotonic() + _LOG_INTERVAL_SECONDS
            log.warning("refused a delivery", route=name, status=refusal.status, answer=refusal.text)
        return refusal


async def _read_body(request: web.Request, max_bytes: int, count_bytes: Callable[[int], None]) -> bytes:
    """Read a request's body. The limit applies after decompression, whatever length the request claims."""
    too_large = json_error(
        web.HTTPRequestEntityTooLarge, "too_large", f"The limit is {max_bytes:,} bytes.", max_size=max_bytes
    )
    too_large.force_close()
    if (request.content_length or 0) > max_bytes:
        raise too_large
    # Unlike a bytearray, a BytesIO becomes bytes without a copy.
    with io.BytesIO() as body:
        try:
            async with asyncio.timeout(READ_SECONDS):
                async for chunk in request.content.iter_chunked(2**16):
                    if body.tell() + len(chunk) > max_bytes:
                        raise too_large
                    count_bytes(body.write(chunk))
        except TimeoutError:
            raise json_error(web.HTTPRequestTimeout, "too_slow", f"The body took over {READ_SECONDS} s.") from None
        except web.RequestPayloadError:
            raise payloads.BadPayloadError("the body is cut short, or not in its Content-Encoding") from None
        return body.getvalue()
