"""Checks for `threadhand doctor`: whether each MCP server connects, or people could sign in to it."""

import asyncio

from agent.files.reading import Reader
from agent.wording import one_line
from bot.config import Config
from bot.doctor.findings import Check, fault, ok, warning
from bot.mcp_servers import LOCKED


async def check_server(config: Config, name: str, reader: Reader) -> Check:
    """Connect to one server and report its tools. For a server with OAuth, check that people could sign in."""
    from agent.mcp.supervisor import Supervisor

    if name in config.locked_servers:
        yield fault(LOCKED)
        return
    settings = config.settings.mcp[name]
    if settings.oauth:
        async for finding in _check_sign_in(config, name):
            yield finding
        return
    supervisor = Supervisor(name, settings, config.folder, reader, config.redactor)
    async with asyncio.TaskGroup() as group:
        running = group.create_task(supervisor.run())
        while supervisor.problem == "connecting":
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


async def _check_sign_in(config: Config, name: str) -> Check:
    """Read the issuer's metadata. This registers no client, and signs nobody in."""
    from mcp.client.oauth import OAuthError

    from agent.mcp.oauth_client import ClientKind, OAuthClient

    client = OAuthClient(name, config.settings.mcp[name], config.url, config.settings.web.private)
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
        yield fault(cause, client.how_to_register(issuer.issuer))
        return
    explanations = {
        ClientKind.CONFIGURED: f"the bot is the client {client.oauth.client_id}",
        ClientKind.DYNAMIC: "the bot registers itself",
        ClientKind.DOCUMENT: f"that server must be able to read {client.document_url}",
    }
    yield ok(f"each person signs in at {issuer.issuer}; {explanations[kind]}")
    yield ok(f"the redirect address is {client.redirect_uri(None if kind is ClientKind.DOCUMENT else issuer.issuer)}")
