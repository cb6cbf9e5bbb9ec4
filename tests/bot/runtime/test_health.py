"""Readiness, `!status` and the admins' warnings, with the default settings, while something is broken."""

import sys
import time

import pytest
from aiohttp import web

from bot.features.mcp.console import save_server
from bot.runtime.health import HealthChecker
from bot.web.console.pages import PageError
from storage.engine.database import StorageError
from storage.files import owner_only
from storage.queries import counters, turns
from tests.support import monitoring
from tests.support.fakes.model import Say, Use
from tests.support.mcp_servers import FAULTY_SERVER
from tests.support.monitoring import ADMIN, TOKEN
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

client, hook, stack = monitoring.client, monitoring.hook, monitoring.stack


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("bot.monitoring.watchdog.POLL_SECONDS", 0.05)
    monkeypatch.setattr("bot.monitoring.watchdog.URGENT_GRACE_SECONDS", 0.1)


def told(slack, words):
    return [each.text for each in slack.dms("UBOSS") if words in each.text]


async def status(app, slack):
    thread = await slack.mention("!status")
    await app.idle()
    return slack.finals(thread)[-1]


async def next_look(monkeypatch):
    """Returns once the watchdog has read the parts' health, from start to end."""

    async def counted(*arguments):
        looks.append(None)
        return await read(*arguments)

    looks, read = [], HealthChecker.check
    monkeypatch.setattr(HealthChecker, "check", counted)
    await until(lambda: len(looks) > 1)


async def problems(http):
    response = await http.get("/readyz", headers=TOKEN)
    found = {name: state for name, state in (await response.json())["details"].items() if state != "ok"}
    assert response.status == (503 if found else 200)
    return found


async def test_a_wedged_mcp_server_is_restarted_and_health_says_so(start, slack, model, monkeypatch):
    monkeypatch.setattr("bot.features.mcp.client.watchdog.PROBE_SECONDS", 0.1)
    monkeypatch.setattr("bot.features.mcp.client.stdio_transport.GRACE_SECONDS", 0.05)
    server = {"command": sys.executable, "args": ["-S", FAULTY_SERVER, '[{"name": "bare"}]'], "timeout": 1}
    app = await start(access=ADMIN, mcp={"checks": server})
    model.answers(Say(Use("checks__block")), Say("It timed out."))
    await slack.mention("go")
    await until(lambda: told(slack, "I restarted the MCP server checks: it stopped answering"))
    await until(lambda: app.runtime.health.ready)
    shown = await status(app, slack)
    assert "connected; restarted" in shown and "tools left out: bare (inputSchema: Field required)" in shown
    assert len(told(slack, "I left out tools of the MCP server checks: bare")) == 1


@pytest.mark.parametrize(("fault", "value"), [("outage_status", 503), ("token_error", "token_revoked")])
async def test_a_slack_that_refuses_everything_shows_at_once_and_is_told_there_afterwards(
    start, client, slack, hook, monkeypatch, fault, value
):
    for name in ("OUTAGE", "PROBE", "RETRY"):
        monkeypatch.setattr(f"channels.slack.health.{name}_SECONDS", 0.1)
    app = await start(access=ADMIN, warnings={"webhook_url": hook.url})
    http = await client(app)
    await until(lambda: app.runtime.health.ready)
    await next_look(monkeypatch)
    setattr(slack, fault, value)
    await until(lambda: hook.json)
    assert hook.json[0]["subject"] == "Slack" and list(await problems(http)) == ["Slack"]
    setattr(slack, fault, None)
    await until(lambda: told(slack, "Slack works again"))
    assert "Slack needs attention" in told(slack, "Slack")[0]
    assert not await problems(http)


async def test_a_database_that_takes_no_writes_fails_readiness_and_is_told_without_the_outbox(
    start, client, slack, hook, database_url, monkeypatch
):
    async def refuse(_):
        raise StorageError("database or disk is full")

    app = await start(access=ADMIN, warnings={"webhook_url": hook.url, "place": "slack:C1"}, database=database_url)
    http = await client(app)
    await until(lambda: app.runtime.health.ready)
    with monkeypatch.context() as patch:
        patch.setattr(app.db, "_write", refuse)
        patch.setattr(app.db, "_write_with_priority", refuse)
        with pytest.raises(StorageError):
            await app.db.write(counters.increment, "any", 0)
        assert await problems(http) == {"database": "database or disk is full"}
        await until(lambda: hook.json and len(slack.posts()) == 2)
    await until(lambda: told(slack, "Database works again"))
    assert len(told(slack, "Database needs attention")) == 1 and not await problems(http)


async def test_a_fault_that_quiet_for_holds_back_is_told_when_that_has_passed(start, slack, monkeypatch):
    app = await start(access=ADMIN, warnings={"down_for": 0.01, "quiet_for": 3600})
    await until(lambda: app.runtime.health.ready)
    await app.db.write(app.runtime.core.admin_notifier.warn, "Upstream main", "An earlier fault.", time.time() - 3599)
    monkeypatch.setattr(HealthChecker, "upstream_problems", lambda _: {"Upstream main": "it is down"})
    await until(lambda: told(slack, "Upstream main needs attention: it is down"))


async def test_a_prompt_is_withdrawn_when_the_bot_starts_without_its_tool(bot, slack, model):
    config = model_config(model) | {"slack": slack_config(slack)}
    server = {"command": sys.executable, "args": ["-S", FAULTY_SERVER], "untrusted": True}
    model.answers(Say(Use("checks__pid")), Say("It is gone."))
    bot.configure(**config, mcp={"checks": server})
    await bot.start()
    await slack.mention("go")
    await until(slack.prompt)
    await bot.settled()
    bot.configure(**config)
    await bot.restart()
    await until(lambda: "It is gone." in slack.finals())
    assert bot.query("SELECT state FROM prompts") == [("withdrawn",)]


async def test_a_server_is_not_added_while_another_replica_adds_one(configured, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bot.features.mcp.console.LOCK_SECONDS", 0)
    config, server = configured(), {"url": "http://127.0.0.1:9/mcp"}
    with owner_only.lock(tmp_path / "locks/config.lock"), pytest.raises(PageError):
        save_server(config, "wiki", server)
    assert save_server(config, "wiki", server) == "wiki"


async def test_status_says_that_a_turn_waits_for_its_model(start, slack, model):
    model.script = lambda _: web.Response(status=503)
    app = await start()
    thread = await slack.mention("hello")
    await until(lambda: app.db.read(lambda conn: any(each.outage for each in turns.all_active(conn))))
    await slack.mention("!status", thread=thread)
    await until(lambda: any("waiting for the model, which stopped answering" in each for each in slack.finals(thread)))
