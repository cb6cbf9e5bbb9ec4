"""The whole application among its fakes, started again whenever it dies."""

import asyncio
import os
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial

from aiohttp import web

from bot.app.application import run_app
from bot.config.base import Config
from channels.slack.channel import SlackChannel
from storage.engine.database import StorageError
from tests.support.config import Settings
from tests.support.fakes.model import FakeModel
from tests.support.fakes.serving import serving
from tests.support.fakes.slack import FakeSlack
from tests.support.fakes.slack_api import BOT
from tests.support.fakes.slack_events import Courier
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import free_port
from tests.system.crash.cuts import Dead, Life

LIFE = ContextVar("life")
LONG = bool(os.environ.get("CRASH_LONG"))
PATIENCE_SECONDS = 30
UNKNOWN = "was cut off, and its outcome is unknown"
_SENDS = ("chat.", "files.", "reactions.")
_UNSHOWN = "SELECT 1 FROM inbox WHERE payload IS NOT NULL UNION ALL SELECT 1 FROM posts WHERE shown < revision"


class World:
    def __init__(self, folder, database, trail, script):
        self.trail = trail
        self.slack, self.model = FakeSlack(), FakeModel()
        self.slack.courier, self.slack.tiers, self.model.script = _Courier(self), _Limits(), script
        self.effects = []
        self.life = self.app = None
        self._folder, self._database = folder, database
        self._lives = None

    @asynccontextmanager
    async def running(self):
        async with self.slack.running(), self.model.running():
            self._lives = asyncio.create_task(self._live())
            try:
                await self.until(lambda: self.query("SELECT 1 FROM cursors"))
                yield self
            finally:
                await _cancel(self._lives)
        assert not self.slack.violations + self.model.violations

    @property
    def is_up(self):
        return bool(self.app and self.slack.courier.sockets and not self.life.dead.is_set())

    async def until(self, condition):
        """As `tests.support.waiting.until`, but it gives up as soon as the application has raised."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            if self._lives.done():
                self._lives.result()
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            assert time.monotonic() < deadline, f"stuck in {self.trail.stage!r}, showing {self.shown()}"
            await asyncio.sleep(0.02)

    async def query(self, sql):
        while True:
            app = await self.until(lambda: self.is_up and self.app)
            with suppress(StorageError):
                return await app.db.read(lambda conn: [tuple(row) for row in conn.exec_driver_sql(sql)])

    async def has_caught_up(self):
        """Whether every message is handled and every post shown. Turns may be running."""
        return self.is_up and not await self.query(_UNSHOWN)

    async def is_idle(self):
        """Whether each turn has also ended or parked."""
        due = f"SELECT 1 FROM sessions WHERE wake_at < {time.time() + 10}"
        return self.is_up and not await self.query(f"{_UNSHOWN} UNION ALL {due}")

    async def click(self, message, label, user="UANA", buttons=None):
        """False if it got no ack. Slack does not send a click again."""
        with suppress(AssertionError):
            await self.slack.click(message, label, user, buttons)
            return True
        return False

    def shown(self, thread=...):
        return [f"{post.text[:90]} [{post.footer[:30]}]" for post in self.slack.posts(thread)]

    async def _live(self):
        port = free_port()
        while True:
            self.life = life = Life(self.trail)
            LIFE.set(life)
            async with serving(self._wire(life), port) as url:
                process, death = asyncio.create_task(self._serve(url)), asyncio.create_task(life.dead.wait())
                try:
                    await asyncio.wait([process, death], return_when=asyncio.FIRST_COMPLETED)
                    if not life.dead.is_set():
                        process.result()
                finally:
                    await life.kill()
                    self.app = None
                    self.slack.courier.sockets.clear()
                    await _cancel(process, death)
            self.slack.courier.sockets.clear()

    async def _serve(self, url):
        sections = model_config(self.model, tools=["pay", "note", "spawn", "await"])
        sections |= {"slack": slack_config(self.slack) | {"api_url": f"{url}/slack/api/"}}
        sections["upstreams"]["main"]["base_url"] = f"{url}/v1"
        effect = {"description": "Has an effect.", "parameters": {"what": "string"}, "method": "POST"}
        sections["tools"] = {name: effect | {"url": f"{url}/effect"} for name in ("pay", "note")}
        sections["rules"] = [{"tools": ["note"], "action": "allow"}]
        sections["cluster"] = {"dead_after": 2}
        settings = Settings.model_validate(sections | {"data_dir": self._folder, "database": self._database})
        channels = {"slack": partial(SlackChannel, settings.slack.apps["slack"], account="slack")}
        async with AsyncExitStack() as stack:
            try:
                self.app = await stack.enter_async_context(run_app(Config(settings, self._folder, {}), channels))
            except* StorageError:
                # On a busy machine PostgreSQL can drop a slow connection during the start, which is then repeated.
                LIFE.get().dead.set()
            await asyncio.Future()

    def _wire(self, life):
        """Each life has a server of its own, so that nothing that it had under way is taken for the next one's."""

        async def slack(request):
            if not (method := request.match_info["method"]).startswith(_SENDS):
                return await self.slack._call(request)
            async with life.crossing(f"send {method}"):
                return await self.slack._call(request)

        async def model(request):
            async with life.crossing("send to the model"):
                pass
            return await self.model._complete(request)

        async def effect(request):
            async with life.crossing("send the effect"):
                self.effects.append((await request.json())["what"])
            return web.Response(text="It is done.")

        def mortal(handler):
            async def handle(request):
                await request.read()
                with suppress(Dead):
                    if not life.dead.is_set():
                        return await handler(request)
                return await asyncio.Future()

            return handle

        return [
            web.route("*", "/slack/api/{method}", mortal(slack)),
            web.get("/v1/models", self.model._models),
            web.post("/v1/chat/completions", mortal(model)),
            web.post("/effect", mortal(effect)),
        ]


class _Courier(Courier):
    """Takes no ack from the dead. Its tries wait for the restart, as Slack's pauses would."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def event(self, payload):
        async def until_acked():
            while not await self.once("events_api", payload):
                pass
            return True

        self._tasks.add(task := asyncio.create_task(until_acked()))
        return task

    async def once(self, kind, payload, attempt=0):
        await self._world.until(lambda: self._world.is_up)
        life, event = self._world.life, payload.get("event", {})
        ack, death = asyncio.create_task(super().once(kind, payload, attempt)), asyncio.create_task(life.dead.wait())
        try:
            await asyncio.wait([ack, death], return_when=asyncio.FIRST_COMPLETED)
            acked = ack.done() and ack.result()
        finally:
            await _cancel(ack, death)
        if not acked or event.get("message", event).get("user") == BOT:
            return acked
        heard = False
        with suppress(Dead):
            async with life.crossing("send an ack"):
                heard = True
        return heard


class _Limits:
    """No rate is too high, but the next calls can be refused."""

    refusals = 0

    def seconds_to_wait(self, method, channel):
        refused = bool(self.refusals and method.startswith(("chat.", "conversations.replies")))
        self.refusals -= refused
        return int(refused)


async def _cancel(*tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
