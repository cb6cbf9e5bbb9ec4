"""Each person signs in to a real MCP server as themselves, and their tokens are sealed."""

import re
import subprocess
import sys
from contextlib import suppress
from html import unescape

import aiohttp
import pytest

from tests.fakes.model import Say, Use
from tests.real.bot import LEDGER, model_config, slack_config
from tests.waiting import free_port, until


@pytest.fixture
async def office():
    port = free_port()

    async def listening():
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/"):
                return True

    with subprocess.Popen([sys.executable, LEDGER.with_name("office.py"), str(port)]) as process:
        try:
            await until(listening)
            yield {"office": {"url": f"http://127.0.0.1:{port}/mcp", "oauth": True}}
        finally:
            process.kill()


async def sign_in(link, who):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:

        async def next_after(url):
            async with browser.get(url, allow_redirects=False) as response:
                return response.headers["Location"]

        async with aiohttp.request("GET", link) as preview, browser.get(link) as page:
            assert preview.ok
            onward = unescape(re.search(r'<a href="([^"]+)"', await page.text())[1])
        callback = await next_after(f"{await next_after(onward)}&who={who}")
        async with (
            aiohttp.request("GET", callback) as stranger,
            browser.get(callback) as last,
            browser.get(link) as again,
        ):
            assert (stranger.status, last.status, again.status) == (410, 200, 410), await last.text()


async def test_each_person_signs_in_privately_and_stays_so_through_a_new_key(bot, slack, model, office):
    def script(heard):
        if heard.messages[-1]["role"] == "tool":
            return Say(heard.last)
        known = "office__whoami" in heard.tools
        return Say(Use("office__whoami", expire="expire" in heard.last) if known else Use("office__sign_in"))

    async def ask(user, text="who am I?"):
        thread = await slack.mention(text, user=user)
        await bot.settled()
        return thread

    model.script, config = script, model_config(model) | {"slack": slack_config(slack), "mcp": office}
    bot.configure(**config)
    await bot.start()
    for user, who in (("UANA", "ana"), ("UBEN", "ben")):
        thread = await ask(user)
        assert "must sign in" in slack.finals(thread)[-1]
        await sign_in(re.search(r"\((http\S+)\)", slack.dms(user)[0].text)[1], who)
        await bot.settled()
        assert slack.finals(thread)[-1] == who
    assert not any("token=" in str(each.body) for each in model.heard)
    assert not any(
        re.search(rb"(access|refresh)-[0-9a-f]{32}", each.read_bytes()) for each in bot.folder.glob("data/*.db*")
    )

    before = bot.query("SELECT sealed FROM credentials")
    for _ in range(2):
        assert "a new key" in (await bot.run("keys", "rotate")).stdout
    assert not set(before) & set(bot.query("SELECT sealed FROM credentials"))
    assert slack.finals(await ask("UANA", "expire it")) == ["ana"]

    bot.configure(**config, secret_keys=["k" * 32])
    assert (await bot.run("keys", "rotate")).returncode == 0
    (bot.folder / "data/secret.key").unlink()
    await bot.restart()
    assert [slack.finals(await ask(user)) for user in ("UANA", "UBEN")] == [["ana"], ["ben"]]
