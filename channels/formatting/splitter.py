"""Splits Markdown into pieces that fit a size limit: between blocks if possible, and else so that each stands alone."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

_BLOCKS = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")
_MAX_OPENER_CHARS = 60
_COMBINING_CHARACTER = re.compile("[\u0300-\u036f\u200d\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")


def split_markdown(text: str, limit: int, measure: Callable[[str], int]) -> list[str]:
    """Split the text so that `measure` of each piece is within the limit.

    `measure` returns a piece's size as the platform counts it, which must be at least its length. A code block that is
    cut is closed and opened again, and a table that is cut gets its header again.
    """
    text = re.sub(r"\r\n?", "\n", text)
    if len(text) <= limit and "```" not in text and "~~~" not in text and measure(text) <= limit:
        return [text if text.strip() else "…"]
    pieces: list[str] = []
    opener = ""
    while text:
        window = _Window.parse(opener + text[: limit + 1], len(opener))
        room = min(len(text), limit)
        while True:
            end, resume = (room, room) if room == len(text) else window.find_boundary(room)
            closer, reopener = window.closer_and_opener(end)
            piece = opener + text[:end] + closer
            size = measure(piece)
            if size <= limit or room == 1:
                break
            room = max(1, min(end - 1, end * limit // size))
        if text[:end].strip():
            pieces.append(piece)
        opener = reopener if measure(reopener) < limit // 2 else ""
        text = _outdent(text[resume:], window.list_indent(resume), mid_line=text[resume - 1] != "\n")
    return pieces or ["…"]


def _outdent(text: str, indent: int, *, mid_line: bool) -> str:
    """Move the rest of a cut list to the left. Without its enclosing items, Markdown would take it for code."""
    parts = []
    at = 0
    for line in re.finditer(r"( *)(.*\n?)", text):
        if not indent:
            break
        spaces = len(line[1])
        at = line.end()
        if mid_line:
            parts.append(line[0])
        else:
            indent = min(indent, spaces) if line[2].strip() else indent
            parts.append(line[0][min(indent, spaces) :])
        mid_line = False
    return "".join(parts) + text[at:]


@dataclass(frozen=True)
class _Window:
    """The parsed text that could go into the next piece. Offsets do not count the opener that it begins with."""

    text: str
    lines: list[str]
    starts: list[int]
    tokens: list[Token]

    @classmethod
    def parse(cls, text: str, opener_length: int) -> "_Window":
        lines = text.split("\n")
        starts = list(accumulate((len(line) + 1 for line in lines), initial=-opener_length))
        return cls(text[opener_length:], lines, starts, [token for token in _BLOCKS.parse(text) if token.map])

    def find_boundary(self, room: int) -> tuple[int, int]:
        """Return where this piece ends and where the next begins.

        The best cut is before a block, then before a list item, then between lines, words and characters.
        """
        top = [token for token in self.tokens if token.level == 0]
        blocks = [token for before, token in pairwise(top) if before.type != "heading_open"]
        items = [token for token in self.tokens if token.type == "list_item_open" and token.level == 1]
        for tokens, earliest in ((blocks, 1), (items, room // 4)):
            ends = (self._offsets(token)[0] - 1 for token in reversed(tokens))
            end = next((end for end in ends if end <= room), 0)
            if end >= max(earliest, 1):
                return end, end + 1
        for gap, earliest in (("\n", room // 4), (" ", room // 2)):
            end = self.text.rfind(gap, max(earliest, 1), room + 1)
            if end > 0:
                return end, end + 1
        end = room
        while end > max(room - 16, 1) and (
            _COMBINING_CHARACTER.match(self.text, end) or self.text[end - 1] == "\u200d"
        ):
            end -= 1
        return end, end

    def closer_and_opener(self, end: int) -> tuple[str, str]:
        """Return the text that closes a piece which ends here, and the text that opens the next piece."""
        for token in self.tokens:
            start, stop = self._offsets(token)
            if not (token.map and start < end):
                continue
            first = token.map[0]
            if token.type == "fence" and len(token.markup) <= _MAX_OPENER_CHARS:
                closed = token.content.count("\n") == token.map[1] - first - 2 and token.content[-1:] in ("", "\n")
                if end < stop - 1 or (end <= stop and not closed):
                    indent = re.sub(r"[^>\t]", " ", self.lines[first].partition(token.markup)[0])
                    opener = f"{token.markup}{token.info.strip()}"[:_MAX_OPENER_CHARS]
                    quote_marks = indent if ">" in indent else ""
                    return f"\n{indent}{token.markup}", f"{quote_marks}{opener}\n"
            elif token.type == "table_open" and token.level == 0 and self.starts[first + 2] <= end < stop - 1:
                return "", "\n".join([*self.lines[first : first + 2], ""])
        return "", ""

    def list_indent(self, at: int) -> int:
        """Return how far the text at this offset is indented by the list items that enclose it."""
        enclosing = [token for token in self.tokens if self._offsets(token)[0] < at < self._offsets(token)[1]]
        items = [token for token in enclosing if token.type == "list_item_open" and token.map]
        if not items:
            return 0
        line = self.lines[(items[-1].map or [0])[0]]
        marker = re.match(r"(?: *(?:[-*+]|\d+[.)]) {1,4})+", line)
        return marker.end() if marker else 0

    def _offsets(self, token: Token) -> tuple[int, int]:
        first, last = token.map or (0, 0)
        return self.starts[first], self.starts[last]
