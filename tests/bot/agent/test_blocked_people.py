"""`access.blocked` in the running bot."""

import asyncio

import pytest

from storage.queries import sessions
from tests.support.api_client import api_clients
from tests.support.fakes.model import Say, Use
from tests.support.waiting import until

ASK = {"tools": ["current_time"], "action": "ask"}
BEN_BLOCKED = {"admins": ["slack:UBEN", "slack:UBOSS"], "blocked": ["slack:UBEN"]}


async def test_everyone_but_the_blocked_person_is_answered(start, slack, model):
    app = await start(access=BEN_BLOCKED)
    for text in ("hello", "!status", "!stop all"):
        await slack.mention(text, user="UBEN")
    await slack.mention("hello")
    await app.idle()
    assert slack.whispered("UBEN") == ["You don't have access to me."] * 3
    assert slack.finals() == ["You said: Ana: hello"] and len(model.heard) == 1


async def test_a_blocked_approver_is_not_asked_and_can_not_decide(start, slack, model):
    model.answers(Say(Use("current_time")), Say("Done."))
    slack.members["C1"] = ["UANA", "UCY"]
    app = await start(access=BEN_BLOCKED, rules=[ASK | {"approvers": ["slack:UBEN", "slack:UCY"]}])
    await slack.mention("time?")
    prompt = await until(slack.prompt)
    for button in ("Approve", "Deny"):
        await slack.click(prompt, button, user="UBEN")
    await app.idle()
    assert prompt.buttons and prompt.mentions == ["UCY"]
    assert not any(each.buttons for each in slack.dms("UBEN"))


async def test_an_earlier_vote_of_a_person_who_is_now_blocked_does_not_count(start, configured, slack, model):
    model.answers(Say(Use("current_time")), Say("Done."))
    rules = [ASK | {"approvers": ["slack:UBEN", "slack:UCY", "slack:UBOSS"], "quorum": 2}]
    app = await start(rules=rules)
    thread = await slack.mention("time?")
    await slack.click(prompt := await until(lambda: slack.prompt(thread)), "Approve", user="UBEN")
    await app.idle()
    await app.reload(configured(rules=rules, access=BEN_BLOCKED))
    await slack.click(prompt, "Approve", user="UCY")
    await app.idle()
    assert "1 more needed" in prompt.footer and len(model.heard) == 1
    await slack.click(prompt, "Approve", user="UBOSS")
    await app.idle()
    assert slack.finals(thread)[-1] == "Done."


async def test_a_call_that_has_not_run_is_asked_about_again_once_its_approver_is_blocked(
    start, configured, slack, model
):
    model.answers(Say(Use("remember", text="First."), Use("current_time")), Say("Done."))
    rules = [{"tools": ["remember", "current_time"], "action": "ask"}]
    app = await start(rules=rules, access={"admins": ["slack:UBEN"]})
    await slack.mention("go")
    await app.idle()
    first, second = (each for each in slack.posts() if each.buttons)
    await slack.click(second, "Approve", user="UBEN")
    await app.idle()
    await app.reload(configured(rules=rules, access=BEN_BLOCKED))
    await slack.click(first, "Deny")
    await app.idle()
    assert "current_time" in slack.prompt().text and len(model.heard) == 1


async def test_a_block_ends_the_persons_running_parked_and_waiting_turns(start, configured, slack, model):
    model.script = lambda heard: Say(Use("current_time") if "time?" in heard.last else asyncio.Event())
    app = await start(rules=[ASK])
    await slack.mention("time?", user="UBEN")
    prompt = await until(slack.prompt)
    thread = await slack.mention("think", user="UBEN")
    await until(lambda: len(model.heard) == 2)
    await slack.mention("!queue more", user="UBEN", thread=thread)
    await until(lambda: app.db.read(lambda conn: conn.exec_driver_sql("SELECT 1 FROM inputs").all()))
    await app.reload(configured(rules=[ASK], access=BEN_BLOCKED))
    await app.idle()
    assert not await app.db.read(sessions.unfinished) and not prompt.buttons and len(model.heard) == 2
    assert slack.finals(thread) == ["Stopped by Operator.", "Stopped, because Ben has no access."]


async def test_the_tokens_of_a_blocked_person_and_a_blocked_operators_token_are_refused(start):
    async with api_clients(await start(access=BEN_BLOCKED | {"blocked": ["slack:UBEN", "web:api"]})) as team:
        assert await team.ana.items("/sessions") == []
        for client in (team.ben, team.operator):
            assert "signed_out" in str(await client.get("/sessions", 401))


async def test_a_job_of_a_blocked_owner_does_not_run(start, slack, model):
    job = {"every": "24h", "prompt": "Write a digest.", "deliver_to": "slack:C1", "owner": "slack:UBEN"}
    app = await start(access=BEN_BLOCKED, jobs={"digest": job})
    await slack.slash("jobs run digest", user="UBOSS")
    await app.idle()
    assert any("no access any more" in each.text for each in slack.posts()) and not model.heard


async def test_a_blocked_webhook_posts_nothing_of_its_payload(start, slack):
    route = {"verify": "bearer", "secret": "sesame", "post": "Built {{ body.name }}.", "deliver_to": "slack:C1"}
    app = await start(access={"blocked": ["webhook:ci"]}, webhooks={"ci": route, "cd": route})
    async with api_clients(app) as team:
        for name in ("ci", "cd"):
            url, headers = team.ana.url.replace("api/v1", f"hooks/{name}"), {"Authorization": "Bearer sesame"}
            async with team.ana.http.post(url, json={"name": name}, headers=headers) as response:
                assert response.status == 202
        await app.idle()
    assert [each for each in slack.finals() if "Built" in each] == ["Built cd."]


@pytest.mark.parametrize("blocked", ["slack:BMON", "bot:slack:BMON"])
async def test_a_listed_bot_that_is_blocked_gets_no_turn(start, slack, model, blocked):
    app = await start(access={"blocked": [blocked]}, places={"slack:C1": {"bots": ["slack:BMON", "slack:BOTHER"]}})
    for bot in ("BMON", "BOTHER"):
        await slack.say(f"alert of {bot}", user=None, subtype="bot_message", bot_id=bot, username="Monitor")
    await app.idle()
    assert ["BOTHER" in each.last for each in model.heard] == [True]
