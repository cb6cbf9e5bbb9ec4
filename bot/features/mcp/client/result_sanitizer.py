"""Removes or replaces the malformed parts of an MCP server's result, and says which they were.

Without this, the SDK would reject the whole result because of one bad tool or content block.
"""

import asyncio
import json
from typing import Any

import mcp_types
from mcp.client import MCPMessage, SendNext
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import is_input_required, validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from agent.util.formatting import one_line

LEFT_OUT_KEY = "threadhand/leftOut"
"""The key in a tool list's `_meta` that holds the name of each removed tool, with the reason."""
_LIST = "tools/list"
_CALL = "tools/call"
_READ = "resources/read"
_NEWER_FIELDS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
"""Fields that the newer protocol requires, added so that one part of a result can be validated alone."""

Json = dict[str, Any]


async def sanitize_result(message: MCPMessage[Any], call_next: SendNext) -> Json:
    """Middleware for the SDK's client that sanitizes each result.

    Validating a long result is slow, so it runs on a thread.
    """
    result = await call_next(message)
    sanitize = {_LIST: _sanitize_tools, _CALL: _sanitize_call, _READ: _sanitize_resource}.get(message.method)
    if not sanitize or is_input_required(result):
        return result
    return await asyncio.to_thread(sanitize, result, message.context.protocol_version)


def _sanitize_tools(result: Json, version: str) -> Json:
    tools = result.get("tools")
    if not isinstance(tools, list):
        return result
    kept = []
    left_out = []
    for tool in tools:
        if problem := _problem_in_tool(tool, version):
            name = tool.get("name") if isinstance(tool, dict) else None
            left_out.append((str(name or "a tool with no name"), problem))
        else:
            kept.append(tool)
    return result | {"tools": kept, "_meta": {LEFT_OUT_KEY: left_out}}


def _problem_in_tool(tool: object, version: str) -> str | None:
    try:
        validate_server_result(_LIST, version, _NEWER_FIELDS | {"tools": [tool]})
        parsed = mcp_types.Tool.model_validate(tool, by_name=False)
    except ValidationError as error:
        first = error.errors()[0]
        location = first["loc"][2:] if first["loc"][:1] == ("tools",) else first["loc"]
        return f"{'.'.join(map(str, location)) or 'its entry'}: {first['msg']}"
    if not parsed.name.strip():
        return "name: It is empty"
    return find_invalid_x_mcp_header(parsed.input_schema) if version in MODERN_PROTOCOL_VERSIONS else None


def _sanitize_call(result: Json, version: str) -> Json:
    blocks = [
        part if _is_valid(_CALL, version, {"content": [part]}) else {"type": "text", "text": _placeholder_text(part)}
        for part in _as_list(result.get("content"))
    ]
    # Older protocol versions allow only an object as structured content. The very first called it `toolResult`.
    data = result.get("structuredContent", result.get("toolResult"))
    if data is not None and not isinstance(data, dict):
        data = {"result": data}
    return result | {"content": blocks, "structuredContent": data}


def _sanitize_resource(result: Json, version: str) -> Json:
    contents = [
        part
        if _is_valid(_READ, version, {"contents": [part]})
        else {"uri": "about:blank", "text": _placeholder_text(part)}
        for part in _as_list(result.get("contents"))
    ]
    return result | {"contents": contents}


def _as_list(parts: object) -> list[Any]:
    if parts is None:
        return []
    return parts if isinstance(parts, list) else [parts]


def _is_valid(method: str, version: str, result: Json) -> bool:
    try:
        validate_server_result(method, version, _NEWER_FIELDS | result)
    except ValidationError:
        return False
    return True


def _placeholder_text(part: object) -> str:
    """Return the readable content of an invalid part. Encoded bytes are left out, since a model cannot use them."""
    if not isinstance(part, dict):
        return part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)
    if isinstance(text := part.get("text"), str):
        return text
    readable = {key: _without_bytes(key, value) for key, value in part.items()}
    kind = one_line(str(part.get("type", "unknown")), 40)
    return f"[A part of the type {kind} is not valid MCP content: {json.dumps(readable, ensure_ascii=False)}]"


def _without_bytes(key: str, value: object) -> object:
    if isinstance(value, dict):
        return {name: _without_bytes(name, item) for name, item in value.items()}
    return "(left out)" if key in ("data", "blob") and isinstance(value, str) else value
