"""`POST /hooks/NAME`: verifies the sender, stores the delivery, and only then acknowledges it."""

import asyncio
import hashlib
import io
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import structlog
from aiohttp import web

from agent.dispatch.base import SWEEP_SECONDS, WakeupTopic
from agent.util.secret_redactor import SecretRedactor
from bot.features.automation.settings import WebhookSettings
from bot.features.automation.webhooks import large_bodies, payloads
from bot.features.automation.webhooks.callbacks import result_json
from bot.features.automation.webhooks.receiver import DeliveryReceipt, RouteOverloadedError, WebhookReceiver
from bot.web.errors import json_error, unavailable_error
from channels.webhook import deliveries, signatures
from storage.engine.database import Database, StorageError
from storage.files.blobs import BlobStore
from storage.queries import runs
from storage.records import Run, RunState, StoredFile

log = structlog.get_logger()

READ_SECONDS = 30
MAX_BUFFERED = 100_000_000
"""The bytes of all bodies that are being read or stored at one time. Above this, each route gets only its share."""
_LOG_INTERVAL_SECONDS = 60


class WebhookTraffic:
    """Limits the memory and the log lines that webhook requests cause. One instance is kept through reloads."""

    def __init__(self) -> None:
        self.parse_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """A lock for each route, so that only one of its large bodies is parsed at a time."""
        self._buffered_bytes: Counter[str] = Counter()
        self._next_log_at: dict[tuple[str, int], float] = {}

    @contextmanager
    def buffer(self, name: str, route_count: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that counts a request's bytes against its route's share until the request is done."""
        share = MAX_BUFFERED / route_count
        request_bytes = 0

        def count_bytes(size: int) -> None:
            nonlocal request_bytes
            request_bytes += size
            self._buffered_bytes[name] += size
            # A route always has room for one body, however many routes there are.
            if self._buffered_bytes.total() > MAX_BUFFERED and self._buffered_bytes[name] > max(share, request_bytes):
                raise RouteOverloadedError

        try:
            yield count_bytes
        finally:
            self._buffered_bytes[name] -= request_bytes

    def log_refusal(self, name: str, refusal: web.HTTPError) -> None:
        """Log a refused delivery. Anyone can cause one, so a route logs each status only once a minute."""
        if time.monotonic() >= self._next_log_at.get((name, refusal.status), 0):
            self._next_log_at[name, refusal.status] = time.monotonic() + _LOG_INTERVAL_SECONDS
            log.warning("refused a delivery", route=name, status=refusal.status, answer=refusal.text)


@dataclass(frozen=True, kw_only=True)
class WebhookEndpoint:
    """The HTTP handler for all webhook routes."""

    db: Database
    blobs: BlobStore
    receiver: WebhookReceiver
    redactor: SecretRedactor
    traffic: WebhookTraffic

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/hooks/{name}", self.receive)]

    async def receive(self, request: web.Request) -> web.Response:
        """Answer 202 once the delivery is stored, or with the run's result if the route waits and it ends in time."""
        name = request.match_info["name"]
        route = self.receiver.routes.get(name)
        if not route:
            raise json_error(web.HTTPNotFound, "no_route", "There is no such webhook route.")
        try:
            with _as_http_errors():
                receipt = await self._verify_and_store(request, name, route)
        except web.HTTPError as refusal:
            self.traffic.log_refusal(name, refusal)
            raise

        run = await self._wait_for_end(receipt.run_id, route.wait) if route.wait else None
        if run:
            failed = run.state in (RunState.FAILED, RunState.STOPPED)
            return web.json_response(result_json(run) | {"duplicate": receipt.duplicate}, status=502 if failed else 200)
        return web.json_response({"id": receipt.run_id, "route": name, "duplicate": receipt.duplicate}, status=202)

    async def _verify_and_store(self, request: web.Request, name: str, route: WebhookSettings) -> DeliveryReceipt:
        headers = {key.lower(): value for key, value in request.headers.items()}
        content_type = headers.get("content-type", "")
        body: bytes | StoredFile
        with self.traffic.buffer(name, len(self.receiver.routes)) as count_bytes:
            body = await _read_body(request, int(route.max_megabytes * 1_000_000), count_bytes)
            if len(body) <= large_bodies.LARGE_BYTES:
                signature = signatures.verify(route, headers, body, time.time())
                digest = hashlib.sha256(body).hexdigest()
                body_id = deliveries.id_in_body(await asyncio.to_thread(payloads.parse, body, content_type))
            else:
                signature = await asyncio.to_thread(signatures.verify, route, headers, body, time.time())
                body = await self._store_large_body(body)
                digest = body.blob
                async with self.traffic.parse_locks[name]:
                    body_id = await large_bodies.parse_id_in_child(self.blobs.path(body.blob), content_type)
            identity = deliveries.identify_delivery(route, headers, digest, body_id, signature)
            safe_headers = self.redactor.redact_json(deliveries.without_secrets(route, headers))
            return await self.db.write(self.receiver.accept, name, identity, safe_headers, body, time.time())

    async def _store_large_body(self, body: bytes) -> StoredFile:
        """Put a body into the blob store. If the delivery is refused after all, retention removes the file."""
        try:
            return StoredFile("body", size=len(body), blob=await asyncio.to_thread(self.blobs.put, body))
        except OSError as error:
            raise unavailable_error("no_storage", f"The body can't be stored: {error.strerror}. Try again.") from None

    async def _wait_for_end(self, run_id: int, seconds: float) -> Run | None:
        """Return the run once it has ended, or None if it has not ended in time."""
        dispatcher = self.receiver.dispatcher
        with dispatcher.listen(str(run_id), WakeupTopic.RUN) as wakeup, suppress(TimeoutError, StorageError):
            async with asyncio.timeout(seconds):
                while True:
                    run = await self.db.read(runs.get, run_id)
                    if run and run.ended_at:
                        return run
                    await wakeup.wait(SWEEP_SECONDS)
        return None


@contextmanager
def _as_http_errors() -> Iterator[None]:
    """Turn each reason to refuse a delivery into the response that its sender gets."""
    try:
        yield
    except signatures.VerificationError as error:
        raise json_error(web.HTTPUnauthorized, "unverified", f"Refused: {error}.") from None
    except payloads.BadPayloadError as error:
        raise json_error(web.HTTPBadRequest, "bad_payload", f"Refused: {error}.") from None
    except RouteOverloadedError:
        raise unavailable_error("overloaded", "Too many deliveries wait. Try again.") from None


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
