"""MCP servers for tests, and helpers that connect to them and call their tools."""

import asyncio
import sys
from contextlib import asynccontextmanager

from aiohttp import web

from agent.files.file_reader import FileReader
from agent.util.secret_redactor import SecretRedactor
from bot.features.mcp.client.supervisor import McpSupervisor
from bot.features.mcp.settings import McpSettings
from storage.files.blobs import BlobStore
from tests.support.real import fork_client
from tests.support.real.bot import LEDGER
from tests.support.turn_rig import CALLER
from tests.support.waiting import free_port, until


@asynccontextmanager
async def supervised(folder, **settings):
    supervisor = McpSupervisor(
        "ledger", McpSettings(**settings), folder, FileReader(BlobStore(folder / "files")), SecretRedactor(())
    )
    task = asyncio.create_task(supervisor.run())
    try:
        yield supervisor
    finally:
        task.cancel()
        await asyncio.wait([task])


async def call_tool(supervisor, name, **arguments):
    [tool] = await until(lambda: [tool for tool in supervisor.tools if tool.name.startswith(f"ledger__{name}")])
    return await tool.run(arguments, CALLER)


WRITTEN = {"content": [{"type": "text", "text": "written"}]}


class ScriptedMcpServer:
    """It speaks the older protocol, or the newer one. `instead` has a handler for each method that misbehaves."""

    def __init__(self, *, newer=False):
        self.instead, self.heard = {}, []
        self._extra = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"} if newer else {}
        tools, about = {"capabilities": {"tools": {}}}, {"name": "hand", "version": "1"}
        self._results = {
            "initialize": {"protocolVersion": "2025-11-25", "serverInfo": about} | tools,
            "server/discover": newer and {"supportedVersions": ["2026-07-28"]} | tools,
            "tools/list": {"tools": [{"name": "write", "inputSchema": {"type": "object"}}]},
            "tools/call": WRITTEN,
        }

    @asynccontextmanager
    async def connected(self, folder):
        app, port = web.Application(), free_port()
        app.router.add_post("/mcp", self._take)
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        self.site = web.TCPSite(runner, "127.0.0.1", port)
        await self.site.start()
        try:
            async with supervised(folder, url=f"http://127.0.0.1:{port}/mcp") as supervisor:
                yield supervisor
        finally:
            await runner.cleanup()

    def answer(self, message, result):
        response = web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": self._extra | result})
        response.force_close()
        return response

    async def _take(self, request):
        self.heard.append(message := await request.json())
        if handler := self.instead.get(message["method"]):
            return await handler(request, message)
        if result := self._results.get(message["method"]):
            return self.answer(message, result)
        return web.Response(status=400 if "id" in message else 202)


FAULTY_SERVER = str(LEDGER.with_name("mcp_faulty_server.py"))


def office_server():
    return {
        "office": {
            "command": sys.executable,
            "args": fork_client.arguments_for(LEDGER.with_name("mcp_office_server.py")),
        }
    }


async def wait_for_tool(app, name):
    await until(lambda: name in app.runtime.core.agents.agents["default"].toolbox.catalog().tools)
