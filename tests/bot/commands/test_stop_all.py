"""`!stop all`."""

import asyncio

from storage.queries import audit, inbox, runs, sessions, turns
from tests.support.fakes.model import Say, Use
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import slack_config
from tests.support.waiting import until

ADMINS = {"admins": ["slack:UBOSS"]}
ASK = {"tools": ["current_time"], "action": "ask"}


def never_ending(heard):
    if "approval" in heard.last:
        return Say(Use("current_time"))
    if "delegate" in heard.last:
        return Say(Use("spawn", name="helper", task="Count the sheep."))
    return Say(asyncio.Event())


async def audit_events(app):
    return {line.event.what: line.event for line in await app.db.read(audit.page, 0, 0, 100)}


async def test_an_admin_stops_turns_prompts_waiting_requests_subagents_and_runs_on_every_account(
    start, slack, model, database_url
):
    model.script = never_ending
    jobs = {"digest": {"every": "24h", "prompt": "Write a digest.", "deliver_to": "slack:C1"}}
    async with FakeSlack("T2").running() as other:
        accounts = slack_config(slack) | {"accounts": {"eu": slack_config(other)}}
        app = await start(slack=accounts, access=ADMINS, rules=[ASK], jobs=jobs, database=database_url)
        await until(lambda: other.courier.sockets)
        parked = await slack.mention("needs approval", user="UBEN", channel="C2")
        prompt = await until(lambda: slack.prompt(parked))
        running, elsewhere = await slack.mention("think"), await other.mention("think")
        await slack.mention("delegate", channel="C4")
        await slack.slash("jobs run digest", user="UBOSS")
        await until(lambda: app.db.read(lambda conn: len(turns.all_active(conn)) == 6))
        await slack.mention("!queue and then this", thread=running)
        await until(lambda: app.db.read(lambda conn: conn.exec_driver_sql("SELECT 1 FROM inputs").all()))

        command = await slack.mention("!stop all", user="UBOSS", channel="C5")
        await app.idle()
        assert not await app.db.read(sessions.unfinished) and not await app.db.read(runs.all_unfinished)
        assert other.finals(elsewhere) == ["Stopped by Boss."] and not prompt.buttons
    assert "Stopped by Boss. I won't answer what was waiting." in slack.finals(running)
    assert slack.finals(command)[0].startswith("Stopped everything. Turns: 6. Waiting requests: 1. Runs: 1.")
    assert (await audit_events(app))["all stopped"].person.name == "Boss"


async def test_a_request_that_is_still_in_the_inbox_starts_no_turn(start, slack, model):
    app = await start(access=ADMINS)
    await app.stop_background_tasks()
    thread = await slack.mention("think")
    await slack.mention("!stop all", user="UBOSS", channel="C5")
    await until(lambda: app.db.read(lambda conn: len(inbox.unhandled(conn, "slack")) >= 2))
    model.script = never_ending
    await app.start_background_tasks()
    await app.idle()
    assert slack.finals(thread)[-1].startswith("Stopped by Boss.") and not await app.db.read(sessions.unfinished)


async def test_a_member_who_is_no_admin_stops_nothing(start, slack, model):
    model.answers(Say(released := asyncio.Event(), "Done."))
    app = await start(access=ADMINS)
    thread = await slack.mention("think")
    await until(lambda: model.heard)
    await slack.mention("!stop all", user="UBEN")
    assert "Only an admin" in (await until(lambda: slack.whispered("UBEN")))[0]
    released.set()
    await app.idle()
    assert slack.finals(thread) == ["Done."] and (await audit_events(app))["stop all refused"].person.name == "Ben"
