"""Tracks whether a streamed Markdown text has reached a point inside code."""

import re

_FENCE = re.compile(r"[ \t>]*(`{3,}|~{3,})(.*)")
_KEPT_CHARS = 80


class CodeTracker:
    """Inline code ends with its line at the latest, so that one stray backtick does not make all the rest code."""

    def __init__(self) -> None:
        self._fence = ""
        self._line = ""
        """The beginning of the current line."""
        self._backticks = 0

    @property
    def in_code(self) -> bool:
        return bool(self._fence) or self._backticks % 2 == 1

    @property
    def at_line_start(self) -> bool:
        return not self._line.strip()

    def add(self, text: str) -> None:
        for number, part in enumerate(text.split("\n")):
            if number:
                self._end_line()
            self._line = (self._line + part[:_KEPT_CHARS])[:_KEPT_CHARS]
            self._backticks += part.count("`")

    def _end_line(self) -> None:
        if fence := _FENCE.match(self._line):
            if not self._fence and "`" not in fence[2]:
                self._fence = fence[1]
            elif fence[1].startswith(self._fence) and not fence[2].strip():
                self._fence = ""
        self._line, self._backticks = "", 0
