"""Cuts Markdown into pieces that fit a limit, closing and reopening a code fence at each cut."""

import re
from collections.abc import Callable

_FENCE = re.compile(r"^[ \t]*(`{3,}(?=[^`\n]*$)|~{3,})(.*)$", re.MULTILINE)
_LONGEST_OPENER = 60


def split(text: str, limit: int, measure: Callable[[str], int]) -> list[str]:
    """`measure` gives a piece's size as the platform counts it, which is at least its length."""
    pieces: list[str] = []
    opener = ""
    while text:
        room = min(len(text), limit)
        while True:
            end, resume = (room, room) if room == len(text) else _boundary(text, room)
            piece = opener + text[:end]
            fence = _open_fence(piece)
            closed = f"{piece}\n{fence[1]}" if fence else piece
            size = measure(closed)
            if size <= limit or room == 1:
                break
            room = max(1, min(end - 1, end * limit // size))
        if closed.strip():
            pieces.append(closed)
        opener = f"{fence[0].strip()[:_LONGEST_OPENER]}\n" if fence else ""
        text = text[resume:]
    return pieces or ["…"]


def _boundary(text: str, room: int) -> tuple[int, int]:
    """Where a piece ends and where the next begins: at a blank line, else a line, else a word."""
    for gap, earliest in (("\n\n", room // 2), ("\n", 1), (" ", room // 2)):
        if (end := text.rfind(gap, max(earliest, 1), room + 1)) > 0:
            return end, end + 1
    return room, room


def _open_fence(text: str) -> re.Match[str] | None:
    opened = None
    for line in _FENCE.finditer(text):
        if opened is None:
            opened = line
        elif line[1].startswith(opened[1]) and not line[2].strip():
            opened = None
    return opened if opened and len(opened[1]) <= _LONGEST_OPENER else None
