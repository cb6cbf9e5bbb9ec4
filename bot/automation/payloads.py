"""Reads a delivery's body: JSON, a form, or text."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from agent.files.decoding import text_of

MAX_DEPTH = 64
MAX_FORM_FIELDS = 10_000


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
    text = _decoded(raw, content_type)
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


def _decoded(raw: bytes, content_type: str) -> str:
    charset = re.search(r'charset="?([\w-]+)', content_type.lower())
    if charset and not charset[1].startswith("utf"):
        with suppress(LookupError, ValueError):
            return raw.decode(charset[1])
    if (text := text_of(raw)) is None:
        raise BadPayload("the body is not text; send JSON, a form or text")
    return text


def _json(text: str) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        raise _TooDeep from None
    except ValueError as error:
        raise BadPayload(f"the body is not valid JSON: {str(error)[:200]}") from None
    level = [value]
    for _ in range(MAX_DEPTH):
        held = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in held for item in items if isinstance(item, dict | list)]
    if level:
        raise _TooDeep
    return value


def _form(text: str) -> Any:
    try:
        fields = parse_qs(text.strip(), keep_blank_values=True, max_num_fields=MAX_FORM_FIELDS)
    except ValueError:
        raise BadPayload(f"the form has more than {MAX_FORM_FIELDS:,} fields") from None
    match fields:
        # GitHub's forms hold the JSON in this one field.
        case {"payload": [inner]} if len(fields) == 1 and inner.lstrip().startswith("{"):
            return _json(inner)
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
