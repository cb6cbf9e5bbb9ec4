"""Slack's fake and a real Synapse, each as the people of a chaos run use it."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace

import aiohttp
from aiohttp import web

from tests.support.fakes import slack_events
from tests.support.fakes.serving import serving
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import slack_config
from tests.support.real.matrix_user import MatrixUser
from tests.support.real.synapse import synapse


@dataclass(frozen=True)
class Shown:
    """One of the bot's messages."""

    id: str
    thread: str | None
    text: str
    draft: bool
    is_open_prompt: bool
    message: object


class Slack:
    name, places = "Slack", 50

    def __init__(self):
        # Slack retries for six minutes, and its real rates would make a run take ten.
        slack_events.RETRY_PAUSES = (0, *[2] * 180)
        self._fake = FakeSlack()
        self._limits, self._fake.tiers = self._fake.tiers, SimpleNamespace(seconds_to_wait=lambda *_: 0)
        self.ops, self.violations = "slack:#ops", self._fake.violations

    @asynccontextmanager
    async def running(self, _folder):
        """Gives the sections of the bot's config."""
        async with self._fake.running():
            yield {"slack": slack_config(self._fake)}

    async def wait_for_bot(self):
        return None

    async def mention(self, text, place):
        """`place` is a number, or None for the place of the alerts."""
        return await self._fake.mention(text, channel="COPS" if place is None else f"C{place}")

    async def deliver_again(self, message):
        with suppress(AssertionError):  # Nobody may be there to take it.
            await self._fake.redeliver(message)

    async def approve(self, prompt):
        """Whether the platform took the decision."""
        with suppress(AssertionError):
            await self._fake.click(prompt.message, "Approve")
            return True
        return not prompt.message.buttons

    async def reaches_bot(self):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                return await self._fake.courier.once("events_api", self._fake.envelope({"type": "app_home_opened"}))

    def posts(self):
        return [Shown(p.ts, p.thread, p.text, p.draft, bool(p.buttons) and not p.draft, p) for p in self._fake.posts()]

    @contextmanager
    def failing(self):
        self._fake.outage_status = 503
        yield
        self._fake.outage_status = None

    @asynccontextmanager
    async def rate_limited(self):
        """With Slack's published limit on new messages."""
        unlimited, limits = self._fake.tiers, self._limits
        self._fake.tiers = SimpleNamespace(
            seconds_to_wait=lambda method, place: method == "chat.postMessage" and limits.seconds_to_wait(method, place)
        )
        yield
        self._fake.tiers = unlimited


class Matrix:
    """The rooms are encrypted. The bot reaches Synapse through a relay, which can answer 502 in its place."""

    name, places, violations = "Matrix", 5, ()

    def __init__(self):
        self._is_failing = False
        self._syncs = 0

    @asynccontextmanager
    async def running(self, folder):
        (home := folder / "synapse").mkdir()
        async with AsyncExitStack() as stack:
            self._server = server = await stack.enter_async_context(synapse(home))
            self._hand, ana = await server.register("Hand"), await server.register("Ana")
            self._admin = await server.register("admin", admin=True)
            for account in (self._hand, ana):
                await server.lift_limit(account)
            self._ana = await stack.enter_async_context(MatrixUser(server, ana, self._hand.user_id, home).online())
            self._rooms = [await self._ana.open_room(wait=False) for _ in range(self.places + 1)]
            self.ops = f"matrix:{self._rooms[-1]}"
            relay = await stack.enter_async_context(serving([web.route("*", "/{path:.*}", self._relay)]))
            login = {"homeserver": relay, "user_id": self._hand.user_id, "password": self._hand.password}
            yield {"matrix": login, "access": {"users": [f"matrix:{ana.user_id}"]}}

    async def wait_for_bot(self):
        while not all(self._hand.user_id in self._ana.members(room) for room in self._rooms):
            await asyncio.sleep(0.2)

    async def mention(self, text, place):
        return await self._ana.mention(self._rooms[-1 if place is None else place], text)

    async def deliver_again(self, _message):
        """A homeserver does that only after a crash, when the bot asks from its stored cursor."""

    async def approve(self, prompt):
        return await self._ana.react(prompt.message, "✅")

    async def reaches_bot(self):
        return self._syncs > 0

    def posts(self):
        seen = (each for each in self._ana.seen.values() if each.sender == self._hand.user_id)
        return [Shown(each.id, each.thread, each.text, each.draft, "!approve" in each.footer, each) for each in seen]

    @contextmanager
    def failing(self):
        self._is_failing = True
        yield
        self._is_failing = False

    @asynccontextmanager
    async def rate_limited(self):
        """One message a second, which is five times Synapse's stock limit."""
        path = f"/_synapse/admin/v1/users/{self._hand.user_id}/override_ratelimit"
        await self._server.call(self._admin, "POST", path, {"messages_per_second": 1, "burst_count": 10})
        yield
        await self._server.lift_limit(self._hand)

    async def _relay(self, request):
        if self._is_failing:
            raise web.HTTPBadGateway
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        self._syncs += (is_sync := request.path.endswith("/sync"))
        try:
            url = self._server.url + request.raw_path
            async with aiohttp.request(request.method, url, data=await request.read(), headers=headers) as response:
                return web.Response(
                    body=await response.read(), status=response.status, content_type=response.content_type
                )
        finally:
            self._syncs -= is_sync
