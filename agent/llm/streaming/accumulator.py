"""Builds one answer from the pieces of a stream, whichever API the stream comes from.

This is the one stage that evens out the differences between servers. Text passes through `ResentTextFilter` and then
`ModelMarkupFilter`. Tool calls go to `ToolCallAssembler`. `RepetitionDetector` watches both.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agent.llm.base import ModelError, RawToolCall, TemporaryFault, TextSink
from agent.llm.streaming.markup_filter import ModelMarkupFilter
from agent.llm.streaming.repetition_detector import RepetitionDetector
from agent.llm.streaming.resent_text_filter import ResentTextFilter
from agent.llm.streaming.tool_call_assembler import PartialToolCall, ToolCallAssembler, ToolCallPiece

MAX_ANSWER_CHARS = 400_000
MAX_CALLS = 64

TOO_LONG = "Cut short at the length limit."
FILTERED = "Cut short by the provider's content filter."
STUCK = "Cut short, because the model kept repeating itself."
BROKE_OFF = "The model's answer broke off. Try again in a moment."


@dataclass(frozen=True, slots=True)
class TokenCount:
    """The tokens that one call used, with its cost if the server reports that."""

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    usd: float | None


class StreamAccumulator:
    """Collects the text, the tool calls and the token count of one answer. A `FrameReader` feeds it."""

    def __init__(self, sink: TextSink, tool_names: Collection[str], *, begins_in_thought: bool) -> None:
        self.size = 0
        """The characters that the model has written so far, including reasoning and tool arguments."""
        self.token_count: TokenCount | None = None
        self.finished = False
        """True once the server has said that the answer is finished. More frames may follow, such as the usage."""
        self.stream_ended = False
        """True once no further frame is expected."""
        self.text = ModelMarkupFilter(sink, tool_names, begins_in_thought=begins_in_thought)
        self._cut = ""
        self._resent_text = ResentTextFilter()
        self._assembler = ToolCallAssembler(tool_names)
        self._repetition = RepetitionDetector()

    @property
    def calls(self) -> list[PartialToolCall]:
        return self._assembler.calls

    @property
    def runaway_reason(self) -> str:
        """Why reading should stop, if the model is repeating itself or has written too much. Otherwise empty."""
        if self._repetition.repeated_text:
            return STUCK
        return TOO_LONG if self.size > MAX_ANSWER_CHARS or len(self.calls) > 2 * MAX_CALLS else ""

    def add_text(self, text: str, *, whole: bool = False, last: bool = False) -> None:
        """Add a piece of the answer's text. `ResentTextFilter.add` explains the flags."""
        new_text = text and self._resent_text.add(text, whole=whole, last=last)
        if new_text:
            self.count_output(new_text)
            self.text.add(new_text)

    def add_call(self, index: Any, call_id: Any, name: Any, arguments: Any, *, whole: bool = False) -> PartialToolCall:
        """Add a piece of a tool call as the server sent it, and return the call that it belongs to.

        `whole` is for a call that comes in a copy of the whole message.
        """
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        piece = ToolCallPiece(
            index=int(index) if str(index).isdecimal() else None,
            id=str(call_id or "").strip(),
            name=str(name or "").strip(),
            arguments=arguments,
        )
        self.count_output(piece.arguments or piece.name)
        return self._assembler.add(piece, late=self.finished or whole)

    def count_output(self, piece: str) -> None:
        """Count anything that the model writes, shown or not, towards the limits on size and repetition."""
        self.size += len(piece)
        self._repetition.add(piece)

    def record_usage(self, usage: Any, input_key: str, output_key: str) -> None:
        """Take the token count from the server's `usage` object. An implausible count is ignored, and so estimated."""
        if not isinstance(usage, dict):
            return
        input_tokens = _plausible_count(usage.get(input_key))
        if not input_tokens:
            return
        details = usage.get(f"{input_key}_details")
        cached = details.get("cached_tokens") if isinstance(details, dict) else usage.get("prompt_cache_hit_tokens")
        # Some servers leave reasoning out of the output, but not out of the total.
        total_tokens = _plausible_count(usage.get("total_tokens"))
        cost = usage.get("cost")
        self.token_count = TokenCount(
            input_tokens=input_tokens,
            cached_tokens=min(_plausible_count(cached), input_tokens),
            output_tokens=max(_plausible_count(usage.get(output_key)), total_tokens - input_tokens),
            usd=float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None,
        )

    def finish(self, cut: str) -> None:
        """Note that the server has finished the answer. `cut` is why the answer is incomplete, or empty."""
        self.finished = True
        self._cut = cut or self._cut
        self._resent_text.end_message()

    def result(self) -> tuple[str, list[RawToolCall], str]:
        """Return the text, the tool calls, and why the answer was cut short. Raises `ModelError` if it broke off."""
        cut = self.runaway_reason or self._cut
        if not (self.finished or cut):
            raise ModelError(BROKE_OFF, fault=TemporaryFault.DOWN)
        self.text.add(self._resent_text.finish())
        calls = self._assembler.finish(cut=bool(cut))
        text = self._repetition.trim(self.text.finish())
        if len(calls) > MAX_CALLS:
            return text, calls[:MAX_CALLS], cut or TOO_LONG
        return text, calls, cut


def _plausible_count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e10 else 0
