"""The structured content of a tool's result, as text for the model."""

import json
from collections.abc import Sequence
from contextlib import suppress

import mcp_types

_SHORTEST_FILE = 64


def structured_text(result: mcp_types.CallToolResult) -> str:
    """Its JSON. Empty if there is none, or if the result's text holds the same, as the protocol recommends."""
    data = result.structured_content
    texts = [each.text for each in result.content if isinstance(each, mcp_types.TextContent)]
    if data is None or _is_repeated(data, texts):
        return ""
    text = json.dumps(data, ensure_ascii=False)
    for encoded in map(_encoded_file, result.content):
        if len(encoded) >= _SHORTEST_FILE:
            text = text.replace(encoded, "(the file above)")
    return f"[Structured content:]\n{text}" if result.content else text


def _is_repeated(data: object, texts: Sequence[str]) -> bool:
    """SDKs wrap a value that is no object under one key, and give each item of a list a text of its own."""
    parsed = [_parsed(each) for each in texts]
    if data in parsed:
        return True
    if not (texts and isinstance(data, dict) and data.keys() in ({"result"}, {"content"})):
        return False
    [value] = data.values()
    return value in (*texts, *parsed, texts, parsed)


def _parsed(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _encoded_file(block: mcp_types.ContentBlock) -> str:
    match block:
        case mcp_types.ImageContent() | mcp_types.AudioContent():
            return block.data
        case mcp_types.EmbeddedResource(resource=mcp_types.BlobResourceContents() as resource):
            return resource.blob
    return ""
