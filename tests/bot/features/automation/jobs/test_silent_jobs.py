"""A run that may stay silent does so only if it was able to check."""

import sys

import pytest

from storage.records import RunState
from tests.bot.features.automation.jobs.test_jobs import ADMINS, DOWN, JOB, command, ended
from tests.bot.features.automation.webhooks import test_webhooks
from tests.bot.features.mcp.test_recovery import FAULTY_SERVER
from tests.support.fakes.model import Say, Use, refusal

route = test_webhooks.route

UP = {"checks": {"command": sys.executable, "args": ["-S", FAULTY_SERVER]}}
GONE = {"checks": {"command": "no-such-program"}}
FAILS = Use("checks__reply", result={"content": [{"type": "text", "text": "a private detail"}], "isError": True})
WORKS = Use("checks__reply", result={"content": []})


@pytest.fixture
def run_job(start, slack, model):
    async def run_job(*answers, mcp=UP, tools=("*",), job=JOB, **sections):
        model.answers(*answers)
        agents = {"default": {"model": "main/scripted", "tools": list(tools)}}
        app = await start(jobs={"digest": job}, access=ADMINS, mcp=mcp, agents=agents, **sections)
        await command(app, slack, "jobs run digest")
        return (await ended(app)).state, " ".join(post.text for post in slack.posts() if post.channel == "COPS")

    return run_job


async def test_a_job_whose_mcp_server_is_down_says_that_it_could_not_check(run_job, model):
    state, told = await run_job(Say("[SILENT]"), mcp=GONE)
    assert state is RunState.FAILED and "could not run" in told and "MCP server checks was not connected" in told
    assert "not connected, so you lack their tools for now: checks" in model.heard[0].system


async def test_good_news_without_the_server_says_what_it_lacked(run_job):
    _, told = await run_job(Say("All is well."), mcp=GONE)
    assert "All is well." in told and "MCP server checks was not connected" in told


async def test_a_server_that_the_agent_may_not_use_does_not_count(run_job):
    assert await run_job(Say("SILENT."), mcp=GONE, tools=["current_time", "other__*"]) == (RunState.SILENT, "")


async def test_a_tool_that_the_agent_should_have_and_lacks_is_named(run_job):
    _, told = await run_job(Say("[SILENT]"), tools=["checks__pid", "checks__disks"])
    assert "disks was missing" in told and "pid" not in told


async def test_a_failed_call_is_named_and_its_result_is_not_quoted(run_job):
    _, told = await run_job(Say(FAILS, WORKS), Say(Use("current_time")), Say("[SILENT]"))
    assert "reply failed" in told and "private" not in told


async def test_a_failure_that_the_model_made_up_for_leaves_it_silent(run_job):
    assert await run_job(Say(Use("made_up"), FAILS), Say(WORKS), Say("(silent)")) == (RunState.SILENT, "")


async def test_a_job_whose_model_fails_says_so(run_job):
    state, told = await run_job(DOWN, mcp={}, job=JOB | {"retries": 0})
    assert state is RunState.FAILED and "⚠️" in told


async def test_a_workflow_whose_first_step_could_not_check_says_so(run_job):
    job = {key: value for key, value in JOB.items() if key != "prompt"} | {"workflows": ["look"], "may_be_silent": True}
    workflows = {"look": {"steps": [{"prompt": "Look."}, {"prompt": "Tell."}]}}
    state, told = await run_job(Say(FAILS), Say("Nothing."), Say("[SILENT]"), job=job, workflows=workflows)
    assert state is RunState.FAILED and "could not run" in told and "reply failed" in told


async def test_a_route_says_once_that_it_could_not_check_however_many_deliveries_come(
    route, slack, model, database_url
):
    model.script = lambda _: Say("[SILENT]")
    hook = await route(test_webhooks.TO_OPS | {"may_be_silent": True}, mcp=GONE, database=database_url)
    for name in "abc":
        await hook.deliver(name)
    [post] = slack.posts()
    assert "could not run" in post.text and await hook.states() == ["failed"] * 3


async def test_a_job_whose_model_is_down_says_that_it_is_waiting_and_then_reports(run_job, monkeypatch):
    monkeypatch.setattr("agent.turn.outages.NOTIFY_AUTOMATION_AFTER", 0)
    state, told = await run_job(refusal("Back soon.", 503, {"Retry-After": "3.1"}), Say("The disk is full."), mcp={})
    assert state is RunState.DONE and told.count("will keep trying for 6 h") == 1 and told.endswith("The disk is full.")
