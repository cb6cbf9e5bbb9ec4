"""How Slack delivers to an app: over a socket or by signed HTTP, with three seconds to ack and three retries."""

import asyncio
import hashlib
import hmac
import json
import time
from contextlib import suppress
from urllib.parse import urlencode
from uuid import uuid4

import aiohttp
from aiohttp import web

SIGNING_SECRET = "signing-secret-for-tests"
ACK_SECONDS = 3
# Slack retries at once, after a minute and after five. Here the pauses only have to outlast a restart.
RETRY_PAUSES = (0, 8, 20)


def signed(body, secret=SIGNING_SECRET, age=0):
    timestamp = str(int(time.time() - age))
    digest = hmac.new(secret.encode(), f"v0:{timestamp}:{body}".encode(), hashlib.sha256).hexdigest()
    return {"X-Slack-Request-Timestamp": timestamp, "X-Slack-Signature": f"v0={digest}"}


class Courier:
    def __init__(self):
        self.request_url = None
        self.sockets = []
        self.accepting = True
        self._acks = {}
        self._tasks = set()

    async def close(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def hold_socket(self, request):
        if not self.accepting:
            raise web.HTTPServiceUnavailable
        socket = web.WebSocketResponse(autoping=False)
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self.sockets.append(socket)
        try:
            async for message in socket:
                if message.type is aiohttp.WSMsgType.PING and socket in self.sockets:
                    await socket.pong(message.data)
                elif message.type is aiohttp.WSMsgType.TEXT and (ack := self._acks.get(message.json()["envelope_id"])):
                    ack.set()
        finally:
            with suppress(ValueError):
                self.sockets.remove(socket)
        return socket

    def fall_silent(self):
        """The sockets stay open, but nothing comes through them any more, and no new one opens."""
        self.sockets.clear()
        self.accepting = False

    def event(self, payload):
        """A task that ends true once the event is acked."""

        async def with_retries():
            for attempt, pause in enumerate((0, *RETRY_PAUSES)):
                await asyncio.sleep(pause)
                if await self.once("events_api", payload, attempt):
                    return True
            return False

        task = asyncio.create_task(with_retries())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def once(self, kind, payload, attempt=0):
        with suppress(TimeoutError, aiohttp.ClientError, ConnectionError):
            async with asyncio.timeout(ACK_SECONDS):
                return await (self._by_http if self.request_url else self._by_socket)(kind, payload, attempt)
        return False

    async def _by_socket(self, kind, payload, attempt):
        if not self.sockets:
            return False
        envelope = {"type": kind, "envelope_id": str(uuid4()), "payload": payload, "accepts_response_payload": False}
        if kind == "events_api":
            envelope |= {"retry_attempt": attempt, "retry_reason": "timeout" if attempt else ""}
        ack = self._acks[envelope["envelope_id"]] = asyncio.Event()
        await self.sockets[-1].send_json(envelope)
        return await ack.wait()

    async def _by_http(self, kind, payload, attempt):
        body, headers = json.dumps(payload), {"Content-Type": "application/json"}
        if kind != "events_api":
            body = urlencode({"payload": body} if kind == "interactive" else payload)
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if attempt:
            headers |= {"X-Slack-Retry-Num": str(attempt), "X-Slack-Retry-Reason": "http_timeout"}
        async with aiohttp.request("POST", self.request_url, data=body, headers=headers | signed(body)) as response:
            return response.ok
