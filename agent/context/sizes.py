"""How much of a window things take. Sizes are bytes, which a model's own reports turn into tokens."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass

from agent import wording
from agent.models.contract import Entry
from agent.tools.contract import Tool
from storage.records import Role

DEFAULT_WINDOW = 128_000
BYTES_PER_TOKEN = 3.0
"""Until the model has reported: cautious for English and code, and about right for CJK."""
LEAST_ROOM = 1200
"""What a history can always be squeezed into."""
_PICTURE_BYTES = 5000
_FRAMING = 24
"""What a chat template puts around a message."""
_TOOL_FRAMING = 100
"""The keys around a tool's name, description and schema, which templates pass on to the model."""
_MARGIN = 0.95


@dataclass(frozen=True)
class Window:
    tokens: int
    max_answer: int | None = None
    bytes_per_token: float = BYTES_PER_TOKEN

    @property
    def for_answer(self) -> int:
        return min(self.max_answer or min(self.tokens // 5, 32_000), self.tokens // 2)

    @property
    def room(self) -> int:
        """The bytes that a request may have."""
        return int((self.tokens - self.for_answer) * self.bytes_per_token * _MARGIN)

    def count(self, size: int) -> int:
        return round(size / self.bytes_per_token)


def measured(size: int, tokens: int | None) -> float | None:
    """Bytes a token, going by a report. One that can't be true, as when a server drops history, is ignored."""
    return max(0.5, min(size / tokens, 4.5)) if tokens and size / tokens < 8 else None


def of_text(text: str) -> int:
    return _FRAMING + (len(text) if text.isascii() else len(text.encode(errors="replace")))


def of_entry(entry: Entry) -> int:
    message = entry.message
    if message.role is not Role.ASSISTANT:
        return of_text(wording.as_heard(message)) + sum(_PICTURE_BYTES for file in message.files if file.picture)
    calls = sum(of_text(f"{c.tool}{c.wire_id}{c.wire_id}{c.arguments}") + of_text(c.result) for c in entry.calls)
    return of_text(message.text) + calls + (len(message.replay.data) if message.replay else 0)


def of_entries(entries: Sequence[Entry]) -> int:
    return sum(map(of_entry, entries))


@functools.lru_cache(maxsize=1024)
def of_tool(tool: Tool) -> int:
    return _TOOL_FRAMING + of_text(json.dumps([tool.name, tool.description, tool.parameters], ensure_ascii=False))


def of_preamble(instructions: str, tools: Sequence[Tool], window: Window) -> tuple[list[Tool], int]:
    """The tools that there is room for, and the size of all that is not history."""
    kept = _tools_that_fit(tools, instructions, window)
    return kept, of_text(instructions + wording.ANSWER_NOW) + sum(map(of_tool, kept))


def _tools_that_fit(tools: Sequence[Tool], instructions: str, window: Window) -> list[Tool]:
    """A third of the room is kept for the conversation. Built-in tools give way first, the last of them first."""
    # By the measured ratio only in coarse steps, so that the same tools are offered from one call to the next.
    ratio = next((each for each in (BYTES_PER_TOKEN, 2, 1) if each <= window.bytes_per_token), 0.5)
    room = Window(window.tokens, window.max_answer, ratio).room
    spare = room - max(room // 3, LEAST_ROOM) - of_text(instructions + wording.ANSWER_NOW) - sum(map(of_tool, tools))
    if spare >= 0:
        return list(tools)
    kept = list(tools)
    by_worth = sorted(tools, key=lambda each: (not (each.reads_on or each.plans), "__" not in each.name))
    for tool in reversed(by_worth):
        if spare < 0:
            kept.remove(tool)
            spare += of_tool(tool)
    return kept
