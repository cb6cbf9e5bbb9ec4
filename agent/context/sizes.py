"""Estimates how much of a model's window texts, messages and tools take.

Sizes are in bytes. They are converted to tokens by a ratio that is measured from the model's own usage reports.
"""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass

from agent.llm.base import HistoryEntry
from agent.tools.base import Tool, ToolRole
from agent.util import model_texts
from storage.records import MessageRole

DEFAULT_WINDOW = 128_000
BYTES_PER_TOKEN = 3.0
"""The ratio until the model has reported its usage. It is cautious for English and code, and about right for CJK."""
MIN_HISTORY_BYTES = 1200
"""Any history can be squeezed into this many bytes."""
_PICTURE_BYTES = 5000
_MESSAGE_FRAMING_BYTES = 24
"""What a chat template puts around a message."""
_TOOL_FRAMING_BYTES = 100
"""The keys around a tool's name, description and schema, which chat templates pass on to the model."""
_SAFETY_FACTOR = 0.95


@dataclass(frozen=True)
class ContextWindow:
    """A model's context window, divided between the request and the answer."""

    tokens: int
    max_answer: int | None = None
    bytes_per_token: float = BYTES_PER_TOKEN

    @property
    def answer_tokens(self) -> int:
        """The tokens that are reserved for the answer."""
        return min(self.max_answer or min(self.tokens // 5, 32_000), self.tokens // 2)

    @property
    def request_bytes(self) -> int:
        """The bytes that a request may have."""
        return int((self.tokens - self.answer_tokens) * self.bytes_per_token * _SAFETY_FACTOR)

    def to_tokens(self, size: int) -> int:
        return round(size / self.bytes_per_token)


def measure_bytes_per_token(size: int, tokens: int | None) -> float | None:
    """Return the bytes per token of a request, from the tokens that the model reported for it.

    Return None for a report that cannot be true, as when a server silently drops part of the history.
    """
    if not tokens or size / tokens >= 8:
        return None
    return max(0.5, min(size / tokens, 4.5))


def text_size(text: str) -> int:
    return _MESSAGE_FRAMING_BYTES + (len(text) if text.isascii() else len(text.encode(errors="replace")))


def entry_size(entry: HistoryEntry) -> int:
    message = entry.message
    if message.role is not MessageRole.ASSISTANT:
        pictures_size = sum(_PICTURE_BYTES for file in message.files if file.picture)
        return text_size(model_texts.render_message(message)) + pictures_size
    calls_size = sum(
        text_size(f"{call.tool}{call.wire_id}{call.wire_id}{call.arguments}") + text_size(call.result)
        for call in entry.calls
    )
    return text_size(message.text) + calls_size + (len(message.replay.data) if message.replay else 0)


def entries_size(entries: Sequence[HistoryEntry]) -> int:
    return sum(map(entry_size, entries))


@functools.lru_cache(maxsize=1024)
def tool_size(tool: Tool) -> int:
    return _TOOL_FRAMING_BYTES + text_size(
        json.dumps([tool.name, tool.description, tool.parameters], ensure_ascii=False)
    )


def fit_tools(instructions: str, tools: Sequence[Tool], window: ContextWindow) -> tuple[list[Tool], int]:
    """Return the tools that fit into the window, and the size of the instructions together with those tools."""
    kept = _tools_that_fit(tools, instructions, window)
    return kept, _fixed_size(instructions, kept)


def _fixed_size(instructions: str, tools: Sequence[Tool]) -> int:
    return text_size(instructions + model_texts.ANSWER_NOW) + sum(map(tool_size, tools))


def _tools_that_fit(tools: Sequence[Tool], instructions: str, window: ContextWindow) -> list[Tool]:
    """Drop tools until a third of the window is free for the conversation.

    Built-in tools are dropped before the servers' tools, beginning with the last one.
    """
    # The measured ratio is rounded down coarsely, so that the same tools are offered from one call to the next.
    ratio = next((step for step in (BYTES_PER_TOKEN, 2, 1) if step <= window.bytes_per_token), 0.5)
    room = ContextWindow(window.tokens, window.max_answer, ratio).request_bytes
    spare = room - max(room // 3, MIN_HISTORY_BYTES) - _fixed_size(instructions, tools)
    kept = list(tools)
    if spare >= 0:
        return kept
    vital_roles = (ToolRole.READ_MORE, ToolRole.SUBMIT_PLAN)
    most_valuable_first = sorted(tools, key=lambda tool: (tool.role not in vital_roles, "__" not in tool.name))
    for tool in reversed(most_valuable_first):
        if spare < 0:
            kept.remove(tool)
            spare += tool_size(tool)
    return kept
