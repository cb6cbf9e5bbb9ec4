"""Reads the MCP servers from the JSON files of Claude, Cursor, VS Code and similar programs."""

import json
import re

from bot.config.file_editor import FileContentError

_COMMENT = r"//.*|/\*[\s\S]*?\*/"
_TRAILING_COMMA = r",(?=\s*[}\]])"
_STRING = r'"(?:[^"\\\n]|\\.)*"'


def parse_servers(text: str) -> dict[str, object]:
    """Return the servers that a JSON text defines, by name. Raises `FileContentError` if it has none."""
    try:
        document = json.loads(_to_strict_json(text), object_pairs_hook=_reject_duplicate_keys)
    except json.JSONDecodeError as error:
        raise FileContentError(
            f"line {error.lineno}, column {error.colno}: this is not valid JSON: {error.msg}"
        ) from None
    except (RecursionError, ValueError):
        raise FileContentError("this JSON is nested too deeply, or has too long a number") from None
    match document:
        case {"mcpServers": dict(servers)} | {"servers": dict(servers)} | {"mcp": {"servers": dict(servers)}}:
            return servers
        case dict() if any(map(_looks_like_a_server, document.values())):
            return document
    raise FileContentError('found no servers; expected {"mcpServers": {"NAME": {"command": ...}}}')


def _looks_like_a_server(value: object) -> bool:
    return isinstance(value, dict) and ("command" in value or "url" in value)


def _to_strict_json(text: str) -> str:
    """Replace the comments and trailing commas that VS Code allows with spaces, so that errors keep their position."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = re.sub(rf"({_STRING})|{pattern}", lambda found: found[1] or re.sub(r".", " ", found[0]), text)
    return text


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value:
            raise FileContentError(f"the key {json.dumps(key)} stands twice in one table; remove or rename one")
    return table
