"""Many alerts at once, and a platform that is slow or down."""

import math
import re
from collections import Counter
from contextlib import AsyncExitStack

import aiohttp
import pytest

from bot.bridge.pacing import Pacer
from bot.http.server import serving
from bot.http.settings import HttpSettings
from storage import outbox, prompts, runs
from storage.records import Content
from tests.fakes.model import Say, Use
from tests.real.bot import model_config, slack_config
from tests.waiting import until

ROUTE = {"verify": "bearer", "secret": "s", "deliver_to": "slack:COPS"}
POST = ROUTE | {"post": "Alert n{{ body.n }}."}
PROMPT = ROUTE | {"title": "Alert n{{ body.n }}.", "prompt": "Explain n{{ body.n }}."}


async def send_alerts(port, numbers):
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer s"}) as http:
        for number in numbers:
            async with http.post(f"http://127.0.0.1:{port}/hooks/alerts", json={"n": number}) as reply:
                assert reply.status == 202


def mentioned(slack, pattern, thread=...):
    return Counter(int(each) for each in re.findall(pattern, "\n".join(slack.finals(thread))))


@pytest.fixture
async def storm(start, slack, monkeypatch):
    """Has this many alerts wait in the outbox, behind a rate limit that the test then lifts."""
    monkeypatch.setattr("bot.bridge.pacing.AUTOMATION_PLACE_GAP", 0.05)
    monkeypatch.setattr("bot.bridge.pacing.AUTOMATION_ACCOUNT_GAP", 0.05)
    async with AsyncExitStack() as stack:

        async def storm(route, count, **sections):
            app = await start(webhooks={"alerts": route}, **sections)
            storm.port = await stack.enter_async_context(serving(app, HttpSettings(port=0)))
            slack.refuse_writes_until = math.inf
            await send_alerts(storm.port, range(count))

            async def all_ended():
                return not await app.db.read(runs.count_unfinished, "webhook:alerts")

            await until(all_ended)
            return app

        yield storm


async def test_a_person_is_answered_before_100_alerts_which_are_grouped_and_all_shown(storm, slack, database_url):
    app = await storm(POST, 100, database=database_url)
    thread = await slack.mention("what is going on?", channel="COPS")

    async def answer_waits():
        return any(post.requester and not post.draft for post in await app.db.read(outbox.due, "slack"))

    await until(answer_waits)
    refused = len(slack.limited)
    await until(lambda: len(slack.limited) > refused + 1)
    slack.refuse_writes_until = 0
    await app.idle()
    assert slack.posts()[0].thread == thread
    assert mentioned(slack, r"Alert n(\d+)") == Counter(range(100)) and len(slack.posts()) < 10


async def test_grouped_alerts_share_a_thread_in_which_each_answer_names_its_alert(storm, slack, model, database_url):
    model.script = lambda heard: Say(f"Cause c{re.findall(r'n([0-9]+)', heard.said)[-1]}.")
    app = await storm(PROMPT, 24, database=database_url, slack=slack_config(slack) | {"streaming": "off"})
    slack.refuse_writes_until = 0
    await app.idle()
    assert mentioned(slack, r"Alert n(\d+)", None) == mentioned(slack, r"Cause c(\d+)") == Counter(range(24))
    assert len(slack.posts()) < 12

    group = max(slack.posts(None), key=lambda post: len(post.text))
    numbers = re.findall(r"n(\d+)", group.text)
    assert all(f"Alert n{each}.\n\nCause c{each}." in "".join(slack.finals(group.ts)) for each in numbers)
    await slack.say("Which is worst?", channel="COPS", thread=group.ts)
    await app.idle()
    assert len(numbers) > 2 and all(f"Cause c{each}." in str(model.heard[-1].messages) for each in numbers)


async def test_a_storm_with_one_key_is_grouped_in_its_thread_and_keeps_its_order(storm, slack):
    app = await storm(POST | {"session_key": "db"}, 30)
    slack.refuse_writes_until = 0
    await app.idle()
    assert re.findall(r"n(\d+)", " ".join(slack.finals())) == [str(each) for each in range(30)]
    assert len(slack.posts(None)) == 1 and len(slack.posts()) < 6


async def test_a_change_to_a_grouped_post_edits_the_groups_message(storm, slack):
    app = await storm(POST, 20)
    last = (await app.db.read(outbox.due, "slack"))[-1]
    slack.refuse_writes_until = 0
    await app.idle()
    before = len(slack.posts())

    def change(conn):
        outbox.revise(conn, last.marker, Content("Withdrawn.", last.content.footer))
        app.dispatcher.signal(conn, "outbox", "slack")

    await app.db.write(change)
    await app.idle()
    assert mentioned(slack, r"Alert n(\d+)") == Counter(range(19)) and len(slack.posts()) == before
    assert slack.finals()[-1].endswith("\n\nWithdrawn.")


async def test_a_refused_group_leaves_each_of_its_posts_marked_as_refused(storm, slack):
    app = await storm(POST, 20)
    slack.errors["chat.postMessage"] = ["is_archived"] * 20
    slack.refuse_writes_until = 0
    await app.idle()
    assert await app.db.read(outbox.refusals) == {"is_archived": 20}


async def test_a_group_that_was_sent_as_the_bot_was_killed_is_not_sent_again(bot, slack, model):
    async def kill_after_a_group(_):
        if "posts in one" in slack.posts()[-1].footer:
            del slack.after["chat.postMessage"]
            await bot.end()

    bot.configure(**model_config(model), slack=slack_config(slack), webhooks={"alerts": POST})
    await bot.start()
    slack.refuse_writes_until, slack.after["chat.postMessage"] = math.inf, kill_after_a_group
    await send_alerts(bot.port, range(30))
    await until(lambda: bot.query("SELECT count(*) FROM posts") == [(30,)])
    slack.refuse_writes_until = 0
    await until(lambda: bot.process.poll() is not None)
    await bot.start()
    await bot.settled()
    assert mentioned(slack, r"Alert n(\d+)") == Counter(range(30))


async def test_an_answer_outlasts_any_number_of_5xx_and_a_lasting_fault_after_them(start, slack, monkeypatch):
    failed = Pacer.failed
    monkeypatch.setattr(Pacer, "failed", lambda self, post, _, now: failed(self, post, 0.01, now))
    monkeypatch.setattr("channels.slack.history.SETTLE_SECONDS", 0)
    app = await start()
    slack.errors["chat.postMessage"] = ["service_unavailable"]
    slack.errors["conversations.replies"] = ["service_unavailable"] * 15 + ["missing_scope"]
    await slack.mention("hi")
    await app.idle()
    assert slack.finals() == ["You said: Ana: hi"]


async def test_a_prompts_time_starts_when_it_is_delivered(start, slack, model, database_url):
    model.answers(Say(Use("current_time")), Say("Done."))
    app = await start(rules=[{"action": "ask", "timeout": "0.3s"}], database=database_url)
    slack.refuse_writes_until = math.inf
    await slack.mention("hi")
    [asked] = await until(lambda: app.db.read(prompts.all_open))

    async def outlived_its_timeout():
        return (await app.db.read(prompts.get, asked.id)).deadline > asked.deadline + 0.5

    await until(outlived_its_timeout)
    assert len(model.heard) == 1
    slack.refuse_writes_until = 0
    await until(lambda: len(model.heard) == 2)
    await app.idle()
    [shown] = [post for post in slack.posts() if "timed out" in post.footer]
    assert shown.earlier, "it was first shown as open"


async def test_a_prompt_that_can_never_be_delivered_ends(start, slack, model, monkeypatch):
    monkeypatch.setattr("agent.permissions.asking.DELIVERY_SECONDS", 0.5)
    model.answers(Say(Use("current_time")), Say("Done."))
    await start(rules=[{"action": "ask", "timeout": "0.2s"}])
    slack.refuse_writes_until = math.inf
    await slack.mention("hi")
    await until(lambda: len(model.heard) == 2)
    assert model.heard[1].results == ["Not run. Denied: it could not be delivered in time."]
