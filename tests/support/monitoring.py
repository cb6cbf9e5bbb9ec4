"""Fixtures for the tests of health, metrics and warnings."""

from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from tests.support.fakes.serving import serving
from tests.support.waiting import free_port

ADMIN = {"admins": ["slack:UBOSS"]}
TOKEN = {"Authorization": "Bearer operator-token"}


@pytest.fixture
async def stack():
    """An exit stack that is closed after the test."""
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def client(stack):
    """Serves an app over HTTP, and returns a client for it."""

    async def client(app):
        settings = HttpSettings(port=free_port(), api_token="operator-token")
        port = await stack.enter_async_context(serve_http(app, settings))
        return await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}"))

    return client


@pytest.fixture
async def hook(stack):
    """A webhook receiver that answers with its `statuses` in order, and then with 200."""

    async def hook(request):
        hook.heard.append((request.path, request.headers, await request.read()))
        hook.json += [await request.json()] if request.content_type == "application/json" else []
        return web.Response(status=hook.statuses.pop(0) if hook.statuses else 200)

    hook.heard, hook.json, hook.statuses = [], [], []
    hook.url = await stack.enter_async_context(serving([web.post("/{path:.*}", hook)]))
    return hook
