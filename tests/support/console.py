"""The `console` fixture: a running bot with its HTTP server, and browsers that are signed in to it."""

import re
from contextlib import AsyncExitStack

import aiohttp
import pytest
import sqlalchemy as sa

from bot.app.http_server import serve_http
from tests.support.waiting import free_port


class ConsoleBrowser:
    def __init__(self, http):
        self.http = http

    async def get(self, page):
        response = await self.http.get(f"/{page}")
        return response.status, await response.text()

    async def post(self, page, **form):
        csrf = re.search(r'name="csrf" value="(\w+)"', (await self.get("account"))[1])[1]
        response = await self.http.post(f"/{page}", data={"csrf": csrf} | form)
        return response.status, await response.text()


@pytest.fixture
async def console(start, slack):
    """Starts the bot. `sign_in` gives a browser with the link that `!console` sends."""

    async def console(**sections):
        http = {"port": free_port(), "api_token": "the-operators-token"}
        app = console.app = await start(**{"http": http, "access": {"admins": ["slack:UBOSS"]}} | sections)
        console.url = (
            f"http://127.0.0.1:{await stack.enter_async_context(serve_http(app, app.runtime.config.settings.http))}"
        )
        return app

    async def browser(**headers):
        jar = aiohttp.CookieJar(unsafe=True)
        return ConsoleBrowser(
            await stack.enter_async_context(aiohttp.ClientSession(console.url, cookie_jar=jar, headers=headers))
        )

    async def sign_in(user):
        await slack.say("!console", user)
        await console.app.idle()
        signed_in = await browser()
        assert (await signed_in.get(re.search(r"login\?token=\w+", slack.whispered(user)[-1])[0]))[0] == 200
        return signed_in

    console.browser, console.sign_in = browser, sign_in
    async with AsyncExitStack() as stack:
        yield console


async def row_ids(app, table):
    return await app.db.read(lambda conn: list(conn.scalars(sa.select(table.c.id))))
