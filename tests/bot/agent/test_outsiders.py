"""Internal sources ask first in a place that outsiders can read."""

import asyncio
import sys

import pytest
from structlog.testing import capture_logs

from channels.base import RateLimited
from channels.slack.history_reader import SlackHistoryReader
from tests.support.fakes.model import Say, Use
from tests.support.real.programs import ROOT
from tests.support.waiting import until

LEDGER = ROOT / "tests/support/real/mcp_ledger_server.py"
SEARCH = Use("search_docs", question="holiday", keywords="holiday")


@pytest.fixture
def sources(project, tmp_path):
    (docs := tmp_path / "docs").mkdir()
    (docs / "leave.md").write_text("# Holiday\n\nEveryone has 30 days of holiday.")
    (project / "a.txt").write_text("The plan")
    return {
        "data_dir": tmp_path / "data",
        "knowledge": {"docs": {"path": docs}},
        "projects": {"site": {"path": project}},
        "places": {"*": {"project": "site"}},
    }


@pytest.mark.parametrize("outsider", ["another organisation", "a guest", "unknown"])
async def test_every_internal_source_asks_first(start, slack, model, use, sources, tmp_path, outsider, monkeypatch):
    (tmp_path / "data").mkdir()
    ledger = {"command": sys.executable, "args": [str(LEDGER), str(tmp_path / "ledger")]}
    app = await start(**sources, mcp={"ledger": ledger})
    calls = (Use("ledger__pid"), Use("read_file", path="a.txt"), Use("python", code="1", files=["a.txt"]), SEARCH)
    for call in calls:
        assert await use(app, call, channel="COPS"), call.tool
    match outsider:
        case "another organisation":
            slack.connected.add("C1")
        case "a guest":
            slack.members["C1"].append("UGUEST")
        case "unknown":
            monkeypatch.setattr("bot.runtime.places.read_checker.FAILING_SECONDS", 0)
            slack.errors["conversations.info"] = ["internal_error"] * 20
    for call in calls:
        assert await use(app, call) is None, call.tool
        assert ("could not find out" if outsider == "unknown" else "People from outside") in slack.prompt(
            use.thread
        ).text
    await slack.click(slack.prompt(use.thread), "Approve")
    await app.idle()
    assert "30 days" in model.heard[-1].last
    assert len(await use(app, Use("current_time"), Use("python", code="print(1)"))) == 2
    assert await use(app, SEARCH, channel="DUANA")


async def test_a_source_that_the_operator_opened_to_that_very_place_does_not_ask(start, slack, use, sources, tmp_path):
    (tmp_path / "data").mkdir()
    slack.connected |= {"C1", "COPS"}
    sources["knowledge"]["docs"]["places"] = ["slack:#general", "slack:*"]
    rules = [{"tools": ["list_files"], "places": ["slack:COPS"], "action": "allow"}, {"action": "allow"}]
    sources["places"] = {"slack:C1": {"project": "site"}} | sources["places"]
    app = await start(**sources, rules=rules)
    assert len(await use(app, SEARCH, Use("read_file", path="a.txt"))) == 2
    assert await use(app, Use("list_files"), channel="COPS")
    for call in (SEARCH, Use("read_file", path="a.txt")):
        assert await use(app, call, channel="COPS") is None


async def test_a_guest_whom_the_operator_has_let_in_is_no_outsider(start, slack, use, sources, tmp_path):
    (tmp_path / "data").mkdir()
    slack.members["C1"].append("UGUEST")
    assert await use(await start(**sources, access={"users": ["slack:*", "slack:UGUEST"]}), SEARCH)


async def test_a_burst_past_slacks_rate_limit_raises_no_prompt(start, slack, model, bot, monkeypatch):
    monkeypatch.setattr("bot.runtime.places.read_checker.REFRESHES_PER_MINUTE", 2)
    model.script = lambda heard: Say("Done.") if heard.results else Say(Use("ledger__append", entry=heard.last))
    app = await start(mcp=bot.ledger, rules=[{"action": "allow"}])
    limited = [RateLimited(1)] * 2  # The first look-up is for the place's topic.
    place_info = SlackHistoryReader.place_info

    async def counted(self, place):
        looked_up.append(place)
        if limited:
            raise limited.pop()
        return await place_info(self, place)

    looked_up = []
    monkeypatch.setattr(SlackHistoryReader, "place_info", counted)
    for number in range(4):
        await slack.mention(str(number))
        await app.idle()
    assert len(bot.entries) == 4 and not slack.prompt() and len(looked_up) == 4


async def test_an_outage_of_the_platform_delays_a_call_and_raises_no_prompt(start, slack, model, bot, monkeypatch):
    monkeypatch.setattr("bot.runtime.places.read_checker.FIRST_ANSWER_SECONDS", 0.5)
    monkeypatch.setattr("channels.slack.health.OUTAGE_SECONDS", 0)
    model.answers(Say(is_down := asyncio.Event(), Use("ledger__append", entry="one")), Say("Done."))
    app = await start(mcp=bot.ledger, rules=[{"action": "allow"}])
    await slack.mention("go")
    await until(lambda: model.heard)
    slack.outage_status = 503
    await until(lambda: app.runtime.health.channels["slack"].problem)
    with capture_logs() as logs:
        is_down.set()
        await until(lambda: sum(each["event"] == "can't find out who reads a place" for each in logs) > 1)
    slack.outage_status = None
    await app.idle()
    assert (bot.entries, slack.prompt(), slack.finals()) == (["one"], None, ["Done."])
