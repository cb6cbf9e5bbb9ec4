"""What becomes of a call when an MCP server, written by hand here, turns it away or breaks off."""

import sys
from dataclasses import replace

import pytest
from aiohttp import web

from agent.tools.base import CutOff, ToolError
from tests.support.mcp_servers import WRITTEN, ScriptedMcpServer, call_tool, supervised
from tests.support.turn_rig import CALLER
from tests.support.waiting import until


def status(code):
    async def refuse(*_):
        return web.Response(status=code, text="The token hush is no good.")

    return refuse


async def test_a_call_whose_answer_cannot_be_resumed_does_not_pass_for_one_that_was_never_made(tmp_path):
    async def die(request, _):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Connection": "close"})
        await response.prepare(request)
        await response.write(b"id: 1\nretry: 1\ndata:\n\n")
        await server.site.stop()
        return response

    server = ScriptedMcpServer()
    server.instead["tools/call"] = die
    async with server.connected(tmp_path) as supervisor:
        with pytest.raises(CutOff):
            await call_tool(supervisor, "write")


@pytest.mark.parametrize("code", [401, 403, 429])
async def test_a_call_that_is_turned_away_has_failed_and_is_not_in_doubt(tmp_path, code):
    server = ScriptedMcpServer()
    server.instead["tools/call"] = status(code)
    async with server.connected(tmp_path) as supervisor:
        with pytest.raises(ToolError, match=f"did not take the call: it answered with status {code}"):
            await call_tool(supervisor, "write")
        server.instead.clear()
        assert await call_tool(supervisor, "write") == "written"


async def test_an_operator_is_told_that_the_credentials_are_refused(tmp_path):
    server = ScriptedMcpServer()
    server.instead = dict.fromkeys(["server/discover", "initialize"], status(401))
    async with server.connected(tmp_path) as supervisor:
        await until(lambda: supervisor.problem != "connecting")
        assert supervisor.problem == "it answered with status 401, so an operator should check its credentials"
    assert server.heard[1]["params"]["clientInfo"]["name"] == "threadhand"


async def test_a_list_that_fails_does_not_cut_off_a_call_that_is_running(tmp_path, monkeypatch):
    async def outlast_some_lists(_, message):
        server.instead["tools/list"], before = status(502), len(server.heard)
        await until(lambda: len(server.heard) > before + 1)
        return server.answer(message, WRITTEN)

    monkeypatch.setattr("bot.features.mcp.client.connection.RELIST_SECONDS", 0.2)
    server = ScriptedMcpServer()
    server.instead["tools/call"] = outlast_some_lists
    async with server.connected(tmp_path) as supervisor:
        assert await call_tool(supervisor, "write") == "written"


async def test_a_link_that_cannot_be_sent_privately_cancels_the_question_and_spares_the_call(tmp_path):
    class InPublic:
        async def whisper(self, text):
            raise ToolError("There is no way to send a private message.")

    async def ask_first(_, message):
        if answers := message["params"].get("inputResponses"):
            return server.answer(message, {"content": [{"type": "text", "text": answers["visit"]["action"]}]})
        params = {"mode": "url", "message": "Pay first.", "url": "https://shop.example.org/"}
        asked = {"visit": {"method": "elicitation/create", "params": params}}
        return server.answer(message, {"resultType": "input_required", "inputRequests": asked})

    server = ScriptedMcpServer(newer=True)
    server.instead["tools/call"] = ask_first
    async with server.connected(tmp_path) as supervisor:
        [tool] = await until(lambda: supervisor.tools)
        assert await tool.run({}, replace(CALLER, people=InPublic())) == "cancel"


async def test_a_server_that_outlasts_its_input_is_asked_to_end_before_it_is_killed(tmp_path):
    program = (
        "import os, signal, time; signal.signal(signal.SIGTERM, lambda *_: os._exit(open('asked', 'w').close() or 0));"
        " input(); open('ready', 'w').close(); time.sleep(60)"
    )
    async with supervised(tmp_path, command=sys.executable, args=("-c", program)):
        await until((tmp_path / "ready").exists)
    assert (tmp_path / "asked").exists()
