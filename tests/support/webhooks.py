"""Starts the bot with a webhook route named "ci", and sends deliveries to it."""

import json
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from bot.features.automation.webhooks.receiver import WebhookReceiver
from storage.queries import runs

ROUTE = {"verify": "bearer", "secret": "sesame", "prompt": "Look at {{ body.name }}."}
TO_OPS = {"deliver_to": "slack:#ops"}
CALLBACK_SECRET = "whsec_c2VjcmV0IGtleQ=="


class WebhookSender:
    """Sends deliveries to a running application, as the sender of a webhook would."""

    def __init__(self, app, port):
        self.app, self.port = app, port

    async def send(self, name="disk", *, headers=None, data=None, route="ci", **fields):
        headers = {"Authorization": "Bearer sesame", "Content-Type": "application/json"} | (headers or {})
        data = json.dumps({"name": name} | fields) if data is None else data
        url = f"http://127.0.0.1:{self.port}/hooks/{route}"
        async with aiohttp.request("POST", url, data=data, headers=headers) as response:
            self.headers = response.headers
            return response.status, await response.json()

    async def deliver(self, *arguments, **fields):
        """Send a delivery, wait until the bot is idle, and return the id of its run."""
        status, body = await self.send(*arguments, **fields)
        assert status == 202
        await self.app.idle()
        return body["id"]

    @property
    def routes(self):
        return self.app.runtime.config.settings.webhooks

    async def replay(self, run_id):
        """Queue a stored delivery again, as `threadhand hooks replay` does."""
        await self.app.db.write(WebhookReceiver(self.app.dispatcher, self.routes).replay, run_id, time.time())

    async def states(self):
        return [run.state for run in reversed(await self.app.db.read(runs.latest, ["webhook:ci"], 100))]


@pytest.fixture
async def route(start):
    """Gives a function that starts the bot with `ROUTE` changed by `keys`, where None removes a key."""
    async with AsyncExitStack() as stack:

        async def route(keys, **sections):
            written = {key: value for key, value in (ROUTE | keys).items() if value is not None}
            app = await start(webhooks={"ci": written}, **sections)
            return WebhookSender(app, await stack.enter_async_context(serve_http(app, HttpSettings(port=0))))

        yield route
