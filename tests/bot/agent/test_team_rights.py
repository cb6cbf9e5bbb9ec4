"""People with different rights in one Slack thread: approvers, groups, places and limits."""

import asyncio

import pytest

from storage.queries import audit
from tests.support.fakes.model import Say, Use
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

ASK = {"tools": ["current_time"], "action": "ask"}
TWO_ONCALL = ASK | {"name": "two on call", "approvers": ["role:oncall"], "quorum": 2, "self_approve": False}
ROLES = {"oncall": ["slack:@SRE"]}


@pytest.fixture(autouse=True)
def tells_the_time(model, monkeypatch):
    monkeypatch.setattr("agent.permissions.groups.FRESH_SECONDS", 0.5)
    model.script = lambda heard: (
        Say(f"Result: {heard.last[:8]}")
        if heard.messages[-1]["role"] == "tool"
        else Say(Use("current_time", timezone="Asia/Tokyo"))
    )


async def audit_trail(app):
    lines = await app.db.read(audit.page, 0, 0, 100)
    return [(line.event.person and line.event.person.name, line.event.what, line.event.rule) for line in lines]


async def test_two_of_a_group_approve_one_in_the_thread_and_one_by_dm_and_the_trail_has_it_all(
    start, slack, database_url
):
    slack.groups["sre"] = ["UANA", "UBEN", "UCY"]
    slack.members["C1"] = [*(f"U{number}" for number in range(20)), "UANA", "UBEN", "UBOSS"]
    app = await start(rules=[TWO_ONCALL], roles=ROLES, database=database_url)
    thread = await slack.mention("private words")
    await app.idle()
    prompt, [copy] = slack.prompt(thread), slack.dms("UCY")
    lead = "Ana wants to run current_time with timezone = Asia/Tokyo. The current date and time."
    assert prompt.fields["text"] == f"{lead} <@UBEN> <@UCY>" and prompt.mentions == ["UBEN", "UCY"]
    assert prompt.footer.startswith("For oncall (2 must approve, not whoever asked) to decide within 15 min")
    assert copy.text == prompt.text and "private words" not in str(copy.fields) and not slack.dms("UBEN")

    for user in ("UANA", "UBOSS", "UBEN"):
        await slack.click(prompt, "Approve", user=user)
        await app.idle()
    assert copy.footer.startswith("Approved by Ben; 1 more needed.")
    await slack.say("yes", user="UCY", channel="DUCY")
    await app.idle()
    await slack.click(copy, "Approve", user="UCY")
    await app.idle()
    assert slack.dms("UCY")[-1].text.startswith("A plain yes approves nothing")
    assert [(each.footer, each.buttons) for each in (prompt, copy)] == [("Approved by Ben and Cy.", {})] * 2
    assert await audit_trail(app) == [
        (name, what, "two on call")
        for name, what in [
            ("Ana", "prompt asked"),
            ("Ana", "prompt attempt refused"),
            ("Boss", "prompt attempt refused"),
            ("Ben", "prompt approved in part"),
            ("Cy", "prompt approved"),
            ("Ana", "call started"),
            ("Ana", "call done"),
        ]
    ]


async def test_those_who_have_not_decided_are_reminded_once_before_silence_denies(start, slack):
    slack.groups["sre"], slack.members["C1"] = ["UBEN", "UBOSS", "UCY"], ["UANA", "UBEN", "UBOSS"]
    app = await start(rules=[TWO_ONCALL | {"timeout": "6s"}], roles=ROLES)
    thread = await slack.mention("time?")
    await slack.click(await until(lambda: slack.prompt(thread)), "Approve", user="UBEN")
    await until(lambda: "Result: Not run." in slack.finals())
    await app.idle()
    reminders = [(post.channel, post.mentions) for post in slack.posts() if "still waits" in post.text]
    assert sorted(reminders) == [("C1", ["UBOSS", "UCY"]), ("DUCY", ["UCY"])]
    assert (await audit_trail(app))[-2:] == [
        (None, "prompt expired", "two on call"),
        ("Ana", "call denied", "two on call"),
    ]


async def test_a_group_is_read_when_the_decision_comes(start, slack, monkeypatch):
    monkeypatch.setattr("agent.permissions.groups.FRESH_SECONDS", 0)
    slack.groups["sre"] = ["UBEN"]
    app = await start(rules=[ASK | {"approvers": ["slack:@sre"]}])
    thread = await slack.mention("time?")
    prompt = await until(lambda: slack.prompt(thread))
    slack.groups["sre"] = ["UCY"]
    for user in ("UBEN", "UCY"):
        await slack.click(prompt, "Approve", user=user)
        await app.idle()
    assert "can't decide" in slack.whispered("UBEN")[0] and prompt.footer == "Approved by Cy."


@pytest.mark.parametrize("action", ["allow", "deny"])
async def test_a_group_that_can_not_be_read_gives_nothing_and_holds_everyone_back(start, slack, model, action):
    slack.scopes.remove("usergroups:read")
    other = {"allow": "deny", "deny": "allow"}[action]
    app = await start(rules=[{"users": ["slack:@sre"], "action": action}, {"action": other}])
    await slack.mention("time?")
    await app.idle()
    assert slack.finals() == ["Result: Not run:"] and not model.heard[0].tools


async def test_a_denial_on_slack_can_give_its_reason(start, slack, model):
    app = await start(rules=[ASK])
    await slack.mention("time?")
    await slack.click(prompt := await until(slack.prompt), "Deny", typed="not <!here> before Monday")
    await app.idle()
    assert model.heard[-1].last == "Not run. Denied by Ana: not <!here> before Monday" and not prompt.blocks("input")


async def test_two_approvers_who_click_at_once_run_the_tool_once(start, slack, model, bot, database_url):
    model.answers(Say(Use("ledger__append", entry="once")), Say("Done."))
    app = await start(mcp=bot.ledger, access={"admins": ["slack:UBOSS"]}, database=database_url)
    await slack.mention("write")
    prompt = await until(slack.prompt)
    await asyncio.gather(*(slack.click(prompt, "Approve", user, prompt.buttons) for user in ("UANA", "UBOSS")))
    await app.idle()
    assert bot.entries == ["once"] and ["already closed" in each.text for each in slack.private] == [True]


async def test_a_place_has_its_own_agent_rules_and_manners(start, slack, model):
    config = model_config(model)
    config["agents"]["ops"] = {"instructions": "You are on call.", "tools": ["current_time"]}
    rules = [{"places": ["slack:#ops"], "agents": ["ops"], "action": "allow"}, ASK | {"action": "deny"}]
    app = await start(**config, rules=rules, places={"slack:#ops": {"agent": "ops", "respond": "mention"}})
    thread = await slack.mention("time?", channel="COPS")
    await app.idle()
    await slack.say("no mention", channel="COPS", thread=thread)
    await app.idle()
    await slack.mention("time?")
    await app.idle()
    in_ops, _, elsewhere, _ = model.heard
    assert in_ops.tools == ["current_time"] and "You are on call." in in_ops.messages[0]["content"]
    assert elsewhere.tools[:3] == ["ask_user", "read_attachment", "send_file"]
    assert [each[1:] for each in await audit_trail(app)][1:] == [("call done", "rules[1]"), ("call denied", "rules[2]")]


async def test_outside_the_allowed_places_it_declines_but_still_takes_a_decision(start, slack, model):
    slack.members["COPS"] = ["UANA"]
    app = await start(access={"places": ["slack:#ops"]}, rules=[ASK | {"approvers": ["slack:UBEN"]}])
    await slack.mention("time?")
    await slack.slash("time?", channel="CHIDDEN")
    await slack.say("time?", channel="D1")
    await app.idle()
    assert ["not allowed to work here" in text for text in slack.whispered("UANA") + slack.finals()] == [True] * 3
    assert not model.heard

    await slack.mention("time?", channel="COPS")
    [copy] = await until(lambda: slack.dms("UBEN"))
    await slack.say(f"!approve {copy.buttons['Deny']['value']}", user="UBEN", channel=copy.channel)
    await app.idle()
    assert copy.footer == "Approved by Ben." and len(model.heard) == 2


async def test_where_rules_go_by_a_name_that_can_not_be_read_nothing_runs(start, slack, model):
    slack.scopes.remove("channels:read")
    app = await start(rules=[{"places": ["slack:#general"], "action": "deny"}])
    await slack.mention("time?")
    await app.idle()
    assert "can't look up this channel's name" in slack.whispered("UANA")[0] and not model.heard


async def test_the_rate_limit_is_per_person_and_spares_admins_and_stop(start, slack, model, database_url):
    model.answers(Say("Hi."))
    access = {"rate_limit": {"requests": 2, "per": "1h"}, "admins": ["slack:UBOSS"]}
    app = await start(access=access, people={"ana": ["slack:UANA", "slack:UCY"]}, database=database_url)
    users = ["UANA", "UCY", "UANA", "UBEN", "UBOSS", "UBOSS", "UBOSS"]
    await asyncio.gather(*(slack.mention("hi", user=user, channel=f"C{n}") for n, user in enumerate(users)))
    await app.idle()
    [refusal] = slack.private
    assert refusal.text == "Sorry, that is more than your limit of 2 in 60 min. Please ask again in 60 min."
    assert refusal.to in ("UANA", "UCY") and len(model.heard) == 6
    await slack.mention("!stop")
    assert await until(lambda: "There is nothing to stop here." in slack.finals())


async def test_two_workspaces_share_a_process_and_an_approver_is_found_in_the_other(start, slack, model):
    async with FakeSlack("T2").running() as other:
        other.people = {"UEVE": {"name": "Eve"}}
        slack.members["C1"] = ["UANA"]
        config = slack_config(slack) | {"accounts": {"eu": slack_config(other)}}
        app = await start(slack=config, rules=[ASK | {"approvers": ["slack:UEVE"]}])
        await until(lambda: other.courier.sockets)
        thread = await slack.mention("time?")
        await other.click(await until(other.prompt), "Approve", user="UEVE")
        await until(lambda: len(model.heard) == 2)
        await other.say("same ids", user="UEVE", thread=thread)
        await other.mention("!status", user="UEVE")
        await app.idle()
        assert slack.posts(thread)[0].footer == "Approved by Eve." and len(model.heard) == 2
        assert "**Slack.eu:** connected" in other.finals()[-1] and not other.violations
