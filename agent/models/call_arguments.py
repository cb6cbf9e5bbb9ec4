"""Joins the streamed pieces of one tool call's arguments into JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

_DECODER = json.JSONDecoder(strict=False)
"""It takes a raw line break or tab inside a string."""
_BEFORE = re.compile(r"\s*(```(json)?\s*)?")
_LEFTOVERS = re.compile(r"(\s|[}\]`]|<[^<>]{1,40}>)*")
"""What a server may leave of the chat template after the arguments."""


def parsed(pieces: Sequence[str]) -> dict[str, Any] | None:
    """The object that the pieces stand for, or None if there is not exactly one."""
    return next((found for text in _readings(pieces) if (found := object_in(text)) is not None), None)


def _readings(pieces: Sequence[str]) -> Iterator[str]:
    """The pieces joined, and then what they would mean if the server has sent some of them again."""
    yield "".join(pieces)
    pieces = pieces[1:] if pieces and pieces[0].strip() == "{}" else pieces
    if pieces and all(map(pieces[-1].startswith, pieces)):
        yield pieces[-1]  # Each piece held all that came before.
    text, position = "".join(pieces), 0
    for piece in pieces:
        if position and piece.startswith("{") and text.startswith(text[:position], position):
            yield text[position:]  # The server began again.
        position += len(piece)
    if pieces[::2] == pieces[1::2]:
        yield "".join(pieces[::2])  # Each piece came twice.


def object_in(text: str) -> dict[str, Any] | None:
    """The JSON object in the text. Copies of the object, and placeholders such as `{}` or `null`, are skipped."""
    found: dict[str, Any] = {}
    position = 0
    with suppress(ValueError, RecursionError):
        while not _LEFTOVERS.fullmatch(text, position) or (not position and text.strip()):
            skipped = _BEFORE.match(text, position)
            value, position = _DECODER.raw_decode(text, skipped.end() if skipped else position)
            if isinstance(value, str):  # The JSON was encoded twice.
                value = object_in(value)
            elif value in (None, []):
                value = {}
            if not isinstance(value, dict) or not (is_part_of(found, value) or is_part_of(value, found)):
                return None
            found |= value
        return found
    return None


def is_part_of(part: dict[str, Any], whole: dict[str, Any]) -> bool:
    return all(key in whole and whole[key] == value for key, value in part.items())
