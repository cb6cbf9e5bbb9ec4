"""Checks what tools rest on: MCP servers, folders of documents, and the shell's sandbox."""

import asyncio
from pathlib import Path

from agent.files.reading import Reader
from agent.knowledge.library import Library, Source
from agent.knowledge.reading import shown
from agent.sandbox.contract import Backend, Running, Unavailable
from agent.wording import one_line
from bot import folders
from bot.config import Config, StartError
from bot.doctor.findings import Check, Finding, Level, fault, ok, warning
from bot.mcp_servers import LOCKED
from bot.toolkit import backend_of

SHELL_SECONDS = 30
MOST_SKIPPED = 50


async def server(config: Config, name: str, reader: Reader) -> Check:
    from agent.mcp.supervisor import Supervisor

    if name in config.locked_servers:
        yield fault(LOCKED)
        return
    if (settings := config.settings.mcp[name]).oauth:
        async for finding in _sign_in(config, name):
            yield finding
        return
    supervisor = Supervisor(name, settings, config.folder, reader, config.redactor)
    async with asyncio.TaskGroup() as group:
        running = group.create_task(supervisor.run())
        while supervisor.problem == "connecting":
            await asyncio.sleep(0.05)
        problem, count = supervisor.problem, len(supervisor.tools)
        running.cancel()
    if problem:
        mend = "Check its url and headers." if settings.url else "Run its command by hand to see what it says."
        yield fault(f"it is not connected: {one_line(problem, 300)}", mend)
    else:
        yield ok(f"it is connected; tools: {count}") if count else warning("it is connected, and offers no tools")
    for each in supervisor.left_out:
        yield warning(f"a tool is left out: {each}", "Update the server, or tell its makers.")


async def _sign_in(config: Config, name: str) -> Check:
    """Reads the issuer's metadata. It registers nothing, and signs nobody in."""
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
    if not (kind := client.kind_for(issuer)):
        cause = f"nobody can sign in, because {issuer.issuer} does not let the bot register itself"
        yield fault(cause, client.how_to_register(issuer.issuer))
        return
    how = {
        ClientKind.CONFIGURED: f"the bot is the client {client.oauth.client_id}",
        ClientKind.DYNAMIC: "the bot registers itself",
        ClientKind.DOCUMENT: f"that server must be able to read {client.document_url}",
    }
    yield ok(f"each person signs in at {issuer.issuer}; {how[kind]}")
    yield ok(f"the redirect address is {client.redirect_uri(None if kind is ClientKind.DOCUMENT else issuer.issuer)}")


async def documents(config: Config, name: str, scratch: Path) -> Check:
    root, cache = config.real(config.settings.knowledge[name].path), config.data_dir / "cache" / "knowledge" / name
    if not root.is_dir():
        return  # The check of the config says so.
    library = Library(name, Source(root, cache if cache.is_dir() else scratch / "cache"))
    await library.refresh()
    if pieces := len(library.index):
        yield ok(f"{root} is read; sections: {pieces:,}")
    else:
        yield warning(f"{root} holds no document that can be read", f"Mend knowledge.{name}.path.")
    for path, cause in sorted(library.skipped.items())[:MOST_SKIPPED]:
        yield warning(f"{shown(path)} is skipped: {cause}")
    if (more := len(library.skipped) - MOST_SKIPPED) > 0:
        yield warning(f"{more:,} more are skipped, which the bot's log names at its start")


async def shells(config: Config, scratch: Path) -> Check:
    settings = config.settings
    names = {"shell", *(f"group:{name}" for name, tools in settings.all_tool_groups.items() if "shell" in tools)}
    if not any(names.intersection(each.tools) for each in settings.agents.values()):
        return
    try:
        opened = folders.checked(config)
    except StartError:
        return  # The check of the config says so.
    (folder := scratch / "shell").mkdir()
    of_projects = {f"projects.{name}.shell": each.shell for name, each in opened.projects.items() if each.shell}
    for key, each in ({"shell": settings.shell} | of_projects).items():
        finding = await _run_nothing(key, backend_of(config, opened, each), folder)
        yield warning(finding.message) if each.backend == "host" and finding.level is Level.OK else finding


async def _run_nothing(key: str, backend: Backend, folder: Path) -> Finding:
    report = Running()
    try:
        async with backend.running("true", folder, report):
            await asyncio.wait([report.ended], timeout=SHELL_SECONDS)
            report.end(f"it did not end within {SHELL_SECONDS} s")
        if (ended := report.ended.result()) == 0 and report.started:
            return ok(f"{key}: commands run {backend.description}")
        cause = one_line(report.preamble.decode(errors="replace"), 300) or str(ended)
    except Unavailable as error:
        cause = str(error)
    return fault(f"{key}: no command runs {backend.description}: {cause}", f"Mend that, or set another {key}.backend.")
