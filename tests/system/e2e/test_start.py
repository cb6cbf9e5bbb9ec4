"""Starting the command: with no config, with a wrong one, and with everything around it down."""

import re
import socket
import subprocess
import sys

import aiohttp
import pytest

from tests.support.fakes.model import KEY, Say, Use
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import LEDGER, model_config, slack_config
from tests.support.waiting import free_port, until

pytestmark = [pytest.mark.cold, pytest.mark.unmigrated]


async def test_with_no_config_slack_and_the_model_come_from_the_environment(bot, slack, model):
    bot.env |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY, "THREADHAND_MODEL": "scripted"}
    tokens = f"SLACK_BOT_TOKEN={slack.bot_token}\nSLACK_APP_TOKEN={slack.app_token}\n"
    (bot.folder / ".env").write_text(f"{tokens}SLACK_API_URL={slack.url}/api/\n")
    await bot.start()
    await slack.mention("hello")
    assert await until(slack.finals) == ["You said: Ana: hello"]
    assert "Slack lets in the workspace's full members" in bot.log


async def test_the_openai_sdk_and_bolt_are_loaded_only_when_they_are_configured(bot, slack, model):
    def loaded():
        return set(re.findall(r"\| +(openai|slack_bolt)$", bot.log, re.MULTILINE))

    bot.env["PYTHONPROFILEIMPORTTIME"] = "1"
    await bot.start()
    await bot.end()
    assert loaded() == set()
    bot.configure(**model_config(model), slack=slack_config(slack))
    assert not re.search(r"\| +openai$", (await bot.run("usage")).stderr, re.MULTILINE)
    await bot.start()
    await until(lambda: loaded() == {"openai", "slack_bolt"})


async def test_a_wrong_config_names_the_key_and_the_mend(bot):
    bot.configure(slack={"bot_token": "xoxb-1", "app_tokn": "xapp-1"})
    result = await bot.run("serve")
    assert (result.returncode, result.stderr) == (
        2,
        "threadhand.toml: slack.app_tokn: unknown key; did you mean app_token?\n",
    )


async def test_a_taken_port_and_a_dead_database_are_explained(bot):
    with socket.create_server(("127.0.0.1", bot.port)):
        taken = await bot.run("serve")
    bot.configure(database=f"postgresql://hand:hunter2-secret@127.0.0.1:{free_port()}/hand")
    dead = await bot.run("serve")

    assert (taken.returncode, dead.returncode) == (2, 2)
    assert f"http.port: can't listen on 127.0.0.1:{bot.port}" in taken.stderr
    assert "the database can't be opened" in dead.stderr and "hunter2" not in dead.stderr
    assert "Traceback" not in taken.stderr + dead.stderr


async def test_a_second_server_is_refused_but_chat_works_beside_the_first(bot, model):
    bot.configure(**model_config(model))
    await bot.start()
    second, chat = await bot.run("serve"), await bot.run("chat", stdin="hello\n")
    assert second.returncode == 2 and "another `threadhand serve`" in second.stderr
    assert chat.returncode == 0 and chat.stdout.endswith(": hello\n[scripted]\n\n")
    assert len(model.heard) == 1


async def test_chat_ends_quietly_when_its_reader_has_left(bot):
    bot.spawn("chat", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    bot.process.stdout.close()
    with bot.process.stdin as keyboard:
        keyboard.write(b"!help\n")
    await until(lambda: bot.process.poll() is not None)
    assert (bot.process.returncode, bot.log) == (0, "")


async def test_it_starts_with_everything_down_and_connects_when_slack_is_back(bot):
    slack, slack_port, nowhere = FakeSlack(), free_port(), f"http://127.0.0.1:{free_port()}"
    slack.url = f"http://127.0.0.1:{slack_port}"
    bot.configure(
        http={"port": bot.port, "api_token": "operator-token"},
        upstreams={"main": {"base_url": nowhere}},
        agents={"default": {"model": "main/any"}},
        mcp={"gone": {"command": "no-such-program"}, "far": {"url": nowhere}},
        slack=slack_config(slack),
        matrix={"homeserver": nowhere, "user_id": "@hand:localhost", "password": "a-password"},
    )
    await bot.start(ready=False)
    await until(lambda: all(f"{part} is not connected" in bot.log for part in ("Slack", "Matrix", "an MCP server")))
    async with aiohttp.ClientSession(bot.url) as http:
        assert (await http.get("/healthz")).status == 200
        assert await (await http.get("/readyz")).json() == {"status": "not ready"}
        ready = await http.get("/readyz", headers={"Authorization": "Bearer operator-token"})
        assert ready.status == 503
        assert (await ready.json())["details"]["MCP gone"] == "the command 'no-such-program' was not found"

    async with slack.running(slack_port):
        await until(lambda: slack.courier.sockets)
        await slack.mention("hello")
        [answer] = await until(slack.finals)
    assert answer.startswith("⏳ The model's server is not answering. I am waiting")
    assert "can't be reached" in bot.log and "Matrix lets in nobody" in bot.log


async def test_a_refused_key_is_in_no_message_and_no_log(bot, slack, model):
    config = model_config(model)
    config["upstreams"]["main"]["api_key"] = "sk-wrong-and-secret"
    bot.configure(**config, slack=slack_config(slack))
    await bot.start()
    await slack.mention("hello")
    [answer] = await until(slack.finals)
    assert "HTTP 401" in answer and "API key" in answer
    assert "wrong-and-secret" not in answer + bot.log


async def test_what_an_mcp_server_prints_is_logged_without_its_secrets(bot):
    leak = "import os, sys; sys.exit('bad key ' + os.environ['KEY'])"
    bot.configure(mcp={"leaky": {"command": sys.executable, "args": ["-c", leak], "env": {"KEY": "mcp-secret"}}})
    await bot.start(ready=False)
    await until(lambda: "bad key [secret]" in bot.log)
    assert "mcp-secret" not in bot.log


async def test_an_mcp_server_over_http_is_used_once_it_is_up(bot, slack, model):
    model.answers(Say(Use("ledger__append", entry="by HTTP")), Say("Done."))
    port = free_port()
    mcp = {"ledger": {"url": f"http://127.0.0.1:{port}/mcp"}}
    bot.configure(**model_config(model), slack=slack_config(slack), mcp=mcp)
    await bot.start(ready=False)
    with subprocess.Popen([sys.executable, LEDGER, bot.folder / "ledger.txt", str(port)]) as server:
        try:
            await until(bot.is_ready)
            await slack.mention("write it down")
            await slack.click(await until(slack.prompt), "Approve")
            await until(lambda: "Done." in slack.finals())
        finally:
            server.kill()
    assert bot.entries == ["by HTTP"]


async def test_the_command_runs_on_postgresql(bot, slack, model, new_postgres_database):
    bot.configure(**model_config(model), slack=slack_config(slack), database=new_postgres_database())
    await bot.start()
    thread = await slack.mention("one")
    await until(slack.finals)
    await bot.restart()
    await slack.say("two", thread=thread)
    await until(lambda: len(slack.finals()) == 2)
    assert model.heard[-1].said == "Ana: one\nAna: two"
    assert not (bot.folder / "data/threadhand.db").exists()


async def test_links_in_chat_have_the_port_of_the_command_line(bot, slack, model):
    bot.configure(**model_config(model), slack=slack_config(slack))
    bot.spawn("serve", "--port", str(port := free_port()))
    await until(lambda: slack.courier.sockets)
    await slack.say("!console", channel="DUANA")
    assert f":{port}/login" in (await until(slack.finals))[0]
