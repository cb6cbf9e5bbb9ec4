"""SIGKILL at the worst moments. The person never writes again, and the bot recovers by itself."""

import asyncio
import random
import re
import signal

import aiohttp
import pytest

from tests.support.fakes.model import Say, Use
from tests.support.fakes.slack_limits import PER_MINUTE
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

ALLOW = [{"tools": ["ledger__*"], "action": "allow"}]


@pytest.fixture
def start(bot, slack, model):
    async def start(**sections):
        bot.configure(**model_config(model), slack=slack_config(slack), **sections)
        await bot.start()

    return start


async def test_just_after_the_ack(start, bot, slack, model):
    model.answers(Say(asyncio.Event()))
    await start()
    thread = await slack.mention("hello")
    await bot.end()

    model.answers(Say("Hello!"))
    await bot.start()
    await slack.redeliver(thread)
    await bot.settled()
    assert slack.finals() == ["Hello!"]


async def test_in_mid_stream(start, bot, slack, model):
    model.answers(Say("The first half", asyncio.Event()), Say("A whole new answer."))
    await start()
    await slack.mention("hello")
    [half] = await until(slack.posts)

    await bot.restart()
    await bot.settled()
    assert slack.posts() == [half]
    assert slack.finals() == ["A whole new answer."]


async def test_in_mid_tool(start, bot, slack, model):
    model.answers(Say(Use("ledger__append", entry="pay Ben", linger=60)), Say("It may have gone through."))
    await start(mcp=bot.ledger, rules=ALLOW)
    await slack.mention("pay Ben")
    await until(lambda: bot.entries)

    await bot.restart()
    await bot.settled()
    assert bot.entries == ["pay Ben"]
    assert model.heard[-1].last.startswith("Outcome unknown")
    assert sorted(text[:30] for text in slack.finals()) == [
        "It may have gone through.",
        "⚠️ `ledger__append` was cut of",
    ]


@pytest.mark.parametrize("keeps_metadata", [True, False])
async def test_as_the_final_post_lands(keeps_metadata, start, bot, slack, model):
    async def kill(_):
        del slack.after["chat.postMessage"]
        bot.process.kill()
        await asyncio.Event().wait()

    slack.keeps_metadata, slack.after["chat.postMessage"] = keeps_metadata, kill
    await start()
    await slack.mention("hello")
    await until(slack.posts)

    await bot.restart()
    await bot.settled()
    assert slack.finals() == ["You said: Ana: hello"]
    assert slack.calls.count("chat.postMessage") == len(model.heard) == 1


async def test_while_a_prompt_is_open(start, bot, slack, model):
    model.answers(Say(Use("ledger__append", entry="pay Ben")), Say("Paid."))
    await start(mcp=bot.ledger)
    await slack.mention("pay Ben")
    prompt = await until(slack.prompt)

    await bot.end()
    await bot.start(ready=False)  # The click comes before the MCP server is back.
    await until(lambda: slack.courier.sockets)
    await slack.click(prompt, "Approve")
    await bot.settled()
    assert bot.entries == ["pay Ben"]
    assert slack.finals().count(prompt.text) == 1
    assert (slack.finals()[-1], prompt.footer) == ("Paid.", "Approved by Ana.")


async def test_eight_times_at_random_during_forty_requests(start, bot, slack, model, monkeypatch):
    def script(heard):
        number = re.search(r"request (\d+)", heard.said)[1]
        if not heard.results:
            return Say(0.2, Use("ledger__append", entry=number, linger=0.2))
        return Say("Answer ", 0.3, "to ", 0.4, f"{number}.")

    model.script, chance = script, random.Random(9)
    # Each of the nine processes looks the channels up anew, which is more than Slack allows in a minute.
    monkeypatch.delitem(PER_MINUTE, "conversations.info")
    await start(mcp=bot.ledger, rules=ALLOW)
    threads = {}
    for number in range(40):
        threads[number] = await slack.mention(f"request {number}", channel=f"C{number}")
        await asyncio.sleep(chance.uniform(0, 0.4))
        if number % 5 == 4:
            await asyncio.sleep(chance.uniform(0, 0.6))
            await bot.restart()
    await bot.settled()

    for number, thread in threads.items():
        replies = [post.text for post in slack.posts(thread) if not post.text.startswith("⚠️ `ledger")]
        assert replies == [f"Answer to {number}."]
        was_cut_off = len(slack.posts(thread)) == 2
        assert bot.entries.count(str(number)) in ((0, 1) if was_cut_off else (1,))
    assert not any(post.draft for post in slack.posts())


async def test_sigterm_lets_a_short_turn_finish_and_leaves_a_long_one_to_recovery(start, bot, slack, model):
    released = asyncio.Event()
    model.script = lambda heard: Say(released if "short" in heard.last else asyncio.Event(), "Done.")
    await start()
    short, long = await slack.mention("short"), await slack.mention("long")
    await until(lambda: model.streaming == 2)

    ending = asyncio.create_task(bot.end(signal.SIGTERM))
    await until(lambda: "stopping" in bot.log)
    released.set()
    assert await ending == 0
    assert (slack.finals(short), slack.finals(long)) == (["Done."], [])

    model.answers(Say("Done at last."))
    await bot.start()
    await bot.settled()
    assert slack.finals() == ["Done.", "Done at last."]


async def deliver(bot):
    options = {"json": {"n": 1}, "headers": {"Authorization": "Bearer sesame", "Idempotency-Key": "1"}}
    async with aiohttp.request("POST", f"{bot.url}/hooks/ci", **options) as response:
        assert response.status == 202


def route(**keys):
    return {"ci": {"verify": "bearer", "secret": "sesame", "deliver_to": "slack:#ops"} | keys}


@pytest.mark.parametrize("when", ["just after the 202", "as its thread opens"])
async def test_with_a_delivery(start, bot, slack, model, when):
    slack.after["chat.postMessage"] = asyncio.Event().wait
    model.answers(Say("Looked."))
    await start(webhooks=route())
    await deliver(bot)
    await until(lambda: when == "just after the 202" or slack.posts())
    await bot.end()

    slack.after.clear()
    await bot.start()
    await deliver(bot)
    await bot.settled()
    title, answer = slack.posts()
    assert (title.thread, answer.thread, answer.text) == (None, title.ts, "Looked.")


async def test_in_a_workflows_second_step(start, bot, slack, model):
    model.answers(Say(Use("ledger__append", entry="first")), Say("Booked."), Say(asyncio.Event()), Say("Reported."))
    workflows = {"book": {"steps": ["Book it.", "Report it."]}}
    await start(mcp=bot.ledger, rules=ALLOW, workflows=workflows, webhooks=route(workflows=["book"]))
    await deliver(bot)
    await until(lambda: len(model.heard) == 3)

    await bot.restart()
    await bot.settled()
    assert bot.entries == ["first"] and len(model.heard) == 4 and "> Booked." in model.heard[3].said
    assert slack.finals() == ["**ci** webhook\n\n- ✓ Book it.\n- ✓ Report it.", "Reported."]


@pytest.mark.parametrize("when", ["at work", "reported"])
async def test_with_a_subagent(start, bot, slack, model, when):
    killed = asyncio.Event()

    def script(heard):
        if "dig here" in heard.said:
            return Say(*[killed] * (when == "at work"), "Found gold.")
        if not heard.results:
            return Say(Use("spawn", task="dig here"), Use("await"))
        return Say(killed, f"Reports: {heard.said.count('Found gold.')}.")

    model.script = script
    await start()
    await slack.mention("go")
    await until(lambda: len(model.heard) == (2 if when == "at work" else 3))
    await bot.end()

    killed.set()
    await bot.start()
    await bot.settled()
    assert slack.finals()[-1] == "Reports: 1." and len(model.heard) == 4
    assert bot.query("SELECT count(*) FROM sessions") == [(2,)]


async def test_by_the_bots_own_tool_call(start, bot, slack, model):
    model.answers(Say(Use("ledger__kill_client")), Say("I am back."))
    await start(mcp=bot.ledger, rules=ALLOW, webhooks=route())
    await deliver(bot)
    await until(lambda: bot.process.poll() is not None)

    await bot.start()
    await bot.settled()
    assert bot.entries == ["kill"] and model.heard[-1].last.startswith("Outcome unknown")
    assert slack.finals()[-1] == "I am back."
