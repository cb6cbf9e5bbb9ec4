"""Many alerts at once, and a platform that is slow or down."""

import asyncio
import math
import re
import time
from collections import Counter
from contextlib import AsyncExitStack

import aiohttp
import pytest

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from bot.data import after_restore
from bot.outbound.scheduler import SendScheduler
from storage.lifecycle import retention
from storage.queries import outbox, prompts, runs, session_removal, turns
from storage.records import PostContent
from storage.schema import tables
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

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


async def release_and_find_follower(app, slack):
    """Lifts the rate limit, and gives the last post that went out in another's message. Some may go out alone."""
    waiting = await app.db.read(outbox.due, "slack")
    slack.refuse_writes_until = 0
    await app.idle()
    sent = [await app.db.read(outbox.get, post.marker) for post in waiting]
    return [post for post in sent if post.is_follower][-1]


@pytest.fixture
async def storm(start, slack, monkeypatch):
    """Has this many alerts wait in the outbox, behind a rate limit that the test then lifts."""
    monkeypatch.setattr("bot.outbound.scheduler.AUTOMATION_PLACE_GAP", 0.05)
    monkeypatch.setattr("bot.outbound.scheduler.AUTOMATION_ACCOUNT_GAP", 0.05)
    async with AsyncExitStack() as stack:

        async def storm(route, count, **sections):
            app = await start(webhooks={"alerts": route}, **sections)
            storm.port = await stack.enter_async_context(serve_http(app, HttpSettings(port=0)))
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
    last = await release_and_find_follower(app, slack)
    before = len(slack.posts())

    def change(conn):
        outbox.revise(conn, last.marker, PostContent("Withdrawn.", last.content.footer))
        app.dispatcher.signal(conn, "outbox", "slack")

    await app.db.write(change)
    await app.idle()
    others = set(range(20)) - {int(re.search(r"Alert n(\d+)", last.content.text)[1])}
    assert mentioned(slack, r"Alert n(\d+)") == Counter(others) and len(slack.posts()) == before
    assert "\n\nWithdrawn." in "".join(slack.finals())


async def test_a_refused_group_leaves_each_of_its_posts_marked_as_refused(storm, slack):
    app = await storm(POST, 20)
    slack.errors["chat.postMessage"] = ["is_archived"] * 20
    slack.refuse_writes_until = 0
    await app.idle()
    assert await app.db.read(outbox.count_refusals) == {"is_archived": 20}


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
    failed = SendScheduler.record_failure
    monkeypatch.setattr(SendScheduler, "record_failure", lambda self, post, _, now: failed(self, post, 0.01, now))
    monkeypatch.setattr("channels.slack.thread_reader.SETTLE_SECONDS", 0)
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
    monkeypatch.setattr("agent.permissions.approvals.user_prompts.DELIVERY_SECONDS", 0.5)
    model.answers(Say(Use("current_time")), Say("Done."))
    await start(rules=[{"action": "ask", "timeout": "0.2s"}])
    slack.refuse_writes_until = math.inf
    await slack.mention("hi")
    await until(lambda: len(model.heard) == 2)
    assert model.heard[1].results == ["Not run. Denied: it could not be delivered in time."]


def largest_group(slack):
    return max(slack.posts(None), key=lambda post: len(post.text))


@pytest.mark.parametrize("button", [False, True])
async def test_a_stop_in_a_shared_thread_stops_every_delivery_there(storm, start, slack, model, button):
    model.script = lambda heard: Say(asyncio.Event(), "Cause.")
    app = await start(webhooks={"alerts": PROMPT})
    async with serve_http(app, HttpSettings(port=0)) as port:
        slack.refuse_writes_until = math.inf
        await send_alerts(port, range(20))

    async def headlines_wait():
        return sum(not post.draft for post in await app.db.read(outbox.due, "slack")) == 20

    await until(headlines_wait)
    slack.refuse_writes_until = 0
    await until(lambda: len(mentioned(slack, r"Alert n(\d+)", None)) == 20)

    async def all_threads_open():
        return not any(post.opens_thread for post in await app.db.read(outbox.due, "slack"))

    await until(all_threads_open)
    group = largest_group(slack)
    members = len(re.findall(r"n\d+", group.text))
    if button:
        stopped = {"type": "agent_session_stopped", "channel": "COPS", "thread_ts": group.ts, "user": "UANA"}
        await slack.courier.event(slack.envelope(stopped))
    else:
        await slack.say("!stop", channel="COPS", thread=group.ts)

    async def only_the_others_run():
        return (
            await app.db.read(runs.count_unfinished, "webhook:alerts")
            == 20 - members
            >= len(await app.db.read(turns.all_active))
        )

    assert members > 2 and await until(only_the_others_run)


async def test_after_a_storm_each_key_gets_its_own_thread_though_the_shared_one_is_muted(storm, slack, database_url):
    app = await storm(POST | {"session_key": "k{{ body.n % 100 }}"}, 20, database=database_url)
    slack.refuse_writes_until = 0
    await app.idle()
    group = largest_group(slack)
    await slack.say("!mute", channel="COPS", thread=group.ts)
    await app.idle()
    leader, follower = map(int, re.findall(r"n(\d+)", group.text)[:2])
    for number in (100 + leader, 100 + follower, 200 + follower):
        await send_alerts(storm.port, [number])
        await until(lambda number=number: number in mentioned(slack, r"Alert n(\d+)"))
        await app.idle()
    first, second, third = slack.posts()[-3:]
    assert first in slack.posts(None) and second in slack.posts(None) and third.thread == second.ts


async def test_a_grouped_post_can_be_edited_after_retention_has_removed_its_leader(storm, slack, database_url):
    app = await storm(POST, 20, database=database_url)
    last = await release_and_find_follower(app, slack)
    leader = await app.db.read(outbox.get, last.leader)
    before = len(slack.posts())

    def change(conn):
        assert leader.marker != last.marker and retention.remove_if_idle(conn, leader.session_id, time.time() + 10)
        outbox.revise(conn, last.marker, PostContent("Withdrawn.", last.content.footer))
        app.dispatcher.signal(conn, "outbox", "slack")

    await app.db.write(change)
    await app.idle()
    shown = mentioned(slack, r"Alert n(\d+)")
    assert len(slack.posts()) == before and "Withdrawn." in "".join(slack.finals()) and shown
    assert int(re.search(r"Alert n(\d+)", last.content.text)[1]) not in shown


@pytest.mark.parametrize("grouped_in_backup", [False, True])
async def test_after_a_restore_in_mid_storm_each_alert_is_shown_once(storm, slack, monkeypatch, grouped_in_backup):
    monkeypatch.setattr("bot.outbound.scheduler.PLACE_SECONDS", 0)
    monkeypatch.setattr("tests.support.fakes.slack_limits.CHANNEL_BURST", 100)
    app = await storm(POST, 20)
    slack.refuse_writes_until = 0
    await app.idle()

    def restore(conn):
        """The posts as they were before any was sent."""
        conn.execute(tables.parts.delete())
        ungrouped = {} if grouped_in_backup else {"leader": None}
        conn.execute(tables.posts.update().values(shown=0, root="", opens_thread=True, **ungrouped))
        after_restore.prepare_to_resume(conn, time.time(), time.time())
        app.dispatcher.signal(conn, "outbox", "slack")

    before = len(slack.posts())
    await app.db.write(restore)
    await app.idle()
    assert mentioned(slack, r"Alert n(\d+)") == Counter(range(20))
    assert len(slack.posts()) == (before if grouped_in_backup else 20)


async def test_a_large_body_goes_with_its_session(start, slack):
    app = await start(webhooks={"alerts": POST})
    async with serve_http(app, HttpSettings(port=0)) as port, aiohttp.ClientSession() as http:
        body, secret = {"n": 1, "log": "a" * 600_000}, {"Authorization": "Bearer s"}
        await http.post(f"http://127.0.0.1:{port}/hooks/alerts", json=body, headers=secret)
        await until(slack.finals)
        await app.idle()
    [run] = await app.db.read(runs.latest, ["webhook:alerts"], 1)
    assert await app.db.read(session_removal.referenced_blobs)
    assert await app.db.write(retention.remove_if_idle, run.session_id, time.time() + 10)
    assert not await app.db.read(session_removal.referenced_blobs)
