"""Tracks whether streamed Markdown has reached a point inside code."""

import re

_FENCE = re.compile(r"[ \t>]*(`{3,}|~{3,})(.*)")
_LINE_START_CHARS = 80


class MarkdownCodeTracker:
    """Follows the code fences and backticks of a Markdown text, piece by piece.

    Inline code ends with its line at the latest, so that one stray backtick does not turn all the rest into code.
    """

    def __init__(self) -> None:
        self._open_fence = ""
        self._line_start = ""
        self._backticks_in_line = 0

    @property
    def in_code(self) -> bool:
        return bool(self._open_fence) or self._backticks_in_line % 2 == 1

    @property
    def at_line_start(self) -> bool:
        return not self._line_start.strip()

    def add(self, text: str) -> None:
        for number, part in enumerate(text.split("\n")):
            if number:
                self._end_line()
            self._line_start = (self._line_start + part[:_LINE_START_CHARS])[:_LINE_START_CHARS]
            self._backticks_in_line += part.count("`")

    def _end_line(self) -> None:
        if match := _FENCE.match(self._line_start):
            fence, rest = match.groups()
            if not self._open_fence and "`" not in rest:
                self._open_fence = fence
            elif fence.startswith(self._open_fence) and not rest.strip():
                self._open_fence = ""
        self._line_start = ""
        self._backticks_in_line = 0
