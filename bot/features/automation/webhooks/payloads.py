"""Parses a delivery's body as JSON, a form or text."""

import io
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic_core import from_json

from agent.files.text_decoder import decode_text

MAX_DEPTH = 64
MAX_FORM_FIELDS = 10_000
_BEGINS_AS_JSON = re.compile(rb"\s*[{\[]")
_FORM_PIECE = re.compile(r".{1,65536}(?<!%)(?<!%.)|.{1,65536}", re.DOTALL)
"""A stretch of a form's field that does not end inside an escape."""


class BadPayloadError(Exception):
    """A delivery's body can't be read. The message says why, and is shown to the sender."""


class _TooDeepError(BadPayloadError):
    def __init__(self) -> None:
        super().__init__(f"the JSON is nested more than {MAX_DEPTH} deep")


def parse(raw: bytes, content_type: str) -> Any:
    """Return the parsed body. JSON is recognised under any content type, because `curl -d` labels it as a form."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type.startswith("multipart/"):
        raise BadPayloadError("a multipart body can't be read; send JSON, a form or text")
    charset = _non_unicode_charset(content_type)
    if not charset and (value := _parse_json_bytes(raw)) is not None:
        return value
    text = _decode(raw, charset)
    if media_type.endswith(("/json", "+json")) and text.strip():
        return _parse_json(text)
    if text.lstrip().startswith(("{", "[")):
        try:
            return _parse_json(text)
        except _TooDeepError:
            raise
        except BadPayloadError:
            return text
    return _parse_form(text) if media_type == "application/x-www-form-urlencoded" and "=" in text else text


def _non_unicode_charset(content_type: str) -> str | None:
    charset = re.search(r'charset="?([\w-]+)', content_type.lower())
    return charset[1] if charset and not charset[1].startswith("utf") else None


def _parse_json_bytes(raw: bytes) -> Any:
    """Parse a JSON object or array in plain UTF-8, or return None.

    This saves memory: it makes no copy of the body as text, and shares repeated strings.
    """
    with suppress(ValueError):
        return _check_depth(from_json(raw)) if _BEGINS_AS_JSON.match(raw) else None
    return None


def _decode(raw: bytes, charset: str | None) -> str:
    if charset:
        with suppress(LookupError, ValueError):
            return raw.decode(charset)
    if (text := decode_text(raw)) is None:
        raise BadPayloadError("the body is not text; send JSON, a form or text")
    return text


def _parse_json(text: str) -> Any:
    try:
        return _check_depth(json.loads(text))
    except RecursionError:
        raise _TooDeepError from None
    except ValueError as error:
        raise BadPayloadError(f"the body is not valid JSON: {str(error)[:200]}") from None


def _check_depth(value: Any) -> Any:
    """Return the value, unless it is nested too deeply. It walks level by level, and so needs no recursion."""
    containers = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        contents = (container.values() if isinstance(container, dict) else container for container in containers)
        containers = [item for items in contents for item in items if isinstance(item, dict | list)]
    if containers:
        raise _TooDeepError
    return value


def _parse_form(text: str) -> Any:
    if text.count("&") >= MAX_FORM_FIELDS:
        raise BadPayloadError(f"the form has more than {MAX_FORM_FIELDS:,} fields")
    fields: dict[str, list[bytes]] = {}
    for name, _, value in (pair.partition("=") for pair in text.strip().split("&") if pair):
        fields.setdefault(_unquote(name).decode(errors="replace"), []).append(_unquote(value))
    match fields:
        # GitHub's forms hold the JSON in this one field.
        case {"payload": [inner]} if len(fields) == 1 and inner.lstrip().startswith(b"{"):
            return _parse_json_bytes(inner) or _parse_json(inner.decode(errors="replace"))
    decoded = {name: [value.decode(errors="replace") for value in values] for name, values in fields.items()}
    return {name: values[0] if len(values) == 1 else values for name, values in decoded.items()}


def _unquote(field: str) -> bytes:
    """Undo a field's percent-encoding in pieces, since urllib (`parse_qs` too) needs over 100 bytes for each escape."""
    with io.BytesIO() as unquoted:
        for piece in _FORM_PIECE.finditer(field):
            unquoted.write(unquote_to_bytes(piece[0].replace("+", " ").encode(errors="replace")))
        return unquoted.getvalue()
