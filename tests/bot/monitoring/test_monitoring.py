"""Metrics, readiness, traces and warnings to the operators."""

import asyncio
import sys
import time

import pytest
import sqlalchemy as sa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from agent.dispatch.telemetry import CallSettled, WarningRaised
from bot.app.application import run_app
from bot.config.base import StartError
from storage.engine.database import StorageError
from storage.queries import backups, warnings
from tests.support import monitoring
from tests.support.fakes.model import KEY, Say, Use
from tests.support.monitoring import ADMIN, TOKEN
from tests.support.real.bot import model_config
from tests.support.waiting import until

client, hook, stack = monitoring.client, monitoring.hook, monitoring.stack


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr("bot.monitoring.watchdog.POLL_SECONDS", 0.05)
    monkeypatch.setattr("bot.monitoring.warning_forwarder.RETRY_PAUSES", (0.01, 0.01))


async def scrape(http):
    families = text_string_to_metric_families(await (await http.get("/metrics", headers=TOKEN)).text())
    samples = [each for family in families for each in family.samples]
    assert all(each.name.startswith("threadhand_") for each in samples)
    return lambda name, **labels: sum(
        each.value for each in samples if each.name == f"threadhand_{name}" and labels.items() <= each.labels.items()
    )


async def warn(app, subject="test", text="It broke."):
    await app.db.write(app.runtime.core.admin_notifier.warn, subject, text, time.time())


async def stored_warnings(app):
    return {each.subject: each for each in await app.db.read(warnings.latest, 10)}


async def test_metrics_follow_a_turn_through_its_prompt(start, client, slack, model, database_url):
    config = model_config(model)
    config["upstreams"]["main"]["models"] = {"scripted": {"prices": {"input": 1, "output": 10}}}
    app = await start(**config, rules=[{"action": "ask"}], database=database_url)
    http = await client(app)
    model.answers(Say(Use("made_up"), Use("current_time"), usage=(100, 40, 5)), Say("Noon.", usage=(200, 0, 7)))
    await slack.mention("time?")
    await app.idle()
    assert (await http.get("/metrics")).status == 401
    value = await scrape(http)
    assert [value("queue_depth", queue=each) for each in ("prompts", "turns", "inbox", "outbox")] == [1, 1, 0, 0]
    assert value("queue_oldest_age_seconds", queue="turns") > 0

    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    value = await scrape(http)
    assert value("llm_calls_total", upstream="main", model="scripted", purpose="turn", outcome="done") == 2
    assert [value("llm_tokens_total", type=each) for each in ("input", "cached", "output")] == [260, 40, 12]
    assert value("llm_cost_usd_total") == pytest.approx(420e-6)
    assert value("tool_calls_total", tool="current_time", outcome="done") == 1
    assert value("tool_calls_total", tool="(other)", outcome="failed") == 1 and value("tool_calls_total") == 2
    assert value("tool_call_duration_seconds_count") == value("turns_total", outcome="done") == 1
    assert value("prompts_total", event="asked") == value("prompts_total", event="approved") == 1
    assert value("delivery_lag_seconds_count", account="slack") == len(slack.posts())
    assert (value("queue_depth"), value("ready"), value("up", part="Slack")) == (0, 1, 1)


async def test_a_write_that_is_rolled_back_counts_for_nothing(start, client):
    def fail(conn):
        app.dispatcher.report(conn, WarningRaised("never"))
        raise ValueError

    app = await start()
    app.observers.insert(0, lambda fact: 1 / 0)
    with pytest.raises(ValueError):
        await app.db.write(fail)
    await app.db.write(app.dispatcher.report, CallSettled("current_time", "done"))
    value = await scrape(await client(app))
    assert (value("warnings_total"), value("tool_calls_total")) == (0, 1)


async def test_readiness_minds_the_schema_and_the_database_but_not_the_backup(start, client, database_url, monkeypatch):
    async def look():
        response = await http.get("/readyz", headers=TOKEN)
        return response.status, await response.json()

    async def down(*_):
        raise StorageError("it is down")

    app = await start(backup={"max_age": "1d"}, database=database_url)
    http = await client(app)
    await until(lambda: app.runtime.health.ready)
    status, body = await look()
    assert (status, body["details"]["backup"], body["details"]["migrations"]) == (200, "none has been made", "ok")
    await app.db.write(backups.record_backup, time.time() - 3 * 86400)
    status, body = await look()
    assert status == 200 and "3 days old" in body["details"]["backup"] and body["backup_age_seconds"] >= 3 * 86400
    assert await (await http.get("/readyz")).json() == {"status": "ok"}

    await app.db.write(lambda conn: conn.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    status, body = await look()
    assert status == 503 and "the schema is 9999" in body["details"]["migrations"]
    monkeypatch.setattr(app.db, "read", down)
    status, body = await look()
    assert (status, body["details"]["database"]) == (503, "it is down")
    value = await scrape(http)
    assert (value("up", part="database"), value("up", part="Slack"), value("ready")) == (0, 1, 0)


async def test_a_turn_that_waited_is_one_trace_with_no_text(start, slack, model, hook, monkeypatch):
    def spans():
        requests = [ExportTraceServiceRequest.FromString(body) for *_, body in hook.heard]
        found = [s for r in requests for each in r.resource_spans for scope in each.scope_spans for s in scope.spans]
        return found if any(each.name.startswith("invoke_agent") for each in found) else None

    def about(span):
        return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}

    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    app = await start(traces={"endpoint": hook.url, "headers": {"x-key": "collector"}}, rules=[{"action": "ask"}])
    model.answers(Say(Use("current_time", timezone="Pelican/Bay"), usage=(100, 40, 5)), Say("Pelican again."))
    await slack.mention("Pelican?")
    await slack.click(await until(slack.prompt), "Approve")
    first, tool, _, turn = (found := await until(spans))[:4]
    await app.idle()

    names = ["chat scripted", "execute_tool current_time", "chat scripted", "invoke_agent default"]
    assert [each.name for each in found[:4]] == names and len({each.trace_id for each in found}) == 1
    assert first.parent_span_id == tool.parent_span_id == turn.span_id and not turn.parent_span_id
    assert turn.start_time_unix_nano <= first.start_time_unix_nano < tool.end_time_unix_nano <= turn.end_time_unix_nano
    assert [about(first)[f"gen_ai.usage.{key}_tokens"] for key in ("input", "output")] == [100, 5]
    assert about(tool)["error.type"] == "failed" and about(turn)["gen_ai.operation.name"] == "invoke_agent"
    assert all(path == "/v1/traces" and headers["x-key"] == "collector" for path, headers, _ in hook.heard)
    assert not any(b"Pelican" in body or b"UANA" in body for *_, body in hook.heard)


async def test_traces_without_their_extra_name_it(configured, hook, monkeypatch):
    monkeypatch.delitem(sys.modules, "bot.monitoring.traces", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    with pytest.raises(ExceptionGroup) as raised:
        async with run_app(configured(traces={"endpoint": hook.url}), {}):
            pass
    assert raised.group_contains(StartError, match=r"pip install '\.\[otel\]'")


async def test_a_warning_goes_each_way_once_and_without_secrets(start, slack, hook, database_url):
    destinations = {"place": "slack:C1", "webhook_url": hook.url}
    app = await start(access=ADMIN, warnings=destinations, database=database_url)
    hook.statuses = [503]
    await asyncio.gather(*(warn(app, text=f"A\\_b <!channel> has {KEY}.") for _ in range(3)))
    await until(lambda: len(hook.json) == 2 and len(slack.finals()) == 2)
    await warn(app, "other")
    await until(lambda: len(hook.json) == 3 and len(slack.finals()) == 4)
    assert sorted(post.channel for post in slack.posts()) == ["C1", "C1", "DUBOSS", "DUBOSS"]
    assert [each["subject"] for each in hook.json] == ["test", "test", "other"]
    assert hook.json[1]["message"] == "A_b <!channel> has [secret]." and "<!" not in hook.json[1]["text"]
    assert not any(KEY in text or "<!channel>" in text for text in slack.finals())
    assert [(each.subject, each.count) for each in (await stored_warnings(app)).values()] == [("other", 1), ("test", 3)]

    await app.db.write(app.runtime.core.admin_notifier.warn, "test", "Again.", time.time() + 901)
    await until(lambda: slack.finals().count("⚠️ Again. That makes 4 times.") == 2)


async def test_warnings_about_the_ways_for_warnings_come_to_an_end(start, slack, hook):
    destinations = {"place": "slack:C1", "webhook_url": hook.url, "quiet_for": 0.000001}
    app = await start(access=ADMIN, warnings=destinations)
    slack.errors["chat.postMessage"], hook.statuses = ["is_archived"] * 100, [404] * 100

    async def counts():
        await app.idle()
        return {subject: each.count for subject, each in (await stored_warnings(app)).items()}

    async def settled():
        return await counts() == {"test": 1, "warnings.place": 1, "warnings.webhook_url": 2}

    await warn(app)
    await until(settled)
    await app.idle()
    # The place once, and a DM for each of the four.
    assert slack.calls.count("chat.postMessage") == 5 and len(hook.json) == 2 and await settled()


@pytest.mark.parametrize("way", ["place", "webhook_url"])
async def test_the_admins_hear_of_a_way_that_leads_nowhere(start, slack, hook, way):
    hook.statuses = [500] * 3
    app = await start(access=ADMIN, warnings={way: "slack:#gone" if way == "place" else hook.url, "dm_admins": False})
    await warn(app)
    [told] = await until(lambda: slack.dms("UBOSS"))
    assert ("slack:#gone" if way == "place" else "HTTP 500") in told.text


async def test_lasting_faults_are_told_once_and_shown_to_admins_alone(start, configured, slack):
    sections = {"access": ADMIN, "backup": {"max_age": "1d"}, "warnings": {"down_for": 0.05, "quiet_for": 0.001}}
    sections["mcp"] = {"gone": {"command": "no-such-program"}}
    app = await start(**sections)

    async def both_are_stored():
        return {"MCP gone", "backup"} <= (await stored_warnings(app)).keys()

    await until(both_are_stored)
    await until(lambda: len(slack.dms("UBOSS")) >= 2)
    await app.idle()  # Or a warning's DM could use up the error below.
    await app.reload(configured(**sections))
    slack.errors["chat.postMessage"] = ["is_archived"]
    thread = await slack.mention("!help")
    await app.idle()
    for user in ("UANA", "UBOSS"):
        await slack.mention("!status", user=user, thread=thread)
    await app.idle()
    found = await stored_warnings(app)
    assert [found[subject].count for subject in ("MCP gone", "backup", "post C1")] == [1, 1, 1]
    [shown] = slack.whispered("UBOSS")
    assert "Backup needs attention: none has been made" in shown and "I gave up on a post to C1" in shown
    assert not slack.whispered("UANA") and not any("needs attention" in text for text in slack.finals(thread))
