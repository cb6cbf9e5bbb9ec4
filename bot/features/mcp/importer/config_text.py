"""Appends to the text of threadhand.toml and .env, and checks that the new text parses to what was intended."""

import io
import re
import tomllib
from collections.abc import Mapping

import tomlkit
from dotenv import dotenv_values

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


def parse_variables(text: str) -> dict[str, str]:
    """Return the variables that the text of a .env file sets."""
    values = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def append_tables(text: str, tables: Mapping[str, ServerTable]) -> str:
    """Return the text of a config with these `[mcp.NAME]` tables added at its end."""
    lines = tomlkit.dumps({"mcp": tables}).split("\n")[:-1] if tables else []
    if lines and text.strip():
        lines.insert(0, "")
    new_text = _append_lines(text, lines)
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


def append_variables(text: str, secrets: Mapping[str, str]) -> str:
    """Return the text of a .env file with a line added for each secret that it does not hold yet."""
    before = parse_variables(text)
    lines = [f"{name}={_quoted(value)}" for name, value in secrets.items() if before.get(name) != value]
    new_text = _append_lines(text, lines)
    if parse_variables(new_text) != {**before, **secrets}:
        raise FileContentError("the secrets would not read back as they are; look for an unclosed quote")
    return new_text


def _append_lines(text: str, lines: list[str]) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    if lines and text and not text.endswith("\n"):
        text += newline
    return text + "".join(line + newline for line in lines)


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w.+/=:@\\-]+", value):
        return value
    return '"' + value.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\r"): "\\r"}) + '"'
