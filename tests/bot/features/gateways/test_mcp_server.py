"""The official MCP client against our agents."""

import asyncio

import mcp
import pytest

from tests.support import gateways
from tests.support.api_client import ASK_RULE, TIME_CALL
from tests.support.fakes.model import Say, Use, refusal
from tests.support.gateways import call_gateway_tool
from tests.support.waiting import until

front = gateways.front


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_asks_answers_a_question_and_goes_on(front, model, mode):
    model.answers(Say(Use("ask_user", question="Where?")), Say("Booked."), Say("Welcome."))
    async with (await front()).ana.mcp(mode=mode) as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        assert [each.name for each in (await client.list_tools()).tools] == ["ask", "answer", "check", "stop"]
        asked = await call_gateway_tool(client, "ask", text="book", key="1")
        assert asked["state"] == "waiting" and asked["text"].startswith("Where?")
        done = await call_gateway_tool(client, "answer", request=asked["request"], text="Oslo")
        assert (
            done
            == asked | {"state": "done", "text": "Booked."}
            == await call_gateway_tool(client, "ask", text="book", key="1")
        )
        assert (await call_gateway_tool(client, "ask", text="thanks", conversation=asked["conversation"]))[
            "text"
        ] == "Welcome."
    assert len(model.heard) == 3 and "Oslo" in model.heard[-1].said


async def test_the_calling_model_cannot_approve_and_checks_for_the_result(front, model):
    team = await front(rules=[ASK_RULE])
    model.answers(Say(TIME_CALL), Say("Late."))
    async with team.ana.mcp() as client:
        asked = await call_gateway_tool(client, "ask", text="time?")
        [prompt] = await team.ana.api.items("/prompts")
        assert asked["state"] == "waiting" and prompt["id"] in asked["text"]
        result = await client.call_tool("answer", {"request": asked["request"], "text": f"!approve {prompt['id']}"})
        assert result.is_error and "Words decide no approval" in result.content[0].text
        checked, _ = await asyncio.gather(
            call_gateway_tool(client, "check", request=asked["request"]), team.ana.approve()
        )
    assert (checked["state"], checked["text"]) == ("done", "Late.")


async def test_a_slow_request_returns_its_id_and_only_its_sender_can_stop_it(front, model, monkeypatch):
    monkeypatch.setattr("bot.features.gateways.mcp_server.WAIT_SECONDS", 0)
    team = await front()
    model.answers(Say(asyncio.Event()))
    async with team.ana.mcp() as ana, team.boss.mcp() as boss:
        asked = await call_gateway_tool(ana, "ask", text="think")
        assert "Use `check`" in asked["text"]
        await until(lambda: model.streaming)
        for tool in ("check", "stop"):
            result = await boss.call_tool(tool, {"request": asked["request"]})
            assert result.is_error and "no request of that id" in result.content[0].text
        assert (await call_gateway_tool(ana, "stop", request=asked["request"]))["text"] == "Stopped by Ana."
    await until(lambda: not model.streaming)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_that_is_given_up_leaves_the_turn_at_work(front, model, mode):
    go_on = asyncio.Event()
    model.answers(Say(go_on, "Done."))
    async with (await front()).ana.mcp(mode=mode) as client:
        calling = asyncio.create_task(call_gateway_tool(client, "ask", text="think", key="1"))
        await until(lambda: model.streaming)
        calling.cancel()
        await asyncio.wait([calling])
        go_on.set()
        assert (await call_gateway_tool(client, "ask", text="think", key="1"))["text"] == "Done." and len(
            model.heard
        ) == 1


async def test_a_wrong_call_is_told_why(front):
    async with (await front()).ana.mcp() as client:
        for arguments, cause in [({}, "arguments.text"), ({"text": "hi", "image": ""}, "arguments.image")]:
            result = await client.call_tool("ask", arguments)
            assert result.is_error and cause in result.content[0].text
        with pytest.raises(mcp.MCPError, match="The tools are: ask"):
            await client.call_tool("approve", {})


async def test_a_request_that_waits_for_the_model_says_so(front, model, monkeypatch):
    monkeypatch.setattr("bot.features.gateways.mcp_server.WAIT_SECONDS", 0)
    model.answers(refusal("Back soon.", 503, {"Retry-After": "600"}))
    async with (await front()).ana.mcp() as ana:
        request = (await call_gateway_tool(ana, "ask", text="think"))["request"]

        async def says_so():
            return "The model is not available" in (await call_gateway_tool(ana, "check", request=request))["text"]

        await until(says_so)
        assert (await call_gateway_tool(ana, "stop", request=request))["text"] == "Stopped by Ana."
