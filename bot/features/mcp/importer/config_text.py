"""Adds `[mcp.NAME]` tables to the text of threadhand.toml, and checks that the new text parses as intended."""

import tomllib
from collections.abc import Mapping

import tomlkit

from bot.config.dotenv_file import append_lines
from bot.config.file_editor import FileContentError
from bot.features.mcp.importer.planner import ServerTable


def configured_servers(text: str) -> dict[str, object]:
    """Return the `[mcp.NAME]` tables in the text of a config, by name."""
    try:
        servers = tomllib.loads(text).get("mcp", {})
    except tomllib.TOMLDecodeError as error:
        raise FileContentError(f"this is not valid TOML: {error}") from None
    if not isinstance(servers, dict):
        raise FileContentError("mcp must be a table, as in [mcp.NAME]")
    return servers


def append_tables(text: str, tables: Mapping[str, ServerTable]) -> str:
    """Return the text of a config with these `[mcp.NAME]` tables added at its end."""
    lines = tomlkit.dumps({"mcp": tables}).split("\n")[:-1] if tables else []
    if lines and text.strip():
        lines.insert(0, "")
    new_text = append_lines(text, lines)
    if not _has_gained(new_text, tables, servers_before=configured_servers(text)):
        raise FileContentError("nothing can be added to mcp = {...}; write each server in it as [mcp.NAME]")
    return new_text


def _has_gained(text: str, tables: Mapping[str, ServerTable], servers_before: Mapping[str, object]) -> bool:
    """Return whether the text is valid TOML with exactly the earlier servers and the new tables."""
    try:
        servers = configured_servers(text)
    except FileContentError:
        return False
    has_all_names = servers.keys() == {*servers_before, *tables}
    return has_all_names and all(servers[name] == table for name, table in tables.items())
