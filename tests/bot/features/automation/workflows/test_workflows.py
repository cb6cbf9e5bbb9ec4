"""Workflows, from the command to the checklist."""

import asyncio
import re

import pytest
from aiohttp import web

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config
from tests.support.waiting import until

STEPS = [{"name": "Gather", "prompt": "Find them."}, "Write it up."]
NUMBERS = {"type": "array", "items": {"type": "integer"}}
MODEL_ERROR = web.Response(status=400)


async def run_notes_workflow(app, slack, text="", **options):
    thread = await slack.say(f"!workflow run notes {text}", **options)
    await app.idle()
    return thread


def checklist_marks(checklist):
    return "".join(re.findall("^- (.)", checklist.text, re.MULTILINE))


async def test_each_step_is_a_turn_that_sees_the_input_and_earlier_outputs(start, slack, model, project, database_url):
    (project / "AGENTS.md").write_text("Write in French.")
    config = model_config(model)
    config["agents"]["writer"] = {"instructions": "You write."}
    steps = [STEPS[0], {"prompt": STEPS[1], "agent": "writer", "project": "shop"}]
    app = await start(
        workflows={"notes": {"steps": steps}}, projects={"shop": {"path": "site"}}, database=database_url, **config
    )
    go_on = asyncio.Event()
    model.answers(Say("Hm.", Use("current_time")), Say("Three bugs."), Say(go_on, "The notes."), Say("It found three."))
    thread = await slack.say("!workflow run notes since v2")
    checklist = (await until(slack.posts))[0]
    await until(lambda: checklist_marks(checklist) == "✓◐")
    go_on.set()
    await app.idle()
    assert slack.finals(thread) == ["**notes**, for Ana\n\n- ✓ Gather\n- ✓ Write it up.", "The notes."]
    first, _, second = model.heard
    assert "> since v2" in first.said and "> since v2" in second.said and "> Three bugs." in second.said
    assert not second.results and "Hm." not in second.said
    assert [all(each in h.messages[0]["content"] for each in ("French", "You write.")) for h in (first, second)] == [
        0,
        1,
    ]

    await slack.say("what did it find?", thread=thread)
    await app.idle()
    assert "Three bugs." in model.heard[-1].said and slack.finals(thread)[-1] == "It found three."


async def test_an_output_that_does_not_fit_gets_one_repair(start, slack, model):
    app = await start(workflows={"notes": {"steps": ["Count."], "output_schema": NUMBERS}})
    model.answers(Say('["one"]'), Say("Here:\n```json\n[1]\n```"), Say("one"))
    assert slack.finals(await run_notes_workflow(app, slack))[-1] == "```json\n[\n  1\n]\n```"
    assert "at $[0]: 'one' is not of type 'integer'" in model.heard[1].last
    checklist, told = slack.posts(await run_notes_workflow(app, slack))
    assert (
        checklist_marks(checklist) == "✗"
        and "does not fit its schema: it is not JSON" in told.text
        and len(model.heard) == 4
    )


@pytest.mark.parametrize(
    ("said", "told"),
    [
        ('!workflow run notes ["a"]', "input of notes does not fit its schema: at $"),
        ("!workflow run notes", "it is not JSON"),
        ("!workflow run note [1]", "Did you mean `notes`?"),
        ("!workflow run secret", "Ana may not run the workflow secret."),
        ("!workflow run inside", "Ana may not work in the project vault."),
        ("!workflow cancel", "No workflow is running"),
        ("!workflow resume 7", "No workflow has stopped or failed"),
        ("!workflow", "- `notes` Find them.\n- `inside` Go."),
    ],
)
async def test_what_cannot_be_run_is_refused_with_its_cause(start, project, slack, model, said, told):
    workflows = {
        "notes": {"steps": STEPS, "input_schema": NUMBERS},
        "secret": {"steps": ["Go."], "users": ["slack:UBOSS"]},
        "inside": {"steps": ["Go."], "project": "vault"},
    }
    app = await start(workflows=workflows, projects={"vault": {"path": "site", "users": ["slack:UBOSS"]}})
    await slack.say(said)
    await app.idle()
    assert told in slack.finals()[0] and not model.heard


async def test_a_step_is_retried_and_a_failed_run_is_resumed_at_that_step(start, slack, model, database_url):
    workflow = {"steps": STEPS, "retries": 1, "backoff": 0.01}
    app = await start(workflows={"notes": workflow}, database=database_url)
    model.answers(MODEL_ERROR, Say("Three bugs."), MODEL_ERROR, MODEL_ERROR, Say("The notes."))
    thread = await run_notes_workflow(app, slack)
    await until(lambda: len(slack.posts()) == 2)
    await app.idle()  # The edit of the checklist may go out after the notice.
    checklist, told = slack.posts()
    assert (
        checklist_marks(checklist) == "✓✗"
        and told.text.startswith("⚠️ The workflow has failed.")
        and len(model.heard) == 4
    )
    await slack.say("!workflow resume", thread=thread)
    await app.idle()
    assert (
        checklist_marks(checklist) == "✓✓"
        and slack.finals()[-1] == "The notes."
        and "> Three bugs." in model.heard[4].said
    )


@pytest.mark.parametrize("how", ["!workflow cancel", "!stop"])
async def test_a_run_is_cancelled_in_mid_step_and_whoever_resumes_it_gains_no_right(start, slack, model, how):
    rules = [{"users": ["slack:UBEN"], "action": "deny"}]
    app = await start(workflows={"notes": {"steps": STEPS}}, rules=rules)
    model.answers(Say("Three bugs."), Say(asyncio.Event()), Say(Use("current_time")), Say("The notes."))
    thread = await slack.say("!workflow run notes")
    await until(lambda: len(model.heard) == 2)
    await slack.say(how, thread=thread)
    await app.idle()
    checklist = slack.posts()[0]
    assert checklist_marks(checklist) == "✓✗" and "Stopped by Ana." in checklist.text and len(slack.posts()) == 2
    await slack.say("!workflow resume", user="UBEN", thread=thread)
    await app.idle()
    assert checklist_marks(checklist) == "✓✓" and "do not allow Ben" in model.heard[-1].results[0]


async def test_a_steps_prompt_is_in_the_thread_and_a_question_there_does_not_disturb_it(start, slack, model):
    app = await start(workflows={"notes": {"steps": ["Go."]}}, rules=[{"tools": ["current_time"], "action": "ask"}])
    model.answers(Say(Use("current_time")), Say("Still on it."), Say("The notes."))
    thread = await run_notes_workflow(app, slack)
    await slack.say("how is it going?", thread=thread)
    await app.idle()
    await slack.say("!new", thread=thread)
    await app.idle()
    await slack.click(slack.prompt(thread), "Approve")
    await app.idle()
    assert [text[:18] for text in slack.finals(thread)[2:]] == ["Still on it.", "I am still working", "The notes."]


@pytest.mark.parametrize("channel", ["C1", "CFOREIGN"])
async def test_a_slash_command_gets_a_thread_or_else_a_private_answer(start, slack, model, channel):
    app = await start(workflows={"notes": {"steps": STEPS}})
    model.answers(Say("The notes."))
    await slack.slash("workflow run notes", channel=channel)
    await app.idle()
    assert "The notes." in (slack.finals(slack.posts()[0].ts) if channel == "C1" else slack.whispered("UANA"))


async def test_a_job_runs_workflows_in_order_each_on_the_last_ones_output(start, slack, model):
    workflows = {"count": {"steps": ["Count."]}, "add": {"steps": ["Add."], "input_schema": NUMBERS}}
    job = {"every": "1d", "workflows": ["count", "add"], "input": "sheep", "deliver_to": "slack:COPS"}
    app = await start(workflows=workflows, jobs={"sums": job}, access={"admins": ["slack:UANA"]})
    model.answers(Say("[1, 2]"), Say("3"))
    await slack.slash("jobs run sums")
    await app.idle()
    assert slack.finals(None) == ["**sums**\n\n- ✓ count: Count.\n- ✓ add: Add."]
    assert slack.finals(slack.posts()[0].ts) == ["3"]
    assert ["> sheep" in heard.said for heard in model.heard] == [True, False] and "> [1, 2]" in model.heard[1].said


@pytest.mark.parametrize(
    ("mended", "entries"),
    [(["check", "pay", "mail"], ["pay", "check", "mail"]), (["pay now", "mail"], ["pay"])],
    ids=["a step is added", "a finished step is reworded"],
)
async def test_a_workflow_that_is_fixed_and_resumed_repeats_no_write(
    start, configured, slack, model, bot, mended, entries
):
    def script(heard):
        task = heard.said.partition("of the workflow notes:\n")[2].split()[0]
        if task == "mail" and not app.runtime.config.settings.workflows["notes"].description:
            return MODEL_ERROR
        return Say("Done.") if heard.results else Say(Use("ledger__append", entry=task))

    model.script, rest = script, {"mcp": bot.ledger, "rules": [{"action": "allow"}]}
    app = await start(workflows={"notes": {"steps": ["pay", "mail"]}}, **rest)
    thread = await run_notes_workflow(app, slack)
    await app.reload(configured(workflows={"notes": {"steps": mended, "description": "Mended."}}, **rest))
    await slack.say("!retry", thread=thread)
    await slack.say("!fork", thread=thread)
    await slack.say("!workflow resume", thread=thread)
    await app.idle()
    assert bot.entries == entries and "The last thing here was a workflow." in slack.finals()[2]


async def test_a_run_in_an_old_thread_is_judged_by_the_places_names_as_they_are_now(start, configured, slack, model):
    app = await start()
    thread = await slack.mention("hello", channel="COPS")
    await app.idle()
    rules = [{"places": ["slack:#ops"], "action": "deny"}]
    await app.reload(configured(rules=rules, workflows={"notes": {"steps": ["Go."]}}))
    await run_notes_workflow(app, slack, channel="COPS", thread=thread)
    assert [bool(heard.tools) for heard in model.heard] == [True, False]


async def test_a_step_that_is_cut_short_has_failed(start, slack, model):
    app = await start(workflows={"notes": {"steps": STEPS}}, **model_config(model, max_rounds=1))
    model.answers(Say(Use("current_time")))
    checklist, told = slack.posts(await run_notes_workflow(app, slack))
    assert checklist_marks(checklist) == "✗○" and "Cut short at the limit on tool calls." in told.text


async def test_deleting_the_command_stops_the_run_and_erases_its_input(start, slack, model):
    app = await start(workflows={"notes": {"steps": STEPS}})
    model.answers(Say(asyncio.Event()), Say("I don't know."))
    thread = await slack.say("!workflow run notes hunter2")
    await until(lambda: model.heard)
    await slack.delete(thread)
    for text in ("!workflow resume", "what was the input?"):
        await app.idle()
        await slack.say(text, thread=thread)
    await app.idle()
    assert len(model.heard) == 2 and "hunter2" not in model.heard[1].said and "was deleted" in slack.finals()[1]


async def test_a_stop_from_outside_the_thread_reaches_a_run_between_two_attempts(start, slack, model):
    app = await start(workflows={"notes": {"steps": ["Go."], "retries": 1, "backoff": "1h"}})
    model.answers(MODEL_ERROR)
    await slack.say("!workflow run notes")
    await until(lambda: "(trying again)" in "".join(slack.finals()))
    await slack.slash("stop")
    await app.idle()
    assert checklist_marks(slack.posts()[0]) == "✗" and slack.whispered("UANA") == ["Stopped."]
