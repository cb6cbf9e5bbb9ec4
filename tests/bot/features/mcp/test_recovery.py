"""MCP servers that get stuck, send what the protocol forbids, refuse a POST, or stand behind a proxy."""

import asyncio
import base64
import json
import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web

from agent.builtin_tools.tool_search import search_tools, tools_to_list
from agent.tools.base import CutOff, Tool, ToolError
from tests.support.fakes.serving import serving
from tests.support.mcp_servers import FAULTY_SERVER, ScriptedMcpServer, call_tool, supervised
from tests.support.turn_rig import CALLER
from tests.support.waiting import until

PICTURE = base64.b64encode(b"not much of a picture " * 9).decode()


def faulty(folder, *tools):
    return supervised(folder, command=sys.executable, args=("-S", FAULTY_SERVER, json.dumps(tools)))


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr("bot.features.mcp.client.stdio_transport.GRACE_SECONDS", 0.05)


async def give_up_on(supervisor, name, *, timed_out=True, when=lambda: True):
    """Cancels a call that is under way, as its timeout or a stop would."""
    [tool] = await until(lambda: [each for each in supervisor.tools if each.name == f"ledger__{name}"])
    running = asyncio.create_task(tool.run({}, replace(CALLER, timed_out=lambda: timed_out)))
    await until(lambda: supervisor.busy and when())
    running.cancel()
    await asyncio.wait([running])


async def test_a_server_that_one_call_blocks_is_restarted_and_the_next_call_waits_for_that(tmp_path, monkeypatch):
    monkeypatch.setattr("bot.features.mcp.client.watchdog.PROBE_SECONDS", 0.1)
    async with faulty(tmp_path) as supervisor:
        before = await call_tool(supervisor, "pid")
        await give_up_on(supervisor, "block", when=(tmp_path / "blocked").exists)
        assert await call_tool(supervisor, "pid") != before
        assert supervisor.last_restart.cause == "it stopped answering after a call had timed out"
        with pytest.raises(ProcessLookupError):
            os.kill(int(before), 0)


async def test_a_server_that_lists_its_tools_and_answers_no_call_is_restarted(tmp_path):
    async with faulty(tmp_path) as supervisor:
        before = await call_tool(supervisor, "pid")
        await give_up_on(supervisor, "deadlock")
        await give_up_on(supervisor, "pid")
        assert await call_tool(supervisor, "pid") != before
        assert supervisor.last_restart.cause == "2 calls in a row timed out"


async def test_slow_calls_and_stopped_calls_restart_no_server(tmp_path, monkeypatch):
    monkeypatch.setattr("bot.features.mcp.client.watchdog.PROBE_SECONDS", 60)
    async with faulty(tmp_path) as supervisor:
        before = await call_tool(supervisor, "pid")
        for timed_out in (True, True, False, False):
            await give_up_on(supervisor, "ignore", timed_out=timed_out)
            assert not timed_out or await call_tool(supervisor, "pid") == before
        assert await call_tool(supervisor, "pid") == before and not supervisor.last_restart


async def test_a_call_that_times_out_behind_a_long_one_does_not_cut_that_off(tmp_path, monkeypatch):
    monkeypatch.setattr("bot.features.mcp.client.watchdog.PROBE_SECONDS", 0)
    async with faulty(tmp_path) as supervisor:
        long = asyncio.create_task(call_tool(supervisor, "block"))
        await until((tmp_path / "blocked").exists)
        await give_up_on(supervisor, "pid", when=lambda: len(supervisor._connection._tracker.calls) == 2)
        (tmp_path / "released").touch()
        assert await long == await call_tool(supervisor, "pid")


async def test_a_server_that_freezes_while_idle_is_restarted(tmp_path, monkeypatch):
    monkeypatch.setattr("bot.features.mcp.client.watchdog.IDLE_SECONDS", 0.1)
    async with faulty(tmp_path) as supervisor:
        await until(lambda: supervisor.tools)
        frozen = supervisor._connection._probe.process
        with suppress(ProcessLookupError):  # On a slow machine, so short a probe may have ended it already.
            frozen.send_signal(signal.SIGSTOP)
        await until(lambda: frozen.returncode is not None and supervisor.tools)
        assert supervisor.last_restart.cause == "it stopped answering"


async def test_a_stuck_server_over_http_has_a_problem_until_it_answers_a_new_session(tmp_path, monkeypatch):
    async def hang(*_):
        await released.wait()
        return web.Response(status=503)

    monkeypatch.setattr("bot.features.mcp.client.watchdog.PROBE_SECONDS", 0.1)
    server, released = ScriptedMcpServer(), asyncio.Event()
    async with server.connected(tmp_path) as supervisor:
        await until(lambda: supervisor.tools)
        server.instead = dict.fromkeys(["tools/call", "tools/list"], hang)
        await give_up_on(supervisor, "write")
        await until(lambda: "stopped answering" in (supervisor.problem or ""))
        server.instead.clear()
        released.set()
        assert await call_tool(supervisor, "write") == "written" and not supervisor.problem


async def test_malformed_tools_are_left_out_and_named_and_the_others_work(tmp_path):
    schema = {"inputSchema": {"type": "object"}}
    bad = [{"name": "bare"}, {"name": "list", "inputSchema": {"type": "array"}}, {"name": 7} | schema, None, schema]
    async with faulty(tmp_path, *bad, {"name": "last"} | schema) as supervisor:
        assert await call_tool(supervisor, "pid") and await call_tool(supervisor, "last")
        assert [each.partition(":")[0] for each in supervisor.left_out] == [
            "bare (inputSchema",
            "list (inputSchema.type",
            "7 (name",
            "a tool with no name (its entry",
            "a tool with no name (name",
        ]


async def test_the_model_gets_all_of_a_result_once_or_is_told_what_it_lacks(tmp_path):
    rows = {"rows": [{"id": 1}]}
    odd = {"type": "video", "mimeType": "video/mp4", "data": PICTURE}
    cases = [
        (
            {"content": [text("1 row")], "structuredContent": rows},
            '1 row\n[Structured content:]\n{"rows": [{"id": 1}]}',
        ),
        ({"structuredContent": rows}, json.dumps(rows)),
        ({"content": None, "structuredContent": [1, 2]}, '{"result": [1, 2]}'),
        ({"content": [text(json.dumps(rows, indent=1))], "structuredContent": rows}, json.dumps(rows, indent=1)),
        ({"content": [text("a"), text("b")], "structuredContent": {"result": ["a", "b"]}}, "a\nb"),
        ({"content": [text("5")], "structuredContent": {"result": 5}}, "5"),
        ({"content": "bare"}, "bare"),
        (
            {"content": [text("Here."), odd]},
            "Here.\n[A part of the type video is not valid MCP content: "
            '{"type": "video", "mimeType": "video/mp4", "data": "(left out)"}]',
        ),
    ]
    async with faulty(tmp_path) as supervisor:
        assert [await call_tool(supervisor, "reply", result=result) for result, _ in cases] == [
            each for _, each in cases
        ]
        sound = {"type": "audio", "mimeType": "audio/wav", "data": PICTURE}
        output = await call_tool(supervisor, "reply", result={"content": [sound], "structuredContent": {"file": sound}})
        assert len(output.files) == 1 and '"data": "(the file above)"' in output.text
        with pytest.raises(ToolError, match=r'(?s)Failed.*"code": 7'):
            failed = {"content": [text("Failed.")], "structuredContent": {"code": 7}, "isError": True}
            await call_tool(supervisor, "reply", result=failed)
        with pytest.raises(CutOff, match="not valid JSON-RPC"):
            await call_tool(supervisor, "reply", result=None)


async def test_a_post_that_an_sse_server_refuses_fails_that_call_at_once_and_no_other(tmp_path):
    streams, results = [], ScriptedMcpServer()._results

    async def events(request):
        streams.append(response := web.StreamResponse(headers={"Content-Type": "text/event-stream"}))
        await response.prepare(request)
        await response.write(b"event: endpoint\ndata: /messages\n\n")
        await until(lambda: not request.transport or request.transport.is_closing())
        return response

    async def take(request):
        message = await request.json()
        if status := message.get("params", {}).get("arguments", {}).get("status"):
            return web.Response(status=status)
        if result := results.get(message["method"]):
            answer = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
            await streams[-1].write(f"data: {answer}\n\n".encode())
        return web.Response(status=202 if result or "id" not in message else 400)

    routes = [web.get("/sse", events), web.post("/messages", take)]
    async with serving(routes) as url, supervised(tmp_path, url=f"{url}/sse") as supervisor:
        for status, fault in ((400, ToolError), (429, ToolError), (502, CutOff)):
            with pytest.raises(fault, match=f"status {status}"):
                await call_tool(supervisor, "write", status=status)
        assert await call_tool(supervisor, "write") == "written" and len(streams) == 1
        with pytest.raises(ToolError, match="the call was not made"):
            await call_tool(supervisor, "write", status=404)
        assert await call_tool(supervisor, "write") == "written" and len(streams) == 2


@pytest.mark.parametrize(("exempt", "through_proxy"), [("example.org", True), ("127.0.0.0/8", False)])
async def test_a_server_over_http_is_reached_through_the_proxy_unless_exempt(
    tmp_path, monkeypatch, exempt, through_proxy
):
    carried = []

    async def forward(request):
        carried.append(request.path)
        async with aiohttp.request(request.method, request.url, data=await request.read()) as answer:
            return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)

    async with serving([web.route("*", "/{path:.*}", forward)]) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", exempt)
        async with ScriptedMcpServer().connected(tmp_path) as supervisor:
            assert await call_tool(supervisor, "write") == "written"
    assert bool(carried) == through_proxy


@pytest.mark.parametrize(("own", "served"), [(30, 100), (200, 0), (120, 20)])
def test_a_request_never_has_more_tools_than_providers_take(own, served):
    names = [*(f"own{number}" for number in range(own)), *(f"server__tool{number}" for number in range(served))]
    tools = [Tool(name, "", {}, True, None) for name in names]
    shown = tools_to_list([search_tools, *tools], (), 1000)
    assert search_tools in shown and len(shown) <= 128 - 24
    assert len(tools_to_list(tools, (), 1000)) == 128
    assert tools_to_list([search_tools, *tools[:128]], (), 1000) == tools[:128]
