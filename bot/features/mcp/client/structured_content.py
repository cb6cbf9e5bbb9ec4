"""Converts the structured content of an MCP tool result to text for the model."""

import json
from collections.abc import Sequence
from contextlib import suppress

import mcp_types

_MIN_FILE_CHARS = 64
"""Encoded data that is shorter is not replaced, since it could match other text by chance."""


def structured_content_text(result: mcp_types.CallToolResult) -> str:
    """Return the structured content as JSON.

    Returns an empty string if there is none, or if the result's text already holds the same data, as the protocol
    recommends.
    """
    data = result.structured_content
    texts = [block.text for block in result.content if isinstance(block, mcp_types.TextContent)]
    if data is None or _is_repeated_in(data, texts):
        return ""
    text = json.dumps(data, ensure_ascii=False)
    for encoded in map(_encoded_file, result.content):
        if len(encoded) >= _MIN_FILE_CHARS:
            text = text.replace(encoded, "(the file above)")
    return f"[Structured content:]\n{text}" if result.content else text


def _is_repeated_in(data: object, texts: Sequence[str]) -> bool:
    """Return whether the text blocks hold the same data.

    SDKs wrap a value that is not an object under a single key, and give each item of a list its own text block.
    """
    parsed = [_json_or_text(text) for text in texts]
    if data in parsed:
        return True
    if not (texts and isinstance(data, dict) and data.keys() in ({"result"}, {"content"})):
        return False
    [value] = data.values()
    return value in (*texts, *parsed, texts, parsed)


def _json_or_text(text: str) -> object:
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
