"""Cuts Markdown into pieces that fit a limit: between blocks if it can, and else so that each piece stands alone."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

_BLOCKS = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")
_LONGEST_OPENER = 60
_JOINS = re.compile("[\u0300-\u036f\u200d\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")


def split_markdown(text: str, limit: int, measure: Callable[[str], int]) -> list[str]:
    """`measure` gives a piece's size as the platform counts it, which is at least its length.

    A code block that is cut is closed and opened again, and a table that is cut gets its header again.
    """
    text = re.sub(r"\r\n?", "\n", text)
    if len(text) <= limit and "```" not in text and "~~~" not in text and measure(text) <= limit:
        return [text if text.strip() else "…"]
    pieces: list[str] = []
    opener = ""
    while text:
        window = _Window.of(opener + text[: limit + 1], len(opener))
        room = min(len(text), limit)
        while True:
            end, resume = (room, room) if room == len(text) else window.boundary(room)
            closer, reopener = window.frame(end)
            piece = opener + text[:end] + closer
            size = measure(piece)
            if size <= limit or room == 1:
                break
            room = max(1, min(end - 1, end * limit // size))
        if text[:end].strip():
            pieces.append(piece)
        opener = reopener if measure(reopener) < limit // 2 else ""
        text = _outdented(text[resume:], window.list_indent(resume), mid_line=text[resume - 1] != "\n")
    return pieces or ["…"]


def _outdented(text: str, indent: int, *, mid_line: bool) -> str:
    """The rest of a list, moved left. Without the items that it stood in, it would be taken for code."""
    done, at = [], 0
    for line in re.finditer(r"( *)(.*\n?)", text):
        if not indent:
            break
        spaces, at = len(line[1]), line.end()
        if mid_line:
            done.append(line[0])
        else:
            indent = min(indent, spaces) if line[2].strip() else indent
            done.append(line[0][min(indent, spaces) :])
        mid_line = False
    return "".join(done) + text[at:]


@dataclass(frozen=True)
class _Window:
    """The text that could go into the next piece. Offsets do not count the opener that it begins with."""

    text: str
    lines: list[str]
    starts: list[int]
    tokens: list[Token]

    @classmethod
    def of(cls, text: str, opener_length: int) -> "_Window":
        lines = text.split("\n")
        starts = list(accumulate((len(line) + 1 for line in lines), initial=-opener_length))
        return cls(text[opener_length:], lines, starts, [token for token in _BLOCKS.parse(text) if token.map])

    def boundary(self, room: int) -> tuple[int, int]:
        """Where a piece ends and the next begins: at a block, else an item, a line, a word, a character."""
        top = [token for token in self.tokens if token.level == 0]
        blocks = [token for before, token in pairwise(top) if before.type != "heading_open"]
        items = [token for token in self.tokens if token.type == "list_item_open" and token.level == 1]
        for tokens, earliest in ((blocks, 1), (items, room // 4)):
            ends = (self._span(token)[0] - 1 for token in reversed(tokens))
            if (end := next((end for end in ends if end <= room), 0)) >= max(earliest, 1):
                return end, end + 1
        for gap, earliest in (("\n", room // 4), (" ", room // 2)):
            if (end := self.text.rfind(gap, max(earliest, 1), room + 1)) > 0:
                return end, end + 1
        end = room
        while end > max(room - 16, 1) and (_JOINS.match(self.text, end) or self.text[end - 1] == "\u200d"):
            end -= 1
        return end, end

    def frame(self, end: int) -> tuple[str, str]:
        """What closes a piece that ends here, and what opens the next."""
        for token in self.tokens:
            start, stop = self._span(token)
            if not (token.map and start < end):
                continue
            first = token.map[0]
            if token.type == "fence" and len(token.markup) <= _LONGEST_OPENER:
                closed = token.content.count("\n") == token.map[1] - first - 2 and token.content[-1:] in ("", "\n")
                if end < stop - 1 or (end <= stop and not closed):
                    indent = re.sub(r"[^>\t]", " ", self.lines[first].partition(token.markup)[0])
                    opener = f"{token.markup}{token.info.strip()}"[:_LONGEST_OPENER]
                    return f"\n{indent}{token.markup}", f"{indent * ('>' in indent)}{opener}\n"
            elif token.type == "table_open" and token.level == 0 and self.starts[first + 2] <= end < stop - 1:
                return "", "\n".join([*self.lines[first : first + 2], ""])
        return "", ""

    def list_indent(self, at: int) -> int:
        """How far the text from here on is indented by the list items that it stands in."""
        around = [token for token in self.tokens if self._span(token)[0] < at < self._span(token)[1]]
        items = [token for token in around if token.type == "list_item_open" and token.map]
        if not items:
            return 0
        line = self.lines[(items[-1].map or [0])[0]]
        marker = re.match(r"(?: *(?:[-*+]|\d+[.)]) {1,4})+", line)
        return marker.end() if marker else 0

    def _span(self, token: Token) -> tuple[int, int]:
        first, last = token.map or (0, 0)
        return self.starts[first], self.starts[last]
