"""Real MCP servers under a supervisor."""

import asyncio
import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web

from agent.tools.base import CutOff, ToolError
from agent.util.secret_redactor import SecretRedactor
from bot.features.mcp.client.supervisor import McpSupervisor
from bot.features.mcp.client.tool_catalog import qualified_tool_name
from bot.features.mcp.settings import McpSettings
from storage.queries import sessions
from tests.support.fakes.model import Say, Use
from tests.support.fakes.serving import serving
from tests.support.mcp_servers import call_tool, supervised
from tests.support.real import fork_client
from tests.support.real.bot import LEDGER
from tests.support.turn_rig import BEN, CALLER
from tests.support.waiting import free_port, until


@pytest.fixture(params=["stdio", "http"])
async def ledger(request, tmp_path):
    """Yields the supervisor, and a function that brings a killed server back where the supervisor can't."""
    port, processes = free_port(), []

    def revive():
        if request.param == "http":
            processes.append(subprocess.Popen([sys.executable, LEDGER, "book", str(port)], cwd=tmp_path))

    revive()
    stdio = {"command": sys.executable, "args": (str(LEDGER), "book")}
    async with supervised(tmp_path, **({"url": f"http://127.0.0.1:{port}/mcp"} if processes else stdio)) as supervisor:
        yield supervisor, revive
    for process in processes:
        process.kill()
        process.wait()


async def test_a_server_that_dies_in_mid_call_cuts_it_off_and_is_connected_again(ledger, tmp_path):
    supervisor, revive = ledger
    pid = int(await call_tool(supervisor, "pid"))
    assert [tool.name for tool in supervisor.tools if not tool.read_only] == [
        "ledger__append",
        "ledger__restart",
        "ledger__kill_client",
    ]
    with pytest.raises(ToolError, match="the ledger is closed"):
        await call_tool(supervisor, "odd_name")

    writing = asyncio.create_task(call_tool(supervisor, "append", entry="one", linger=60))
    await until(lambda: (tmp_path / "book").exists() and (tmp_path / "book").read_text())
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(CutOff):
        await writing
    await until(lambda: supervisor.problem)
    revive()
    assert await call_tool(supervisor, "append", entry="two") == "wrote two"
    assert (tmp_path / "book").read_text() == "one\ntwo\n"


async def test_a_server_that_dies_while_idle_puts_no_write_in_doubt(ledger):
    supervisor, revive = ledger
    pid = int(await call_tool(supervisor, "pid"))
    [append] = [tool for tool in supervisor.tools if tool.name == "ledger__append"]
    os.kill(pid, signal.SIGKILL)
    with suppress(ChildProcessError):  # It may have been reaped already.
        await until(lambda: supervisor.problem or os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    with pytest.raises(ToolError, match="the call was not made"):
        await append.run({"entry": "one"}, CALLER)
    revive()
    assert int(await call_tool(supervisor, "pid")) != pid


@pytest.mark.parametrize("ledger", ["http"], indirect=True)
async def test_an_answer_that_a_proxy_garbles_is_a_cut_off_and_spares_other_calls(ledger, tmp_path):
    direct, _ = ledger
    await until(lambda: direct.tools)
    garbled = {
        "cut": {"text": '{"jsonrpc": "2.0", "res', "content_type": "application/json"},
        "page": {"text": "<html>", "content_type": "text/html"},
        "accepted": {"status": 202},
        "gateway": {"status": 504},
    }

    async def proxy(request):
        body = await request.read()
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        async with aiohttp.request(request.method, str(direct._settings.url), data=body, headers=headers) as real:
            answer = {"body": await real.read(), "status": real.status, "content_type": real.content_type}
        return web.Response(**next((how for entry, how in garbled.items() if f'"{entry}"'.encode() in body), answer))

    async with serving([web.route("*", "/mcp", proxy)]) as url, supervised(tmp_path, url=f"{url}/mcp") as supervisor:
        innocent = asyncio.create_task(call_tool(supervisor, "append", entry="innocent", linger=1))
        for entry in garbled:
            with pytest.raises(CutOff):
                await call_tool(supervisor, "append", entry=entry)
        assert await innocent == "wrote innocent"
    assert sorted((tmp_path / "book").read_text().split()) == sorted([*garbled, "innocent"])


async def test_a_turn_waits_for_a_server_that_is_connecting(rig, model, tmp_path):
    model.answers(Say(Use("ledger__pid")), Say("Done."))
    async with supervised(
        tmp_path, command=sys.executable, args=fork_client.arguments_for(LEDGER, "book")
    ) as supervisor:
        await rig.start(sources=[supervisor])
        await rig.ask()
    assert "ledger__append" in model.heard[0].tools
    with pytest.raises(ProcessLookupError):
        os.kill(int(model.heard[1].last), 0)


@pytest.mark.parametrize("tools", [["*"], ["look"]], ids=["still allowed", "no longer allowed"])
async def test_a_prompt_outlasts_a_server_that_is_only_away(rig, model, tmp_path, tools):
    model.answers(Say(Use("ledger__append", entry="rent")), Say("Done."))
    async with supervised(
        tmp_path, command=sys.executable, args=fork_client.arguments_for(LEDGER, "book")
    ) as supervisor:
        await rig.start(sources=[supervisor])
        await rig.ask()
    async with supervised(tmp_path, command="no-such-program") as supervisor:
        await rig.start(sources=[supervisor], tools=tools)
        await rig.ask("any news?", by=BEN)
        assert len(await rig.prompts()) == (tools == ["*"])


async def test_a_turn_does_not_wait_long_for_a_server_that_hangs(rig, model, tmp_path, monkeypatch):
    monkeypatch.setattr("bot.features.mcp.client.supervisor.TURN_WAIT_SECONDS", 0.3)
    async with supervised(tmp_path, command=sys.executable, args=("-c", "import sys; sys.stdin.read()")) as supervisor:
        await rig.start(sources=[supervisor])
        await rig.ask()
    assert model.heard[0].tools == ["look", "pay"]


async def test_restarts_while_a_server_connects_do_not_count_against_the_turn(rig, tmp_path):
    never_started = McpSupervisor("ledger", McpSettings(command="unused"), tmp_path, None, SecretRedactor(()))

    async def epoch():
        return (await rig.db.read(sessions.get, rig.session)).epoch

    await rig.start(sources=[never_started])
    await rig.say("hello")
    for starts in range(1, 9):
        while await epoch() < starts:
            await asyncio.sleep(0.01)
        await rig.start(sources=[never_started] * (starts < 8))
    assert await rig.replies() == ["You said: Ana: hello"]


async def test_a_list_is_read_to_its_last_page_and_a_gigabyte_is_dropped_as_it_comes(tmp_path):
    async with supervised(
        tmp_path, command=sys.executable, args=(str(LEDGER.with_name("mcp_old_protocol_server.py")),)
    ) as supervisor:
        await until(lambda: len(supervisor.tools) == 3)
        tracemalloc.start()
        try:
            with pytest.raises(CutOff, match="over 16 MB"):
                await call_tool(supervisor, "page2", megabytes=1024)
            assert tracemalloc.get_traced_memory()[1] < 40_000_000
        finally:
            tracemalloc.stop()
        assert await call_tool(supervisor, "page0", megabytes=0) == "cut ?"


@pytest.mark.parametrize("ledger", ["http"], indirect=True)
async def test_too_large_an_answer_over_http_is_dropped_too(ledger):
    with pytest.raises(CutOff, match="16"):
        await call_tool(ledger[0], "lines", count=20, of="x" * 1_000_000)
    assert await call_tool(ledger[0], "lines", count=1, of="x") == "line 0 of x\n"


async def test_a_missing_folder_is_told_from_a_missing_command(tmp_path):
    async with supervised(tmp_path, command=sys.executable, cwd="gone") as supervisor:
        await until(lambda: supervisor.problem == f"its cwd, {tmp_path}/gone, was not found")


def test_an_alias_is_a_valid_name_and_keeps_tools_apart():
    names = [qualified_tool_name("s", tool) for tool in ("a_b", "a.b", "a/b", "x" * 70, "x" * 71)]
    assert names[0] == "s__a_b" and len(set(names)) == 5
    assert all(len(name) <= 64 and name.isidentifier() for name in names)
