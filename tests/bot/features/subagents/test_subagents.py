"""Subagents, as their parent and its thread see them."""

import asyncio

import pytest
from aiohttp import web

from tests.support.fakes.model import Say, Use
from tests.support.subagent_scripts import script_sessions, spawn
from tests.support.waiting import until

AWAIT = Say(Use("await"))


async def test_spawn_starts_fresh_fork_has_the_history_and_await_gets_each_report_once(
    start, slack, model, database_url
):
    app, go_on = await start(database=database_url), asyncio.Event()
    heard = script_sessions(
        model,
        parent=[Say(spawn("a"), spawn("b", "fork"), Use("await")), Say(Use("list_subagents")), Say("Both agree.")],
        a=[Say("Hm.", Use("current_time")), Say(go_on, "Found A.")],
        b=[Say(go_on, "Found B.")],
    )
    thread = await slack.mention("the secret word is plum")
    await until(slack.finals)
    go_on.set()
    await app.idle()
    assert slack.finals(thread) == ["I am waiting for my subagents: a, b.", "Both agree."]
    assert "plum" not in heard["a"][0].said and "plum" in heard["b"][0].said
    said = heard["parent"][-1].said
    assert (said.count("Found A."), said.count("Found B."), "Hm." in said) == (1, 1, False)
    assert heard["parent"][-1].results[-1] == "a: done\nb: done" and len(heard["parent"]) == 3


@pytest.mark.parametrize(("answer", "report"), [(Say("Found A."), "Found A."), (web.Response(status=400), "It failed")])
async def test_a_report_wakes_an_idle_parent(start, slack, model, answer, report):
    app, go_on = await start(), asyncio.Event()
    parent = [Say(spawn("a")), Say("Started."), Say("It is back.")]
    heard = script_sessions(model, parent=parent, a=[Say(go_on, Use("current_time")), answer])
    thread = await slack.mention("look into it")
    await until(slack.finals)
    go_on.set()
    await app.idle()
    assert slack.finals(thread) == ["Started.", "It is back."] and report in heard["parent"][-1].last


async def test_reports_wake_a_parent_at_most_three_times_in_a_row(start, slack, model, database_url):
    app, turns = await start(database=database_url), [asyncio.Event() for _ in range(4)]
    parent = [each for n in range(4) for each in (Say(spawn(f"n{n}")), Say(f"Started {n}."))] + [Say("Read it.")]
    heard = script_sessions(model, parent=parent, **{f"n{n}": [Say(turns[n], f"Found {n}.")] for n in range(4)})
    thread = await slack.mention("go on for ever")
    for number, turn in enumerate(turns):
        await until(lambda number=number: f"Started {number}." in slack.finals())
        turn.set()
    await app.idle()
    assert len(heard["parent"]) == 8 and slack.finals(thread)[-1].startswith("Subagent n3 reported back.")
    await slack.say("and?", thread=thread)
    await app.idle()
    assert heard["parent"][-1].said.count("Found 3.") == 1


async def test_its_prompt_is_in_the_parents_thread_and_it_has_no_more_rights(start, slack, model):
    rules = [{"tools": ["current_time"], "action": "ask"}]
    rules += [{"tools": ["send_file"], "users": ["slack:UBEN"], "action": "deny"}]
    app, go_on = await start(rules=rules), asyncio.Event()
    child = [Say(Use("send_file", name="a", text="b"), Use("current_time")), Say("Found A.")]
    heard = script_sessions(model, parent=[Say(go_on, "Hm."), Say(spawn("a"), Use("await")), Say("Done.")], a=child)
    thread = await slack.mention("look into it")
    await until(lambda: model.heard)
    await slack.mention("me too", user="UBEN", thread=thread)
    await until(lambda: slack.messages[-1].reactions)
    go_on.set()
    await app.idle()
    prompt = slack.prompt(thread)
    assert prompt.text.startswith("Ana's subagent a wants to run `current_time`")
    await slack.click(prompt, "Approve")
    await app.idle()
    assert "do not allow Ben" in heard["a"][-1].results[0] and slack.finals(thread)[-1] == "Done."


async def test_its_question_is_answered_in_the_thread(start, slack, model):
    app = await start()
    child = [Say(Use("ask_user", question="Which host?")), Say("Found A.")]
    heard = script_sessions(model, parent=[Say(spawn("a"), Use("await")), Say("Done.")], a=child)
    thread = await slack.mention("look into it")
    await app.idle()
    await slack.say("db7", thread=thread)
    await app.idle()
    assert heard["a"][-1].last == "Ana: db7" and slack.finals(thread)[-1] == "Done."


async def test_in_plan_mode_it_can_only_read(start, slack, model):
    app = await start(rules=[{"action": "allow"}])
    heard = script_sessions(model, parent=[Say(spawn("a"), Use("await")), Say("Done.")], a=[Say("Found A.")])
    await slack.say("!plan look into it")
    await app.idle()
    assert not {"schedule", "submit_plan"} & set(heard["a"][0].tools)


async def test_a_message_ends_the_wait_and_the_parent_can_steer_and_stop_them(start, slack, model, database_url):
    app, go_on = await start(database=database_url), asyncio.Event()
    change = Say(Use("steer_subagent", name="a", text="Only db7."), Use("stop_subagent", name="b"), Use("await"))
    parent = [Say(spawn("a"), spawn("b"), Use("await")), change, Say("Done.")]
    heard = script_sessions(
        model, parent=parent, a=[Say(go_on, "All hosts."), Say("Just db7.")], b=[Say(asyncio.Event())]
    )
    thread = await slack.mention("look into it")
    await until(lambda: slack.finals() and heard["a"] and heard["b"])
    await slack.say("only db7", thread=thread)
    await until(lambda: len(slack.finals()) == 2)
    go_on.set()
    await app.idle()
    assert heard["parent"][1].results[-1] == "A new message came first. Still working: a, b."
    assert "Only db7." in heard["a"][1].last and len(heard["parent"]) == 3
    assert "Just db7." in heard["parent"][-1].said and "Stopped by the agent." in heard["parent"][-1].said


@pytest.mark.parametrize("parent", [AWAIT, Say("Started.")], ids=["waiting", "idle"])
async def test_stop_ends_subagents_at_every_depth_and_wakes_nobody(start, slack, model, parent, database_url):
    app = await start(database=database_url)
    heard = script_sessions(
        model, parent=[Say(spawn("a")), parent], a=[Say(spawn("b")), AWAIT], b=[Say(asyncio.Event())]
    )
    thread = await slack.mention("look into it")
    await until(lambda: slack.finals() and heard["b"] and len(heard["a"]) == 2)
    for command in ("!status", "!stop", "!subagents"):
        await slack.say(command, thread=thread)
        await (app.idle() if command != "!status" else until(lambda: len(slack.finals()) == 2))
    assert "**Subagents at work:** a, b" in slack.finals()[1] and slack.finals()[2].startswith("Stopped")
    assert slack.finals()[3].startswith("- **a**: stopped\n- **b**: stopped") and len(heard["parent"]) == 2
    await until(lambda: not model.streaming)


async def test_a_person_can_steer_and_stop_one(start, slack, model):
    app, go_on = await start(), asyncio.Event()
    parent = [Say(spawn("a"), spawn("b"), Use("await")), Say("Done.")]
    heard = script_sessions(model, parent=parent, a=[Say(go_on, "All."), Say("Just db7.")], b=[Say(asyncio.Event())])
    thread = await slack.mention("look into it")
    await until(lambda: heard["a"] and heard["b"])
    await slack.say("!subagents steer a only db7", thread=thread)
    await slack.say("!subagents stop b", thread=thread)
    await until(lambda: "Stopped b." in slack.finals())
    go_on.set()
    await app.idle()
    assert heard["a"][1].last == "Ana: only db7" and "Stopped by Ana." in heard["parent"][1].said


async def test_number_and_depth_are_capped(start, slack, model):
    app = await start(subagents={"max_running": 2, "max_depth": 1})
    parent = [Say(spawn("a"), Use("spawn", name="a", task="TASK a too"), spawn("c"), Use("await")), Say("Done.")]
    heard = script_sessions(model, parent=parent, a=[Say(spawn("d")), Say("Alone, then.")])
    await slack.mention("look into it")
    await app.idle()
    results = heard["parent"][-1].results
    assert results[1].startswith("Subagent a-2 has started") and "2 subagents are at work here" in results[2]
    assert any("only be 1 deep" in result for each in heard["a"] for result in each.results)


async def test_a_subagent_does_not_report_before_its_own_have(start, slack, model):
    app, go_on = await start(), asyncio.Event()
    a = [Say(spawn("b")), Say("Handed on."), Say("B says plum.")]
    heard = script_sessions(model, parent=[Say(spawn("a"), Use("await")), Say("Done.")], a=a, b=[Say(go_on, "Plum.")])
    await slack.mention("look into it")
    await until(lambda: len(heard["a"]) == 2 and model.streaming == 1)
    go_on.set()
    await app.idle()
    assert "B says plum." in heard["parent"][1].said and "Handed on." not in heard["parent"][1].said


async def test_a_retry_does_not_repeat_a_subagents_write_unasked(start, slack, model, bot):
    app = await start(mcp=bot.ledger, rules=[{"action": "allow"}])

    def script(heard):
        work = Say(Use("ledger__append", entry="x")) if "TASK" in heard.said else Say(spawn("a"), Use("await"))
        return Say("Done.") if heard.results else work

    model.script = script
    thread = await slack.mention("write it")
    await app.idle()
    await slack.say("!retry", thread=thread)
    await app.idle()
    assert bot.entries == ["x"] and "has already run once" in slack.prompt(thread).text


async def test_one_from_before_plan_mode_cannot_be_steered_into_a_write(start, slack, model, bot):
    app = await start(mcp=bot.ledger, rules=[{"action": "allow"}])
    again = Say(Use("steer_subagent", name="a", text="Write it."), Use("await"))
    parent = [Say(spawn("a"), Use("await")), Say("Done."), again, Say("Planned.")]
    heard = script_sessions(
        model, parent=parent, a=[Say("Looked."), Say(Use("ledger__append", entry="x")), Say("Tried.")]
    )
    thread = await slack.mention("look")
    await app.idle()
    await slack.say("!plan change it", thread=thread)
    await app.idle()
    assert not bot.entries and "only read-only tools run" in heard["a"][-1].last


async def test_a_step_that_fails_with_a_report_unread_does_not_go_on_unseen(start, slack, model):
    app, reports, fails = await start(workflows={"w": {"steps": ["Go."]}}), asyncio.Event(), asyncio.Event()
    step = [Say(spawn("a")), Say(fails, finish=False), web.Response(status=400)]
    heard = script_sessions(model, parent=step, a=[Say(reports, "Found A.")])
    await slack.say("!workflow run w")
    await until(lambda: len(heard["parent"]) == 2)
    reports.set()
    await until(
        lambda: app.db.read(lambda conn: conn.exec_driver_sql("SELECT 1 FROM inputs WHERE mode = 'report'").all())
    )
    fails.set()
    await app.idle()
    assert len(heard["parent"]) == 3


async def test_stopping_a_side_question_leaves_a_steps_subagent_alone(start, slack, model):
    app, go_on = await start(workflows={"w": {"steps": ["TASK step"]}}), asyncio.Event()
    step = [Say(spawn("a"), Use("await")), Say("Done.")]
    heard = script_sessions(model, parent=[Say(asyncio.Event())], step=step, a=[Say(go_on, "Found A.")])
    thread = await slack.say("!workflow run w")
    await until(lambda: heard["a"])
    question = await slack.mention("how is it going?", user="UBEN", thread=thread)
    await until(lambda: heard["parent"])
    await slack.delete(question)
    await until(lambda: "Stopped by Ben." in slack.finals())
    go_on.set()
    await app.idle()
    assert "Found A." in heard["step"][-1].said
