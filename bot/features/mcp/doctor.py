"""Checks for `threadhand doctor`: whether each MCP server connects, or people could sign in to it."""

import asyncio

from agent.files.file_reader import FileReader
from agent.util.formatting import one_line
from bot.config.base import Config
from bot.features.mcp.client.supervisor import FIRST_ATTEMPT, McpSupervisor
from bot.features.mcp.server_manager import LOCKED_PROBLEM
from bot.features.mcp.settings import McpSettings
from bot.runtime.findings import Check, fault, ok, warning


async def check_server(config: Config, name: str, settings: McpSettings, reader: FileReader) -> Check:
    """Connect to one server and report its tools. For a server with OAuth, check that people could sign in."""

    if name in config.locked_servers:
        yield fault(LOCKED_PROBLEM)
        return

    if settings.oauth:
        async for finding in _check_sign_in(config, name, settings):
            yield finding
        return
    supervisor = McpSupervisor(name, settings, config.folder, reader, config.redactor)
    async with asyncio.TaskGroup() as group:
        running = group.create_task(supervisor.run())
        while supervisor.problem == FIRST_ATTEMPT:
            await asyncio.sleep(0.05)
        problem = supervisor.problem
        tool_count = len(supervisor.tools)
        running.cancel()
    if problem:
        advice = "Check its url and headers." if settings.url else "Run its command by hand to see what it says."
        yield fault(f"it is not connected: {one_line(problem, 300)}", advice)
    elif tool_count:
        yield ok(f"it is connected; tools: {tool_count}")
    else:
        yield warning("it is connected, and offers no tools")
    for tool in supervisor.left_out:
        yield warning(f"a tool is left out: {tool}", "Update the server, or tell its makers.")


async def _check_sign_in(config: Config, name: str, settings: McpSettings) -> Check:
    """Read the issuer's metadata. This registers no client, and signs nobody in."""
    from mcp.client.oauth import OAuthError

    from bot.features.mcp.oauth.client import OAuthClient, OAuthClientKind

    client = OAuthClient(name, settings, config.url, config.settings.web.private)
    try:
        issuer = await client.discover()
    except OAuthError as error:
        yield fault(f"its sign-in can't be looked up: {one_line(str(error), 300)}", "Check its url and oauth.issuer.")
        if client.oauth.issuer:
            yield ok(f"the redirect address is {client.redirect_uri(client.oauth.issuer)}")
        return
    kind = client.kind_for(issuer)
    if not kind:
        cause = f"nobody can sign in, because {issuer.issuer} does not let the bot register itself"
        yield fault(cause, client.registration_advice(issuer.issuer))
        return
    explanations = {
        OAuthClientKind.CONFIGURED: f"the bot is the client {client.oauth.client_id}",
        OAuthClientKind.DYNAMIC: "the bot registers itself",
        OAuthClientKind.DOCUMENT: f"that server must be able to read {client.document_url}",
    }
    yield ok(f"each person signs in at {issuer.issuer}; {explanations[kind]}")
    redirect_uri = client.redirect_uri(None if kind is OAuthClientKind.DOCUMENT else issuer.issuer)
    yield ok(f"the redirect address is {redirect_uri}")
