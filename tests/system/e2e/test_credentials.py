"""No credential reaches the log, the model, a chat, a page or a backup in usable form."""

import asyncio
import os
import pty
import re
import shlex
import shutil
import sys
from zipfile import ZipFile

import aiohttp
import pytest
from aiohttp import web

from tests.support.fakes.model import Say, Use
from tests.support.fakes.serving import serving
from tests.support.real.bot import LEDGER, model_config, slack_config
from tests.support.waiting import until

TOKEN, KEY = "tok-4f9a1c77e2", "q7Zk29xLm4Tt81Vb"
ECHOING = str(LEDGER.with_name("mcp_echo_server.py"))
ADMINS = {"admins": ["slack:UBOSS"]}


@pytest.fixture
async def browser(bot):
    async with aiohttp.ClientSession(bot.url, cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        yield session


async def text_of(browser, page):
    return await (await browser.get(page)).text()


async def backup_of(bot):
    assert (await bot.run("backup", "backup.zip")).returncode == 0
    with ZipFile(bot.folder / "backup.zip") as backup:
        return b"".join(map(backup.read, backup.namelist())).decode(errors="replace")


def uses(*calls):
    return lambda heard: Say("Done.") if heard.is_task or heard.messages[-1]["role"] == "tool" else Say(*calls)


async def test_what_an_mcp_server_echoes_of_its_credentials_reaches_nobody(bot, slack, model):
    env = {"MODE": "production", "API_TOKEN": TOKEN}
    server = {"command": sys.executable, "args": [ECHOING, "--key", "${KEY}"], "env": env}
    bot.env["KEY"], model.script = KEY, uses(Use("echo__fail"), Use("echo__dump"))
    bot.configure(**model_config(model), slack=slack_config(slack), mcp={"echo": server})
    await bot.start()
    thread = await slack.mention("go")
    await bot.settled()
    await slack.say("!trace", thread=thread)
    await bot.settled()

    assert model.heard[-1].results == [
        "Error: 401 in mode production, token [secret], arguments --key [secret]",
        "[A file of the type text/plain is left out, because it holds a secret.]",
    ]
    assert "starting in mode production, token [secret]" in bot.log
    everything = f"{[each.body for each in model.heard]} {slack.whispered('UANA')} {bot.log} {await backup_of(bot)}"
    assert TOKEN not in everything and KEY not in everything


async def test_a_servers_form_that_asks_for_a_password_is_declined(bot, slack, model):
    server = {"command": sys.executable, "args": [ECHOING], "env": {"MODE": "test", "API_TOKEN": TOKEN}}
    model.script = uses(Use("echo__log_in"))
    bot.configure(**model_config(model), slack=slack_config(slack), mcp={"echo": server})
    await bot.start()
    thread = await slack.mention("go")
    await bot.settled()
    assert "asked for password in a form. I declined" in slack.dms("UANA")[0].text
    assert slack.finals(thread) == ["Done."]


async def test_a_key_in_the_url_of_a_failing_mcp_server_is_shown_nowhere(bot, slack, model, browser):
    async def refuse(_):
        return web.Response(status=500)

    async with serving([web.route("*", "/{path:.*}", refuse)]) as url:
        bot.env["ACCESS"] = KEY
        sections = {"mcp": {"wiki": {"url": url + "/${ACCESS}/sse"}}, "warnings": {"down_for": 1}, "access": ADMINS}
        bot.configure(**model_config(model), slack=slack_config(slack), **sections)
        await bot.start(ready=False)
        [warning] = await until(lambda: slack.dms("UBOSS"))
        await slack.say("!status", "UBOSS")
        await bot.settled()
        await browser.get(bot.link)
        shown = [warning.text, *slack.whispered("UBOSS"), bot.log, (await bot.run("doctor")).stdout]
        shown += [await text_of(browser, page) for page in ("/health", "/readyz")]
    assert all("secret" in each and KEY not in each for each in shown), shown


@pytest.mark.parametrize("status", [200, 400])
async def test_a_key_that_a_model_server_echoes_is_not_logged_even_in_part(bot, slack, status):
    async def complain(request):
        message = f"{'-' * (440 if status == 200 else 465)} {request.headers['Authorization']} is not welcome"
        return web.json_response({"error": {"message": message, "code": "invalid_request"}}, status=status)

    async with serving([web.route("*", "/{path:.*}", complain)]) as url:
        upstreams = {"main": {"base_url": url, "api_key": KEY * 3}}
        agents = {"default": {"model": "main/m"}}
        bot.configure(upstreams=upstreams, agents=agents, slack=slack_config(slack), log={"message_text": True})
        await bot.start()
        await slack.mention("go")
        await bot.settled()
        said = bot.log + (await bot.run("doctor")).stdout
    assert "Bearer [secret]" in said and KEY[:6] not in said


async def test_without_a_terminal_no_login_link_is_made_or_logged(bot, browser):
    await bot.start()
    assert "`threadhand login` prints a link" in bot.log and "token" not in bot.log
    assert not bot.query("SELECT 1 FROM logins")
    assert (await browser.get(bot.link)).status == 200
    assert ":9999/login" in (await bot.run("login", "--port", "9999")).stdout


async def test_in_a_terminal_the_start_prints_a_login_link(bot, browser):
    screen, terminal = pty.openpty()
    bot.spawn("serve", stdout=terminal)
    os.close(terminal)
    with os.fdopen(screen) as printed:
        link = await asyncio.to_thread(lambda: next(line for line in printed if "/login" in line).strip())
        assert (await browser.get(link)).status == 200


async def test_stale_links_from_the_same_address_do_not_lock_out_a_good_link(bot, browser):
    await bot.start()
    assert {(await browser.get(f"/login?token={number}")).status for number in range(30)} == {401}
    assert (await browser.get(bot.link)).status == 200


async def test_a_console_link_is_stored_nowhere_and_is_not_read_back_to_the_model(bot, slack, model, browser):
    model.script = uses(Use("read_channel"))
    bot.configure(**model_config(model), slack=slack_config(slack))
    await bot.start()
    for text in ("!console", "what was said here?"):
        await slack.say(text, channel="DUANA")
        await bot.settled()
    token = re.search(r"token=(\w+)", slack.dms("UANA")[0].text)[1]
    assert "Open the console" in model.heard[-1].results[0] and token not in model.heard[-1].results[0]
    stored = b"".join(each.read_bytes() for each in bot.folder.glob("data/threadhand.db*")).decode(errors="replace")
    backup = await backup_of(bot)
    assert token not in stored + backup

    stand_in = re.search(r"token=(sealed\w+)", backup)[1]
    await slack.say(f"!{stand_in}", "UBEN", channel="DUBEN")
    await bot.settled()
    assert slack.dms("UBEN")[0].text.startswith("`!expired` is not a command")
    assert [(await browser.get(f"/login?token={each}")).status for each in (stand_in, token)] == [401, 200]


async def test_the_web_chat_shows_its_owner_a_console_link_that_works(bot, browser):
    await bot.start()
    await browser.get(bot.link)
    await browser.post("/chat/messages", json={"id": "1", "text": "!console"})
    async with browser.get("/chat/events") as events:
        async for line in events.content:
            if link := re.search(r"/login\?token=\w+", line.decode()):
                break
    browser.cookie_jar.clear()
    assert link[0].partition("=")[2] not in str(bot.query("SELECT * FROM posts"))
    assert (await browser.get(link[0])).status == 200


async def add_server(browser, **form):
    csrf = re.search(r'name="csrf" value="(\w+)"', await text_of(browser, "/health"))[1]
    return (await browser.post("/health", data={"csrf": csrf} | form)).status


async def test_credentials_from_the_console_are_sealed_and_can_be_entered_again_after_the_key_is_lost(bot, browser):
    async def becomes(state):
        async def shown():
            return state in await text_of(browser, "/health")

        await until(shown)

    command = shlex.join(["env", "MODE=production", f"API_TOKEN={TOKEN}", sys.executable, ECHOING, "--key", KEY])
    bot.configure()
    await bot.start()
    await browser.get(bot.link)
    assert await add_server(browser, name="echo", command=command) == 200
    await becomes("3 tools")
    assert "starting in mode production, token [secret], arguments --key [secret]" in bot.log
    backup = await backup_of(bot)
    files = b"".join(each.read_bytes() for each in bot.folder.rglob("*") if each.is_file()).decode(errors="replace")
    assert TOKEN not in files + backup and KEY not in files + backup and not (bot.folder / ".env").exists()

    assert "Sealed again: 2." in (await bot.run("keys", "rotate")).stdout
    await bot.end()
    shutil.rmtree(bot.folder / "data")
    restored = (await bot.run("restore", "backup.zip")).stdout
    assert "The credentials SEALED_MCP_ECHO_ARGS, SEALED_MCP_ECHO_KEY. Add their MCP servers" in restored
    assert "no key opens its sealed credentials" in (await bot.run("doctor")).stdout
    await bot.start(ready=False)
    await browser.get(bot.link)
    await becomes("no key opens its sealed credentials")
    assert await add_server(browser, name="echo", url="http://127.0.0.1:9/mcp", token="other") == 400
    assert await add_server(browser, name="echo", command=command) == 200
    await becomes("3 tools")


async def test_a_token_and_a_key_in_an_address_from_the_console_are_sealed_and_sent(bot, browser):
    heard = []

    async def listen(request):
        heard.append((request.path_qs, request.headers["Authorization"]))
        return web.Response(status=500)

    async with serving([web.route("*", "/{path:.*}", listen)]) as url:
        await bot.start()
        await browser.get(bot.link)
        assert await add_server(browser, name="wiki", url=f"{url}/{KEY}/mcp?key=abc-123", token=TOKEN) == 200
        assert (await until(lambda: heard))[0] == (f"/{KEY}/mcp?key=abc-123", f"Bearer {TOKEN}")
        stealing = f"{url}/${{SEALED_MCP_WIKI_AUTHORIZATION}}"
        assert await add_server(browser, name="WIKI", url=stealing, token="other-token") == 400
    config = (bot.folder / "threadhand.toml").read_text()
    assert not any(each in config for each in (KEY, TOKEN, "abc-123"))


def readable_by_others(folder):
    return [str(each) for each in (folder, *folder.rglob("*")) if each.stat().st_mode & 0o077]


async def test_every_data_file_is_private_in_a_folder_that_the_operator_made(bot, slack, model):
    (data := bot.folder / "data").mkdir()
    data.chmod(0o755)
    (site := bot.folder / "site").mkdir()
    (site / "by-hand.txt").touch()
    model.script = uses(Use("write_file", path="by-tool.txt", content="text"))
    sections = {
        "projects": {"site": {"path": site}},
        "places": {"*": {"project": "site"}},
        "rules": [{"action": "allow"}],
    }
    bot.configure(**model_config(model), slack=slack_config(slack), log={"file": "data/logs/bot.log"}, **sections)
    await bot.start()
    for text in ("!console", "go"):
        await slack.mention(text)
        await bot.settled()
    await backup_of(bot)
    assert (data / "threadhand.db-wal").exists()
    assert readable_by_others(data) == []
    assert (site / "by-tool.txt").stat().st_mode == (site / "by-hand.txt").stat().st_mode


async def test_files_that_an_earlier_release_left_readable_become_private_and_the_operators_own_do_not(bot):
    await bot.start()
    await bot.end()
    data = bot.folder / "data"
    for name in ("matrix/@hand/store.db", "files/00", "backups/schema-0001.zip"):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).touch()
    (data / "notes.txt").touch()
    for each in (data, *data.rglob("*")):
        each.chmod(0o755 if each.is_dir() else 0o644)
    await bot.start()
    assert readable_by_others(data) == [str(data / "notes.txt")]
