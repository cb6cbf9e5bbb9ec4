"""After downtime, each DM and each mention gets one answer, wherever it was written."""

import time
from collections import Counter

import pytest

from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

DAY = 86400


@pytest.fixture
async def stopped(bot, slack, model):
    """A bot that has been connected once, and is now down."""
    bot.configure(**model_config(model), slack=slack_config(slack))
    await bot.start()
    await until(lambda: bot.query("SELECT 1 FROM cursors"))
    await bot.end()
    return bot


async def catch_up(bot):
    began = time.time()
    bot.query("UPDATE cursors SET position = min(CAST(position AS REAL), strftime('%s') - 1)")
    await bot.start()
    await until(lambda: bot.query(f"SELECT 1 FROM cursors WHERE CAST(position AS REAL) > {began}"))
    await bot.settled()


async def test_dms_quiet_channels_and_threads_that_the_bot_never_joined_are_answered_once(stopped, slack, model):
    slack.titles["CHR"] = "hr"
    slack.closed.add("CHR")
    old = slack.add("An old question", "UBEN", ago=300 * DAY).ts
    for number in range(20):
        slack.add(f"chatter {number}", "UBEN", ago=200 * DAY)
    slack.add("<@UBOT> from before the install", channel="COPS", ago=DAY // 2)
    edited = slack.add("a typo", channel="COPS", ago=DAY // 2).ts
    await slack.edit(edited, "<@UBOT> edited", tell=False)
    slack.add("a DM", channel="DUANA")
    asked = [slack.add(f"<@UBOT> in {each}", channel=each).ts for each in ("COPS", "CHR", "GMPIM1")]
    slack.add("<@UBOT> in an old thread", thread=old)
    slack.add("not for the bot", channel="COPS")
    slack.errors["conversations.history"] = ["internal_error"]

    for _ in range(2):
        await catch_up(stopped)
        assert Counter(post.thread for post in slack.posts()) == Counter([None, old, edited, *asked])
        await stopped.end()
    [in_thread] = [heard.said for heard in model.heard if "old thread" in heard.said]
    assert not slack.limited
    assert "An old question" in in_thread and len(model.heard) == 6


async def test_a_request_that_is_too_old_gets_one_notice_and_no_turn(stopped, slack, model):
    stopped.query(f"UPDATE cursors SET position = {time.time() - 9 * DAY}")
    old = slack.add("<@UBOT> restart production", ago=8 * DAY, edited={"ts": f"{time.time() - 7 * DAY:.6f}"}).ts
    slack.add("chatter", ago=8 * DAY)
    slack.add("an old DM", channel="DUANA", ago=2 * DAY)
    recent = slack.add("<@UBOT> recent", ago=DAY // 2).ts
    await catch_up(stopped)
    assert [heard.last for heard in model.heard] == ["Ana: recent"] and len(slack.finals(recent)) == 1
    assert ["too old" in each for each in (*slack.finals(old), *slack.finals(None))] == [True, True]


async def test_a_scope_that_is_missing_costs_only_its_own_kind_of_conversation(stopped, slack):
    slack.scopes -= {"mpim:read", "groups:history"}
    slack.closed.add("COPS")
    slack.add("<@UBOT> hidden", channel="COPS")
    slack.add("a DM", channel="DUANA")
    await catch_up(stopped)
    assert slack.finals() == ["You said: Ana: a DM"]
