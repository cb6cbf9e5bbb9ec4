"""Takes the malformed parts out of a server's answer and names them. The SDK would refuse the whole answer."""

import asyncio
import json
from typing import Any

import mcp_types
from mcp.client import MCPMessage, SendNext
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import is_input_required, validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from agent.wording import one_line

LEFT_OUT = "threadhand/leftOut"
"""The key in a list's `_meta` under which each tool that was taken out is given as its name and the reason."""
_LIST, _CALL, _READ = "tools/list", "tools/call", "resources/read"
_NEWER_FIELDS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}

Json = dict[str, Any]


async def screen(message: MCPMessage[Any], call_next: SendNext) -> Json:
    """The client's middleware. Checking a long answer takes a while, so that is done on a thread."""
    result = await call_next(message)
    screener = {_LIST: _screen_tools, _CALL: _screen_call, _READ: _screen_resource}.get(message.method)
    if not screener or is_input_required(result):
        return result
    return await asyncio.to_thread(screener, result, message.context.protocol_version)


def _screen_tools(result: Json, version: str) -> Json:
    if not isinstance(tools := result.get("tools"), list):
        return result
    kept, left_out = [], []
    for tool in tools:
        if fault := _fault_in_tool(tool, version):
            name = tool.get("name") if isinstance(tool, dict) else None
            left_out.append((str(name or "a tool with no name"), fault))
        else:
            kept.append(tool)
    return result | {"tools": kept, "_meta": {LEFT_OUT: left_out}}


def _fault_in_tool(tool: object, version: str) -> str | None:
    try:
        validate_server_result(_LIST, version, _NEWER_FIELDS | {"tools": [tool]})
        parsed = mcp_types.Tool.model_validate(tool, by_name=False)
    except ValidationError as error:
        first = error.errors()[0]
        where = first["loc"][2:] if first["loc"][:1] == ("tools",) else first["loc"]
        return f"{'.'.join(map(str, where)) or 'its entry'}: {first['msg']}"
    if not parsed.name.strip():
        return "name: It is empty"
    return find_invalid_x_mcp_header(parsed.input_schema) if version in MODERN_PROTOCOL_VERSIONS else None


def _screen_call(result: Json, version: str) -> Json:
    blocks = [
        each if _is_valid(_CALL, version, {"content": [each]}) else {"type": "text", "text": _in_place_of(each)}
        for each in _as_list(result.get("content"))
    ]
    # Older protocols take only an object as structured content, and the very first had `toolResult`.
    data = result.get("structuredContent", result.get("toolResult"))
    data = data if data is None or isinstance(data, dict) else {"result": data}
    return result | {"content": blocks, "structuredContent": data}


def _screen_resource(result: Json, version: str) -> Json:
    contents = [
        each if _is_valid(_READ, version, {"contents": [each]}) else {"uri": "about:blank", "text": _in_place_of(each)}
        for each in _as_list(result.get("contents"))
    ]
    return result | {"contents": contents}


def _as_list(parts: object) -> list[Any]:
    return parts if isinstance(parts, list) else [] if parts is None else [parts]


def _is_valid(method: str, version: str, result: Json) -> bool:
    try:
        validate_server_result(method, version, _NEWER_FIELDS | result)
    except ValidationError:
        return False
    return True


def _in_place_of(part: object) -> str:
    """What can be read of a part that the protocol does not know. Encoded bytes would tell a model nothing."""
    if not isinstance(part, dict):
        return part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)
    if isinstance(text := part.get("text"), str):
        return text
    readable = {key: _without_bytes(key, value) for key, value in part.items()}
    kind = one_line(str(part.get("type", "unknown")), 40)
    return f"[A part of the type {kind} is not valid MCP content: {json.dumps(readable, ensure_ascii=False)}]"


def _without_bytes(key: str, value: object) -> object:
    if isinstance(value, dict):
        return {name: _without_bytes(name, each) for name, each in value.items()}
    return "(left out)" if key in ("data", "blob") and isinstance(value, str) else value
