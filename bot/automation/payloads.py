"""Reads a delivery's body: JSON, a form, or text."""

import io
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic_core import from_json

from agent.files.decoding import text_of

MAX_DEPTH = 64
MAX_FORM_FIELDS = 10_000
_BEGINS_AS_JSON = re.compile(rb"\s*[{\[]")
_FORM_PIECE = re.compile(r".{1,65536}(?<!%)(?<!%.)|.{1,65536}", re.DOTALL)
"""A stretch of a form's field that does not end inside an escape."""


class BadPayload(Exception):
    pass


class _TooDeep(BadPayload):
    def __init__(self) -> None:
        super().__init__(f"the JSON is nested more than {MAX_DEPTH} deep")


def parse(raw: bytes, content_type: str) -> Any:
    """JSON is taken for what it is under any type, because `curl -d` calls it a form."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type.startswith("multipart/"):
        raise BadPayload("a multipart body can't be read; send JSON, a form or text")
    charset = _other_charset(content_type)
    if not charset and (value := _parsed_directly(raw)) is not None:
        return value
    text = _decoded(raw, charset)
    if media_type.endswith(("/json", "+json")) and text.strip():
        return _json(text)
    if text.lstrip().startswith(("{", "[")):
        try:
            return _json(text)
        except _TooDeep:
            raise
        except BadPayload:
            return text
    return _form(text) if media_type == "application/x-www-form-urlencoded" and "=" in text else text


def _other_charset(content_type: str) -> str | None:
    charset = re.search(r'charset="?([\w-]+)', content_type.lower())
    return charset[1] if charset and not charset[1].startswith("utf") else None


def _parsed_directly(raw: bytes) -> Any:
    """A JSON object or array in plain UTF-8, or else None. It makes no copy as text, and shares repeated strings."""
    with suppress(ValueError):
        return _within_depth(from_json(raw)) if _BEGINS_AS_JSON.match(raw) else None
    return None


def _decoded(raw: bytes, charset: str | None) -> str:
    if charset:
        with suppress(LookupError, ValueError):
            return raw.decode(charset)
    if (text := text_of(raw)) is None:
        raise BadPayload("the body is not text; send JSON, a form or text")
    return text


def _json(text: str) -> Any:
    try:
        return _within_depth(json.loads(text))
    except RecursionError:
        raise _TooDeep from None
    except ValueError as error:
        raise BadPayload(f"the body is not valid JSON: {str(error)[:200]}") from None


def _within_depth(value: Any) -> Any:
    level = [value]
    for _ in range(MAX_DEPTH):
        held = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in held for item in items if isinstance(item, dict | list)]
    if level:
        raise _TooDeep
    return value


def _form(text: str) -> Any:
    if text.count("&") >= MAX_FORM_FIELDS:
        raise BadPayload(f"the form has more than {MAX_FORM_FIELDS:,} fields")
    fields: dict[str, list[bytes]] = {}
    for name, _, value in (each.partition("=") for each in text.strip().split("&") if each):
        fields.setdefault(_unquoted(name).decode(errors="replace"), []).append(_unquoted(value))
    match fields:
        # GitHub's forms hold the JSON in this one field.
        case {"payload": [inner]} if len(fields) == 1 and inner.lstrip().startswith(b"{"):
            return _parsed_directly(inner) or _json(inner.decode(errors="replace"))
    decoded = {name: [each.decode(errors="replace") for each in values] for name, values in fields.items()}
    return {name: values[0] if len(values) == 1 else values for name, values in decoded.items()}


def _unquoted(field: str) -> bytes:
    """In pieces, because urllib takes over a hundred bytes of memory for each escape, and so does `parse_qs`."""
    with io.BytesIO() as unquoted:
        for piece in _FORM_PIECE.finditer(field):
            unquoted.write(unquote_to_bytes(piece[0].replace("+", " ").encode(errors="replace")))
        return unquoted.getvalue()
