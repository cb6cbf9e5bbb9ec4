"""Catching up in a running bot: its pace, and what a later message does to a missed one."""

import asyncio

import pytest

from storage.queries import inbox
from tests.support.fakes.slack_limits import Tiers
from tests.support.waiting import until


async def start_connected(start, **sections):
    app = await start(**sections)
    await until(lambda: app.db.read(inbox.cursor, "slack"))
    return app


async def test_mentions_in_60_threads_are_all_answered_within_the_rate_limit(start, slack, model, monkeypatch):
    monkeypatch.setattr("channels.slack.rate_limits.WINDOW_SECONDS", 2.0)
    monkeypatch.setattr(Tiers, "WINDOW_SECONDS", 1.0)
    monkeypatch.setattr("tests.support.fakes.slack_limits.CHANNEL_BURST", 100)
    monkeypatch.setattr("bot.outbound.scheduler.PLACE_SECONDS", 0)
    roots = [slack.add(f"question {number}", "UBEN", ago=86400).ts for number in range(60)]
    app = await start_connected(start)
    for root in roots:
        slack.add("<@UBOT> help", thread=root)
    await slack.courier.sockets[0].close()
    await until(lambda: len(slack.finals()) >= 60)
    await app.idle()
    assert sorted(post.thread for post in slack.posts()) == roots and not slack.limited
    assert slack.calls.count("conversations.replies") < 80
    assert all("question" in heard.said for heard in model.heard)


async def test_a_bystanders_later_message_does_not_cost_a_missed_mention_its_answer(start, slack, model, database_url):
    root, found = slack.add("a question", "UBEN").ts, asyncio.Event()
    await start_connected(start, database=database_url)
    slack.add("<@UBOT> help", thread=root)
    slack.after["users.conversations"] = lambda _: found.wait()
    await slack.courier.sockets[0].close()
    await until(lambda: "users.conversations" in slack.calls)
    await slack.say("me too", "UCY", thread=root)
    found.set()
    await until(lambda: any("Ana: help" in each for each in slack.finals(root)))


async def test_an_event_that_could_not_be_taken_is_fetched_without_a_reconnection(start, slack, monkeypatch):
    monkeypatch.setattr("channels.slack.backfill.CHECKPOINT_SECONDS", 0.2)
    await start_connected(start)
    slack.errors["users.info"] = ["internal_error"]
    message = slack.add("hello", channel="DUANA", bot_id="BAPP")
    event = slack.envelope(message.wire() | {"channel": "DUANA"})
    await slack.courier.sockets[0].send_json({"type": "events_api", "envelope_id": "1", "payload": event})
    assert await until(slack.finals) == ["You said: Ana: hello"]


@pytest.mark.parametrize("later", ["hello?", "!stop"])
async def test_a_missed_dm_is_answered_after_a_later_message_unless_that_is_a_command(start, slack, model, later):
    app, found = await start_connected(start), asyncio.Event()
    slack.add("summarise the report", channel="DUANA")
    slack.after["users.conversations"] = lambda _: found.wait()
    await slack.courier.sockets[0].close()
    await until(lambda: "users.conversations" in slack.calls)
    await slack.say(later, channel="DUANA")
    await until(slack.finals)
    found.set()
    await until(lambda: len(slack.finals()) == 2)
    await app.idle()
    if later == "!stop":
        assert "missed an earlier message" in slack.finals()[1] and not model.heard
    else:
        assert "written before" in model.heard[-1].last and slack.finals()[1].endswith("summarise the report")
