"""Each person signs in to a real MCP server as themselves, and their tokens are sealed."""

import re
import shutil
import subprocess
import sys
from contextlib import suppress
from html import unescape

import aiohttp
import pytest

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import LEDGER, model_config, slack_config
from tests.support.waiting import free_port, until


@pytest.fixture
async def office():
    port = free_port()

    async def listening():
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/"):
                return True

    with subprocess.Popen([sys.executable, LEDGER.with_name("mcp_office_server.py"), str(port)]) as process:
        try:
            await until(listening)
            yield {"office": {"url": f"http://127.0.0.1:{port}/mcp", "oauth": True}}
        finally:
            process.kill()


async def sign_in(link, who):
    """Goes through the pages in one browser, and returns the code that the last page shows."""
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
            browser.get(callback) as reloaded,
            browser.get(callback.partition("?")[0]) as guessed,
        ):
            assert (stranger.status, last.status, again.status, guessed.status) == (410, 200, 410, 410)
            assert await reloaded.text() == await last.text()
            return re.search(r"<code>(.+)</code>", await last.text())[1]


def script(heard):
    if heard.messages[-1]["role"] == "tool":
        return Say(heard.last)
    if "office__whoami" not in heard.tools:
        return Say(Use("office__sign_in"))
    return Say(Use("office__debug") if "debug" in heard.last else Use("office__whoami", expire="expire" in heard.last))


@pytest.fixture
def config(bot, slack, model, office):
    model.script, config = script, model_config(model) | {"slack": slack_config(slack), "mcp": office}
    bot.configure(**config)
    return config


@pytest.fixture
def ask(bot, slack):
    async def ask(user, text="who am I?"):
        thread = await slack.mention(text, user=user)
        await bot.settled()
        return thread

    return ask


@pytest.fixture
def send(bot, slack):
    """Sends a DM, and returns what the bot answers to that person alone."""

    async def send(user, text):
        before = len(slack.dms(user)), len(slack.whispered(user))
        await slack.say(text, user, channel=f"D{user}")
        await bot.settled()
        return " ".join([*(each.text for each in slack.dms(user)[before[0] :]), *slack.whispered(user)[before[1] :]])

    return send


def latest_link(slack, user):
    return re.findall(r"\((http\S+)\)", " ".join(each.text for each in slack.dms(user)))[-1]


async def test_a_forwarded_link_ties_nothing_until_the_invited_person_sends_the_code(
    bot, slack, model, config, ask, send
):
    await bot.start()
    await ask("UANA")
    code = await sign_in(latest_link(slack, "UANA"), "ben")
    assert "No sign-in of yours" in await send("UBEN", code)
    for user in ("UBEN", "UANA"):
        assert "must sign in" in slack.finals(await ask(user))[-1]
    assert not bot.query("SELECT 1 FROM credentials WHERE name LIKE '%/tokens/%' OR name LIKE 'tools/%'")

    for left in (4, 3, 2, 1):
        assert f"Tries left: {left}." in await send("UANA", "SIGNIN-1-1")
    assert "it was the last try" in await send("UANA", "SIGNIN-1-1")
    assert "No sign-in of yours" in await send("UANA", code)
    assert not any("SIGNIN" in str(each.body) for each in model.heard)


async def test_a_code_outlives_a_restart_and_works_once_within_a_sentence(bot, slack, model, config, ask, send):
    await bot.start()
    thread = await ask("UANA")
    link = latest_link(slack, "UANA")
    code = await sign_in(link, "ana")
    await bot.restart()
    assert "You are signed in to office." in await send("UANA", f"here it is: `{code.lower()}`, thanks")
    assert slack.finals(thread)[-1] == "ana"
    assert "No sign-in of yours" in await send("UANA", code)
    assert not any("signin-" in str(each.body).lower() for each in model.heard)
    assert link.partition("token=")[2] not in str(bot.query("SELECT * FROM posts"))

    assert slack.finals(await ask("UANA", "debug it")) == ["Rejected the token [secret]."]


async def test_an_expired_code_ties_nothing(bot, slack, config, ask, send):
    await bot.start()
    await ask("UANA")
    code = await sign_in(latest_link(slack, "UANA"), "ana")
    bot.query("UPDATE credentials SET expires_at = expires_at - 601")
    assert "It may have expired" in await send("UANA", code)


async def test_a_restore_without_the_key_says_that_people_sign_in_again(bot, slack, config, ask, send):
    await bot.start()
    await ask("UANA")
    await send("UANA", await sign_in(latest_link(slack, "UANA"), "ana"))
    assert "keep a copy of" in (await bot.run("backup", "backup.zip")).stdout
    await bot.end()
    shutil.rmtree(bot.folder / "data")
    assert "People's sign-ins to MCP servers: 1." in (await bot.run("restore", "backup.zip")).stdout
    await bot.start()
    thread = await ask("UANA")
    await send("UANA", await sign_in(latest_link(slack, "UANA"), "ana"))
    assert slack.finals(thread)[-1] == "ana"


async def test_each_person_signs_in_privately_and_stays_so_through_a_new_key(bot, slack, model, config, ask, send):
    await bot.start()
    for user, who in (("UANA", "ana"), ("UBEN", "ben")):
        thread = await ask(user)
        assert "must sign in" in slack.finals(thread)[-1]
        await send(user, await sign_in(latest_link(slack, user), who))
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


async def test_what_a_persons_own_account_gave_is_not_in_anothers_request(bot, slack, model, config, ask, send):
    await bot.start()
    await ask("UANA")
    await send("UANA", await sign_in(latest_link(slack, "UANA"), "ana-at-the-office"))
    model.script = lambda heard: Say(Use("office__whoami") if "who am I" in heard.last else "You are signed in.")
    thread = await slack.mention("who am I?")
    await bot.settled()
    assert "ana-at-the-office" in model.heard[-1].last
    await slack.mention("what did it say?", user="UBEN", thread=thread)
    await bot.settled()
    assert "Ben: what did it say?" in model.heard[-1].said and "ana-at-the-office" not in str(model.heard[-1].raw)
