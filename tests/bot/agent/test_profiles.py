"""Agents as profiles, what people can change about a session, and a config that changes under running turns."""

import asyncio
import re

import pytest

from tests.support.fakes.model import FakeModel, Say, Use, refusal
from tests.support.real.bot import model_config
from tests.support.waiting import free_port, until

OPS = {
    "description": "For incidents.",
    "models": ["main/big-*"],
    "parameters": {"temperature": 0.1},
    "instructions": "Help {{ person }} in {{place}} on {{ date }}. Keep {braces}.",
    "snippets": {"terse": "Be terse.", "teach": "Explain."},
    "default_snippets": ["terse"],
    "tools": ["group:clock", "group:files", "ask_user"],
    "default_tools": ["group:clock"],
}


@pytest.fixture
def office(start, slack, model):
    async def office(**sections):
        config = model_config(model)
        config["upstreams"]["main"]["models"] = {"big-1": {"aliases": ["smart"]}}
        config["agents"] |= {"ops": OPS, "poet": {"instructions": "Rhyme."}}
        places = {"slack:#ops": {"agent": "ops", "instructions": "Production is in Cork."}}
        model.listed += [{"id": "big-1"}, {"id": "big-2"}, {"id": "huge"}]
        slack.tiers.seconds_to_wait = lambda *_: 0
        app, threads = await start(**config, places=places, tool_groups={"clock": ["current_*"]}, **sections), {}

        async def say(text, channel="COPS"):
            sent = await slack.mention(text, channel=channel, thread=threads.get(channel))
            await app.idle()
            return slack.finals(threads.setdefault(channel, sent))[-1]

        return say

    return office


async def test_a_place_has_its_agent_with_its_parameters_variables_snippets_and_default_tools(office, model):
    await (await office())("hi")
    [heard] = model.heard
    own = r"Help Ana in #ops on \w+day \d{4}-\d\d-\d\d\. Keep \{braces\}\.\n\nProduction is in Cork\.\n\nBe terse\.\n\n"
    assert re.search(own, heard.system) and (heard.tools, heard.body["temperature"]) == (["current_time"], 0.1)


async def test_snippets_and_tools_are_switched_within_what_is_allowed(office, model, database_url):
    say = await office(database=database_url)
    assert await say("!agent +teach -terse") == "The snippets that are on: `teach`."
    assert "no tool or group subagents that you can choose here" in await say("!tools +subagents")
    assert (
        await say("!tools +all -clock -send_file")
        == "- **On:** `ask_user`\n- **Partly on:** `files` (2 tools)\n- **Off:** `clock`"
    )
    model.answers(Say(Use("current_time")), Say("No clock."))
    await say("hi")
    assert "Explain.\n\nToday is" in model.heard[0].system and model.heard[0].tools == ["ask_user", "read_attachment"]
    assert "There is no tool 'current_time'" in model.heard[1].last
    await say("!new")
    await say("hi")
    assert model.heard[-1].tools == ["current_time"]


async def test_the_model_is_changed_by_name_or_alias_within_what_is_allowed(office, model):
    say = await office()
    assert (await say("!model")).startswith("- `main/scripted` **(current)**\n- `main/big-1` smart\n- `main/big-2`\n\n")
    assert "no model huge that you can choose here" in await say("!model huge")
    assert "The nearest: `main/big-2`, `main/big-1`" in await say("!model main/big-3")
    for choice in ("smart", "big-2", "default"):
        await say(f"!model {choice}")
        await say("hi")
    assert [heard.body["model"] for heard in model.heard] == ["big-1", "big-2", "scripted"]
    assert await say("!model", "C1") == "This agent has scripted, and no other."


async def test_an_agent_that_is_bound_to_a_place_cannot_be_chosen_elsewhere(office, model):
    say = await office()
    assert (await say("!agent", "C1")).startswith("- `default` **(current)**\n- `poet`\n\n")
    assert "no agent ops that you can choose here" in await say("!agent ops", "C1")
    assert "no agent poet that you can choose here" in await say("!agent poet")
    await say("!agent poet", "C1")
    await say("hi", "C1")
    assert "Rhyme.\n\nToday is" in model.heard[0].system


async def test_a_session_is_not_changed_under_a_running_turn(start, slack, model):
    await start()
    model.answers(Say(asyncio.Event()))
    thread = await slack.mention("hi")
    await slack.say("!tools -all", user="UBEN", thread=thread)
    assert (await until(slack.finals))[0].startswith("I am still working here.")


async def test_status_and_readiness_know_which_upstream_is_down(start, configured, slack, model):
    config = model_config(model, model="dead/big", fallbacks=["main/scripted"])
    config["upstreams"]["dead"] = {"base_url": f"http://127.0.0.1:{free_port()}/v1"}
    app = await start(**config)
    await slack.say("!status")
    await app.idle()
    assert "**Upstream main:** up, 0 of 128 slots in use\n- **Upstream dead:** it can't be reached" in slack.finals()[0]
    assert app.runtime.health.ready
    del config["agents"]["default"]["fallbacks"]
    await app.reload(configured(**config))
    assert not app.runtime.health.ready


async def test_a_reload_lets_a_running_call_finish_and_the_next_step_goes_by_the_new_config(
    start, configured, slack, model, bot
):
    app, go_on = await start(mcp=bot.ledger), asyncio.Event()
    model.answers(Say(go_on, Use("ledger__pid"), Use("current_time")))
    await slack.mention("hi")
    await until(lambda: model.heard)
    async with FakeModel("responses").running() as other:
        other.answers(Say("Done."))
        rules = [{"tools": ["current_time"], "action": "deny"}]
        held = await app.reload(configured(**model_config(other), rules=rules, mcp=bot.ledger, http={"port": 1}))
        go_on.set()
        await app.idle()
    pid, time = other.heard[0].results
    assert pid.isdecimal() and "rules do not allow" in time and slack.finals() == ["Done."] and held == ["http"]
    assert len(model.heard) == 1 and app.runtime.config.settings.http.port == 8780


async def test_a_reload_that_removes_an_mcp_server_does_not_cut_its_write_off(start, configured, slack, model, bot):
    app = await start(mcp=bot.ledger, rules=[{"action": "allow"}])
    model.answers(Say(Use("ledger__append", entry="x", linger=1)), Say("Done."))
    await slack.mention("write")
    await until(lambda: bot.entries)
    await app.reload(configured())
    await app.idle()
    assert model.heard[1].results == ["wrote x"] and "ledger__append" not in model.heard[1].tools


async def test_a_reload_judges_open_prompts_again(start, configured, slack, model):
    app = await start(rules=[{"action": "ask"}])
    model.answers(Say(Use("current_time")), refusal("Over."))
    await slack.mention("hi")
    await app.idle()
    prompt = slack.prompt()
    await app.reload(configured(rules=[{"action": "deny"}]))
    await app.idle()
    assert prompt.footer == "Withdrawn: the rules do not allow Ana this call."


async def test_a_rule_for_the_default_agent_cannot_be_left_behind(office):
    say = await office(rules=[{"agents": ["default"], "action": "deny"}])
    assert "no agent poet that you can choose here" in await say("!agent poet", "C1")


async def test_a_budget_in_money_cannot_be_dodged_by_a_model_of_no_known_price(office):
    say = await office(budgets=[{"per": "all", "usd_per_day": 5}])
    assert "no model big-2 that you can choose here" in await say("!model big-2")


async def test_a_reload_takes_back_a_choice_and_a_renamed_agent_does_not_become_the_default(
    start, configured, slack, model
):
    def config(narrow, **places):
        agents = model_config(model)["agents"] | {narrow: {"tools": []}, "ops": {"tools": ["current_time"]}}
        return {"agents": agents, "places": {"slack:COPS": {"agent": narrow}} | places}

    app = await start(**config("reader"))
    threads = {"C1": await slack.mention("!agent ops"), "COPS": await slack.mention("hi", channel="COPS")}
    await app.idle()
    await app.reload(configured(**config("viewer", **{"slack:C2": {"agent": "ops"}})))
    for channel, thread in threads.items():
        await slack.mention("hi", channel=channel, thread=thread)
        await app.idle()
    assert "spawn" in model.heard[-2].tools and not model.heard[-1].tools
