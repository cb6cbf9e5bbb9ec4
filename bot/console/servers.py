"""Adds an MCP server to the config, and has that read again."""

import asyncio
import json
import shlex
from collections.abc import Mapping

from aiohttp import web
from filelock import Timeout

from agent.permissions.directory import OPERATOR
from agent.wording import escape
from bot.config import DEFAULT_FILE, Config
from bot.console.pages import Refusal, Visitor
from bot.editing import FileFault, about, read_if_there, write
from bot.mcp_import.appending import servers_present, with_tables
from bot.mcp_import.servers import plan
from bot.mcp_import.variables import REFERENCE
from bot.reloading import ask_every_replica
from bot.sealed_variables import PREFIX as SEALED_PREFIX
from storage import private

LOCK_SECONDS = 30


async def add(visitor: Visitor) -> web.Response:
    """An admin in chat need not have the server's shell, so only the operator can have a program run."""
    name, url, token, command = (visitor.form.get(each, "").strip() for each in ("name", "url", "token", "command"))
    if not name or bool(url) == bool(command):
        raise Refusal("Give the server a name, and either its address or its command.")
    if command and visitor.viewer.person.id != OPERATOR.id:
        raise Refusal("Only the operator can add a program. `threadhand login` gives their link.", 403)
    server: dict[str, object] = _program(command) if command else {"url": url}
    server |= {"headers": {"Authorization": f"Bearer {token.removeprefix('Bearer ')}"}} if url and token else {}
    try:
        added = await asyncio.to_thread(_save_under_lock, visitor.app.wiring.config, name, server)
    except FileFault as fault:
        raise Refusal(escape(f"Nothing was added. {fault}"), 409) from None
    await visitor.record("MCP server added", added)
    await visitor.app.db.write(ask_every_replica, visitor.app.dispatcher)
    return visitor.go_to("health")


def _save_under_lock(config: Config, name: str, server: dict[str, object]) -> str:
    """The lock is a file in `data_dir`, which replicas share."""
    file = config.data_dir / "locks" / "config.lock"
    with about(file):
        try:
            with private.lock(file, LOCK_SECONDS):
                return _save(config, name, server)
        except Timeout:
            raise Refusal("Another server is being added. Try again in a moment.", 409) from None


def _save(config: Config, name: str, server: dict[str, object]) -> str:
    """Writes the server to the config and seals its credentials. Returns the name that it got.

    A server whose credentials no key opens can be entered again, which only replaces its credentials.
    """
    file = config.file or DEFAULT_FILE
    with about(file):
        mark, text = read_if_there(file)
        present = servers_present(text)
    # The variables of other servers are not given out again, even those whose values are lost.
    others = {key: table for key, table in present.items() if key != name or key not in config.locked_servers}
    planned = plan({name: server}, file.parent.resolve(), others, dict.fromkeys(_variables(others), ""), SEALED_PREFIX)
    if not planned.tables:
        raise Refusal(escape(" ".join(planned.notes)))
    # Or whoever runs that address would be sent one of the bot's secrets.
    if _variables(planned.tables) - planned.secrets.keys():
        raise Refusal("Write the values out. Only the config itself can name an environment variable.")
    [(name, table)] = planned.tables.items()
    if present.get(name, table) != table:
        raise Refusal(escape(f"[mcp.{name}] is in the config with other settings. Enter the same, or remove it there."))
    with about(file):
        longer = text if name in present else with_tables(text, planned.tables)
        config.sealed_variables.store(planned.secrets)
        if longer != text:
            write(file, mark, longer, private=False)
    return name


def _variables(tables: Mapping[str, object]) -> set[str]:
    return {reference[1] for reference in REFERENCE.finditer(json.dumps(tables, default=str))}


def _program(command: str) -> dict[str, object]:
    try:
        program, *arguments = shlex.split(command)
    except ValueError as error:
        raise Refusal(f"The command can't be read: {error}.") from None
    return {"command": program, "args": arguments}
