"""Parses the arguments of a tool call from their streamed pieces, in spite of what servers do to those pieces."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

_DECODER = json.JSONDecoder(strict=False)
"""Accepts a raw line break or tab inside a string."""
_SPACE_OR_FENCE = re.compile(r"\s*(```(json)?\s*)?")
_TEMPLATE_LEFTOVERS = re.compile(r"(\s|[}\]`]|<[^<>]{1,40}>)*")
"""The remains of the chat template that a server may leave after the arguments."""


def parse_argument_pieces(pieces: Sequence[str]) -> dict[str, Any] | None:
    """Return the JSON object that the pieces stand for, or None if they do not stand for exactly one."""
    for text in _candidate_texts(pieces):
        arguments = parse_object(text)
        if arguments is not None:
            return arguments
    return None


def parse_object(text: str) -> dict[str, Any] | None:
    """Return the JSON object in the text, or None. Copies of it and placeholders (`{}`, `null`) are skipped."""
    result: dict[str, Any] = {}
    position = 0
    while _has_more_values(text, position):
        prefix = _SPACE_OR_FENCE.match(text, position)
        try:
            value, position = _DECODER.raw_decode(text, prefix.end() if prefix else position)
            if isinstance(value, str):  # The JSON was encoded twice.
                value = parse_object(value)
            elif value in (None, []):
                value = {}
            if not isinstance(value, dict) or not is_either_a_subset(result, value):
                return None
        except (ValueError, RecursionError):
            return None
        result |= value
    return result


def is_either_a_subset(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether one of the objects has all the keys of the other, with the same values."""
    smaller, larger = sorted((first, second), key=len)
    return all(key in larger and larger[key] == value for key, value in smaller.items())


def _has_more_values(text: str, position: int) -> bool:
    if position == 0:
        return bool(text.strip())
    return not _TEMPLATE_LEFTOVERS.fullmatch(text, position)


def _candidate_texts(pieces: Sequence[str]) -> Iterator[str]:
    """Yield the pieces joined, and then what they would mean if the server has sent some of them again."""
    yield "".join(pieces)
    if pieces and pieces[0].strip() == "{}":
        pieces = pieces[1:]
    if pieces and all(map(pieces[-1].startswith, pieces)):
        yield pieces[-1]  # Each piece held all that came before it.
    text = "".join(pieces)
    position = 0
    for piece in pieces:
        if position and piece.startswith("{") and text.startswith(text[:position], position):
            yield text[position:]  # The server began again.
        position += len(piece)
    if pieces[::2] == pieces[1::2]:
        yield "".join(pieces[::2])  # Each piece came twice.
