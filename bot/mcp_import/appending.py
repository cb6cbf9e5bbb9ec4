"""Adds to the text of threadhand.toml and of .env, and checks that the result reads as it is meant to."""

import io
import re
import tomllib
from collections.abc import Mapping

import tomlkit
from dotenv import dotenv_values

from bot.editing import UnusableError
from bot.mcp_import.servers import Table


def servers_present(text: str) -> dict[str, object]:
    try:
        servers = tomllib.loads(text).get("mcp", {})
    except tomllib.TOMLDecodeError as error:
        raise UnusableError(f"this is not valid TOML: {error}") from None
    if not isinstance(servers, dict):
        raise UnusableError("mcp must be a table, as in [mcp.NAME]")
    return servers


def variables_set(text: str) -> dict[str, str]:
    values = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def with_tables(text: str, tables: Mapping[str, Table]) -> str:
    lines = ["", *tomlkit.dumps({"mcp": tables}).split("\n")[:-1]] if tables else []
    longer, expected = _appended(text, lines if text.strip() else lines[1:]), {**servers_present(text), **tables}
    try:
        sound = servers_present(longer).keys() == expected.keys() and all(
            servers_present(longer)[name] == table for name, table in tables.items()
        )
    except UnusableError:
        sound = False
    if not sound:
        raise UnusableError("nothing can be added to mcp = {...}; write each server in it as [mcp.NAME]")
    return longer


def with_variables(text: str, secrets: Mapping[str, str]) -> str:
    before = variables_set(text)
    lines = [f"{name}={_quoted(value)}" for name, value in secrets.items() if before.get(name) != value]
    longer = _appended(text, lines)
    if variables_set(longer) != {**before, **secrets}:
        raise UnusableError("the secrets would not read back as they are; look for an unclosed quote")
    return longer


def _appended(text: str, lines: list[str]) -> str:
    end = "\r\n" if "\r\n" in text else "\n"
    if lines and text and not text.endswith("\n"):
        text += end
    return text + "".join(line + end for line in lines)


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w.+/=:@\\-]+", value):
        return value
    return '"' + value.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\r"): "\\r"}) + '"'
