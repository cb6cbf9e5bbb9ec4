"""Picks the newest part of a session that fits the model's window."""

from collections.abc import Sequence
from dataclasses import replace

from agent.models.contract import Entry
from agent.tools.running import cap
from storage.records import Role

MAX_MESSAGES = 500
MAX_PICTURES = 8

# Cautious for English and code, and about right for CJK.
_BYTES_PER_TOKEN = 3
_ROOM_FOR_ANSWER = 0.2
_PICTURE_TOKENS = 1600


def select(history: Sequence[Entry], context_tokens: int) -> list[Entry]:
    """Drop the oldest exchanges until the rest fits. The current one is always kept, shortened if need be."""
    budget = int(context_tokens * (1 - _ROOM_FOR_ANSWER) * _BYTES_PER_TOKEN)
    start = max((i for i, entry in enumerate(history) if entry.message.role is Role.REQUEST), default=0)
    current = list(history[start:])
    most = budget
    while (used := sum(map(_size, current))) > budget and most > 200:
        most //= 2
        current = [_shortened(entry, most) for entry in history[start:]]

    first = start
    for index in reversed(range(start)):
        used += _size(history[index])
        if used > budget:
            break
        if history[index].message.role is not Role.ASSISTANT:
            first = index
    return [*history[first:start], *current]


def latest_pictures(history: Sequence[Entry]) -> list[str]:
    return [file.picture for entry in history for file in entry.message.files if file.picture][-MAX_PICTURES:]


def _size(entry: Entry) -> int:
    texts = (entry.message.text, *(text for call in entry.calls for text in (call.arguments, call.result)))
    files = (
        _PICTURE_TOKENS * _BYTES_PER_TOKEN if file.picture else len(file.excerpt.encode()) + 300
        for file in entry.message.files
    )
    return sum(len(text.encode()) + 30 for text in texts) + sum(files)


def _shortened(entry: Entry, most: int) -> Entry:
    files = tuple(replace(file, excerpt=file.excerpt[:most]) for file in entry.message.files)
    message = replace(entry.message, text=cap(entry.message.text, most), files=files)
    return Entry(message, [replace(call, result=cap(call.result, most)) for call in entry.calls])
