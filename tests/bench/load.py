"""The load driver: a Slack with no rate limits that asks, times the acks and the answers, and checks each answer.

Nothing in it grows slower with the number of threads. Like Slack, it sends a mention twice and echoes the bot's posts.
"""

import asyncio
import json
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from tests.support.fakes.serving import serving
from tests.support.fakes.slack_api import BOT, Message
from tests.support.fakes.slack_limits import message_error

PEOPLE, CHANNELS = 200, 20
PATIENCE_SECONDS = 180
_numbers = count(1)


@dataclass
class Exchange:
    expected: str | None
    """None where a prompt is due."""
    asked_at: float = field(default_factory=time.perf_counter)
    answered_at: float = 0
    over: asyncio.Event = field(default_factory=asyncio.Event)
    posts: dict = field(default_factory=dict)

    @property
    def seconds(self):
        return self.answered_at - self.asked_at

    @property
    def answers(self):
        finals = (post for post in self.posts.values() if not post.draft)
        return sum(post.text == self.expected if self.expected else "Approve" in post.buttons for post in finals)


class LoadSlack:
    """It passes for a `FakeSlack` in `slack_config`. Events go to each open socket in turn."""

    def __init__(self, team="T1"):
        self.url, self.team = "", team
        self.bot_token, self.app_token = f"xoxb-load-{team}", f"xapp-load-{team}"
        self.sockets = []
        self.connected = asyncio.Event()
        self.calls = Counter()
        self.acks = []
        """The seconds that each event waited for its ack."""
        self.unacked = {}
        self._exchanges = {}
        self._threads_of_posts = {}

    @asynccontextmanager
    async def running(self):
        async with serving([web.route("*", "/api/{method}", self._call), web.get("/link", self._hold)]) as self.url:
            yield self

    async def ask(self, work, person=None):
        """Mention the bot in a new thread, and wait until that shows the whole answer."""
        ticket, ts = next(_numbers), _ts()
        event = {"ts": ts, "user": person or f"U{ticket % PEOPLE:04}", "channel": f"C{ticket % CHANNELS:04}"}
        event["text"] = f"<@{BOT}> {work.question(ticket)}"
        exchange = self._exchanges[ts] = Exchange(None if work.calls else "".join(work.pieces(ticket)))
        await self._send(event | {"type": "app_mention"})
        await self._send(event | {"type": "message", "channel_type": "channel"})
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await exchange.over.wait()
        except TimeoutError:
            shown = [post.text for post in exchange.posts.values()]
            raise AssertionError(f"ticket {ticket} got no whole answer; its thread shows {shown}") from None
        return exchange

    async def burst(self, work, threads, at_once=None):
        """The seconds until all are answered, and the exchanges."""
        left, exchanges, began = iter(range(threads)), [], time.perf_counter()

        async def person():
            exchanges.extend([await self.ask(work) for _ in left])

        await asyncio.gather(*(person() for _ in range(at_once or threads)))
        return time.perf_counter() - began, exchanges

    async def chatter(self):
        """A message that is not for the bot. It has to be acked all the same."""
        event = {"type": "message", "channel_type": "channel", "channel": "C0000", "user": "U0000", "text": "Lunch?"}
        await self._send(event | {"ts": _ts()})

    def check(self):
        """Once the bot is at rest: each event was acked, and each thread still shows its answer, once."""
        assert not self.unacked, f"{len(self.unacked)} events were never acked"
        wrong = [each for each in self._exchanges.values() if each.answers != 1]
        assert not wrong, f"{len(wrong)} threads do not show exactly one answer, such as {wrong[0]}"

    async def _send(self, event):
        key = f"Ev{next(_numbers)}"
        payload = {"type": "event_callback", "team_id": self.team, "event_id": key, "event": event}
        payload["authorizations"] = [{"team_id": self.team, "user_id": BOT, "is_bot": True}]
        self.unacked[key] = time.perf_counter()
        self.sockets.append(socket := self.sockets.pop(0))
        await socket.send_json({"type": "events_api", "envelope_id": key, "payload": payload, "retry_attempt": 0})

    async def _hold(self, request):
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self.sockets.append(socket)
        self.connected.set()
        try:
            async for message in socket:
                if message.type is web.WSMsgType.TEXT:
                    self.acks.append(time.perf_counter() - self.unacked.pop(message.json()["envelope_id"]))
        finally:
            self.sockets.remove(socket)
        return socket

    async def _call(self, request):
        method, arguments = request.match_info["method"], dict(request.query)
        arguments |= await request.json() if request.content_type == "application/json" else await request.post()
        self.calls[method] += 1
        match method:
            case "auth.test":
                result = {"user_id": BOT, "bot_id": "BBOT", "team_id": self.team, "user": "hand", "url": self.url}
            case "apps.connections.open":
                result = {"url": f"{self.url.replace('http', 'ws')}/link"}
            case "users.info":
                result = {"user": {"id": arguments["user"], "team_id": self.team, "name": arguments["user"].lower()}}
            case "conversations.info":
                result = {"channel": {"id": arguments["channel"], "name": arguments["channel"].lower()}}
            case "conversations.history" | "conversations.replies":
                result = {"messages": []}
            case "reactions.add" | "reactions.remove" | "chat.postEphemeral":
                result = {}
            case "chat.postMessage" | "chat.update":
                error = message_error(method, arguments)
                result = {"ok": False, "error": error} if error else await self._show(arguments)
            case _:
                result = {"ok": False, "error": "unknown_method"}
        return web.Response(text=json.dumps({"ok": True} | result), content_type="application/json")

    async def _show(self, arguments):
        ts, channel = arguments.get("ts") or _ts(), arguments["channel"]
        thread = self._threads_of_posts.setdefault(ts, arguments.get("thread_ts"))
        exchange, post = self._exchanges[thread], Message(channel, ts, BOT, thread, arguments)
        before, exchange.posts[ts] = exchange.posts.get(ts), post
        if exchange.answers and not exchange.answered_at:
            exchange.answered_at = time.perf_counter()
            exchange.over.set()
        echo = post.wire()
        if before:
            echo = {"subtype": "message_changed", "ts": _ts(), "message": echo, "previous_message": before.wire()}
        await self._send(echo | {"type": "message", "channel": channel, "channel_type": "channel"})
        return {"channel": channel, "ts": ts}


def _ts():
    return f"{int(time.time())}.{next(_numbers) % 1_000_000:06}"
