"""The limit on requests that wait for a model slot."""

import asyncio
import time

import aiohttp

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from storage.queries import sessions
from tests.support.fakes.model import Say
from tests.support.real.bot import model_config
from tests.support.waiting import free_port, until
from tests.support.webhooks import WebhookSender


async def test_people_and_each_route_have_their_own_backlog_and_nothing_taken_is_dropped(
    start, slack, model, database_url
):
    config, release = model_config(model), asyncio.Event()
    config["upstreams"]["main"]["slots"] = 1
    model.answers(Say(release, "Done."))
    route = {"verify": "bearer", "secret": "s"}
    app = await start(**config, backlog=2, database=database_url, webhooks={"flood": route, "quiet": route})
    slots = app.runtime.core.agents.models.upstreams["main"].slots

    async def deliver(name, key):
        headers = {"Authorization": "Bearer s", "Idempotency-Key": key}
        async with aiohttp.request("POST", f"http://127.0.0.1:{port}/hooks/{name}", json={}, headers=headers) as reply:
            return reply.status, "Retry-After" in reply.headers

    async with serve_http(app, HttpSettings(port=free_port())) as port:
        for key in "abc":
            assert await deliver("flood", key) == (202, False)
        await until(lambda: model.streaming and slots.waiting == 2)
        assert [await deliver("flood", key) for key in "da"] == [(503, True), (202, False)]

        threads = []
        for user in ("UANA", "UBEN", "UBOSS", "UCY"):
            threads.append(await slack.mention("go", user=user))
            await until(lambda: slots.waiting == 2 + len(threads))
        await slack.mention("and more", thread=threads[0])
        await until(lambda: slack.whispered("UCY"))
        assert await deliver("quiet", "a") == (202, False)

        release.set()
        await app.idle()
        assert await deliver("flood", "d") == (202, False)
    assert [each.to for each in slack.private] == ["UCY"] and "in the queue, with 2 more" in slack.private[0].text
    assert all(slack.finals(each)[-1] == "Done." for each in threads)


async def test_on_a_full_replica_a_persons_session_goes_before_waiting_deliveries(
    start, slack, model, new_postgres_database
):
    release = asyncio.Event()
    model.answers(Say(release, "Done."))
    route = {"verify": "bearer", "secret": "sesame", "prompt": "Look at {{ body.name }}."}
    app = await start(database=new_postgres_database(), cluster={"turns": 1}, webhooks={"ci": route})

    async def are_due(count, automation):
        return await app.db.read(sessions.count_due, time.time(), automation) == count

    async with serve_http(app, HttpSettings(port=0)) as port:
        for name in "abc":
            await WebhookSender(app, port).send(name)
    await until(lambda: model.streaming and are_due(3, "webhook:ci"))
    await slack.mention("me first")
    await until(lambda: are_due(1, ""))
    release.set()
    await app.idle()
    assert ["me first" in each.last for each in model.heard] == [False, True, False, False]
