"""A run that may stay silent does so only if it was able to check."""

import sys

import pytest

from storage.records import RunState
from tests.support import webhooks
from tests.support.fakes.model import Say, Use, refusal
from tests.support.jobs import ADMINS, JOB, MODEL_ERROR, slash_command, wait_for_ended_run
from tests.support.mcp_servers import FAULTY_SERVER

route = webhooks.route

WORKING_SERVER = {"checks": {"command": sys.executable, "args": ["-S", FAULTY_SERVER]}}
MISSING_SERVER = {"checks": {"command": "no-such-program"}}
FAILING_CALL = Use("checks__reply", result={"content": [{"type": "text", "text": "a private detail"}], "isError": True})
WORKING_CALL = Use("checks__reply", result={"content": []})


@pytest.fixture
def run_job(start, slack, model):
    async def run_job(*answers, mcp=WORKING_SERVER, tools=("*",), job=JOB, **sections):
        model.answers(*answers)
        agents = {"default": {"model": "main/scripted", "tools": list(tools)}}
        app = await start(jobs={"digest": job}, access=ADMINS, mcp=mcp, agents=agents, **sections)
        await slash_command(app, slack, "jobs run digest")
        return (await wait_for_ended_run(app)).state, " ".join(
            post.text for post in slack.posts() if post.channel == "COPS"
        )

    return run_job


async def test_a_job_whose_mcp_server_is_down_says_that_it_could_not_check(run_job, model):
    state, posted = await run_job(Say("[SILENT]"), mcp=MISSING_SERVER)
    assert state is RunState.FAILED and "could not run" in posted and "MCP server checks was not connected" in posted
    assert "not connected, so you lack their tools for now: checks" in model.heard[0].system


async def test_good_news_without_the_server_says_what_it_lacked(run_job):
    _, posted = await run_job(Say("All is well."), mcp=MISSING_SERVER)
    assert "All is well." in posted and "MCP server checks was not connected" in posted


async def test_a_server_that_the_agent_may_not_use_does_not_count(run_job):
    assert await run_job(Say("SILENT."), mcp=MISSING_SERVER, tools=["current_time", "other__*"]) == (
        RunState.SILENT,
        "",
    )


async def test_a_tool_that_the_agent_should_have_and_lacks_is_named(run_job):
    _, posted = await run_job(Say("[SILENT]"), tools=["checks__pid", "checks__disks"])
    assert "disks was missing" in posted and "pid" not in posted


async def test_a_failed_call_is_named_and_its_result_is_not_quoted(run_job):
    _, posted = await run_job(Say(FAILING_CALL, WORKING_CALL), Say(Use("current_time")), Say("[SILENT]"))
    assert "reply failed" in posted and "private" not in posted


async def test_a_failure_that_the_model_made_up_for_leaves_it_silent(run_job):
    assert await run_job(Say(Use("made_up"), FAILING_CALL), Say(WORKING_CALL), Say("(silent)")) == (RunState.SILENT, "")


async def test_a_job_whose_model_fails_says_so(run_job):
    state, posted = await run_job(MODEL_ERROR, mcp={}, job=JOB | {"retries": 0})
    assert state is RunState.FAILED and "⚠️" in posted


async def test_a_workflow_whose_first_step_could_not_check_says_so(run_job):
    job = {key: value for key, value in JOB.items() if key != "prompt"} | {"workflows": ["look"], "may_be_silent": True}
    workflows = {"look": {"steps": [{"prompt": "Look."}, {"prompt": "Tell."}]}}
    state, posted = await run_job(Say(FAILING_CALL), Say("Nothing."), Say("[SILENT]"), job=job, workflows=workflows)
    assert state is RunState.FAILED and "could not run" in posted and "reply failed" in posted


async def test_a_route_says_once_that_it_could_not_check_however_many_deliveries_come(
    route, slack, model, database_url
):
    model.script = lambda _: Say("[SILENT]")
    hook = await route(webhooks.TO_OPS | {"may_be_silent": True}, mcp=MISSING_SERVER, database=database_url)
    for name in "abc":
        await hook.deliver(name)
    [post] = slack.posts()
    assert "could not run" in post.text and await hook.states() == ["failed"] * 3


async def test_a_job_whose_model_is_down_says_that_it_is_waiting_and_then_reports(run_job, monkeypatch):
    monkeypatch.setattr("agent.turn.outages.NOTIFY_AUTOMATION_AFTER", 0)
    state, posted = await run_job(refusal("Back soon.", 503, {"Retry-After": "3.1"}), Say("The disk is full."), mcp={})
    assert (
        state is RunState.DONE
        and posted.count("will keep trying for 6 h") == 1
        and posted.endswith("The disk is full.")
    )
