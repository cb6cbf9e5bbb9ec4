"""MCP's part of the console's health page: the state of each server, and a form that adds a server to the config."""

import asyncio
import json
import shlex
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from aiohttp import web
from filelock import Timeout

from agent.util.formatting import escape_markdown
from bot.config.base import Config
from bot.config.file_editor import OperatorFileError, errors_naming, read_if_exists, write
from bot.config.loader import DEFAULT_FILE
from bot.config.sealed_variables import PREFIX as SEALED_PREFIX
from bot.features.mcp.client.supervisor import McpSupervisor
from bot.features.mcp.importer.config_text import append_tables, configured_servers
from bot.features.mcp.importer.planner import plan_import
from bot.features.mcp.importer.variable_rewriter import VARIABLE_REFERENCE
from bot.runtime.reload_requests import request_reload
from bot.web.console.layout import PageSection
from bot.web.console.pages import ConsolePage, PageError, PageRequest
from bot.web.registry import WebRegistry
from storage.files import owner_only

LOCK_SECONDS = 30


def add_to_console(registry: WebRegistry, *, shared: Iterable[McpSupervisor], per_user_names: Collection[str]) -> None:
    """Add MCP's sections to the health page, and the handler of its form."""
    by_display_name = {server.display_name: server for server in shared}
    registry.add_templates(Path(__file__).with_name("templates"))
    registry.add_section(
        PageSection(
            slot="health.connection_details", template="mcp_connection_details.html", data=lambda: by_display_name
        )
    )
    registry.add_section(
        PageSection(slot="health.connections", template="mcp_per_user_servers.html", data=lambda: per_user_names)
    )
    registry.add_section(PageSection(slot="health.forms", template="mcp_add_server.html"))
    registry.add_page(ConsolePage(path="/health", method="POST", handler=add_server, admin=True))


async def add_server(request: PageRequest) -> web.Response:
    """Write the server of the form to the config, and make every replica reload.

    Only the operator can add a program, because an admin in chat may have no shell on the host.
    """
    name = request.form.get("name", "").strip()
    url = request.form.get("url", "").strip()
    token = request.form.get("token", "").strip()
    command = request.form.get("command", "").strip()
    if not name or bool(url) == bool(command):
        raise PageError("Give the server a name, and either its address or its command.")
    if command and not request.principal.is_operator:
        raise PageError("Only the operator can add a program. `threadhand login` gives their link.", 403)
    server: dict[str, object] = _parse_command(command) if command else {"url": url}
    if url and token:
        server["headers"] = {"Authorization": f"Bearer {token.removeprefix('Bearer ')}"}
    try:
        added = await asyncio.to_thread(save_server, request.services.config, name, server)
    except OperatorFileError as error:
        raise PageError(escape_markdown(f"Nothing was added. {error}"), 409) from None
    await request.audit("MCP server added", added)
    await request.db.write(request_reload, request.services.dispatcher)
    return request.redirect("health")


def save_server(config: Config, name: str, server: dict[str, object]) -> str:
    """Write a server to the config, encrypt its credentials, and return the name that it got.

    A lock file in `data_dir`, which replicas share, keeps two of them from writing at once.
    """
    file = config.data_dir / "locks" / "config.lock"
    with errors_naming(file):
        try:
            with owner_only.lock(file, LOCK_SECONDS):
                return _save(config, name, server)
        except Timeout:
            raise PageError("Another server is being added. Try again in a moment.", 409) from None


def _save(config: Config, name: str, server: dict[str, object]) -> str:
    """Do the work of `save_server`.

    A server whose credentials can no longer be decrypted may be entered again, which replaces only its credentials.
    """
    file = config.file or DEFAULT_FILE
    with errors_naming(file):
        mark, text = read_if_exists(file)
        present = configured_servers(text)
    # Never reuse the variable of another server, even one whose value is lost.
    others = {key: table for key, table in present.items() if key != name or key not in config.locked_servers}
    taken_variables = dict.fromkeys(_variable_names(others), "")
    planned = plan_import({name: server}, file.parent.resolve(), others, taken_variables, SEALED_PREFIX)
    if not planned.tables:
        raise PageError(escape_markdown(" ".join(planned.notes)))
    # Refuse `${VARIABLE}` in the form. It would send one of the bot's secrets to whoever runs that URL.
    if _variable_names(planned.tables) - planned.secrets.keys():
        raise PageError("Write the values out. Only the config itself can name an environment variable.")
    [(name, table)] = planned.tables.items()
    if present.get(name, table) != table:
        raise PageError(
            escape_markdown(f"[mcp.{name}] is in the config with other settings. Enter the same, or remove it there.")
        )
    with errors_naming(file):
        new_text = text if name in present else append_tables(text, planned.tables)
        config.sealed_variables.store(planned.secrets)
        if new_text != text:
            write(file, mark, new_text, private=False)
    return name


def _variable_names(tables: Mapping[str, object]) -> set[str]:
    return {reference[1] for reference in VARIABLE_REFERENCE.finditer(json.dumps(tables, default=str))}


def _parse_command(command: str) -> dict[str, object]:
    try:
        program, *arguments = shlex.split(command)
    except ValueError as error:
        raise PageError(f"The command can't be read: {error}.") from None
    return {"command": program, "args": arguments}
