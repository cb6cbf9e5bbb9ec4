"""An answer as it streams in, whichever API brings it.

This is the one stage that evens out how servers differ. `resent_text` and `text_filter` clean the text, and
`call_pieces` puts the calls together.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agent.models.call_pieces import CallPieces, OpenCall, Piece
from agent.models.contract import Deltas, Fault, ModelError, RawCall
from agent.models.repetition import Repetition
from agent.models.resent_text import ResentText
from agent.models.text_filter import TextFilter

MAX_ANSWER_CHARS = 400_000
MAX_CALLS = 64

TOO_LONG = "Cut short at the length limit."
FILTERED = "Cut short by the provider's content filter."
STUCK = "Cut short, because the model kept repeating itself."
BROKE_OFF = "The model's answer broke off. Try again in a moment."


@dataclass(frozen=True, slots=True)
class Count:
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    usd: float | None


class Gathering:
    def __init__(self, deltas: Deltas, tools: Collection[str], *, begins_in_thought: bool) -> None:
        self.size = 0
        """Characters so far, with reasoning and arguments."""
        self.count: Count | None = None
        self.finished = False
        self.over = False
        """Whether no further frame is to come."""
        self.cut = ""
        self.text = TextFilter(deltas, tools, begins_in_thought=begins_in_thought)
        self._resent = ResentText()
        self._calls = CallPieces(tools)
        self._repetition = Repetition()

    @property
    def calls(self) -> list[OpenCall]:
        return self._calls.calls

    @property
    def runaway(self) -> str:
        """Why there is no point in reading on."""
        if self._repetition.lap:
            return STUCK
        return TOO_LONG if self.size > MAX_ANSWER_CHARS or len(self.calls) > 2 * MAX_CALLS else ""

    def add_text(self, text: str, *, whole: bool = False, last: bool = False) -> None:
        """The flags are those of `ResentText.add`."""
        if new := text and self._resent.add(text, whole=whole, last=last):
            self.note(new)
            self.text.add(new)

    def add_call(self, index: Any, call_id: Any, name: Any, arguments: Any, *, whole: bool = False) -> OpenCall:
        """Takes a piece of a call as the server sent it. `whole` is for a call in a copy of the whole message."""
        text = arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
        index = int(index) if str(index).isdecimal() else None
        piece = Piece(index, str(call_id or "").strip(), str(name or "").strip(), text)
        self.note(piece.arguments or piece.name)
        return self._calls.add(piece, late=self.finished or whole)

    def finish(self, cut: str) -> None:
        """The server has said that the answer is finished. `cut` is why the answer is not whole, if it is not."""
        self.finished, self.cut = True, cut or self.cut
        self._resent.end_message()

    def note(self, piece: str) -> None:
        """For all that the model writes."""
        self.size += len(piece)
        self._repetition.add(piece)

    def note_usage(self, usage: Any, input_key: str, output_key: str) -> None:
        """Numbers that make no sense are left to the estimate."""
        if not isinstance(usage, dict) or not (read := _whole(usage.get(input_key))):
            return
        details = usage.get(f"{input_key}_details")
        cached = details.get("cached_tokens") if isinstance(details, dict) else usage.get("prompt_cache_hit_tokens")
        # Some servers leave reasoning out of the output, but not out of the total.
        written = max(_whole(usage.get(output_key)), _whole(usage.get("total_tokens")) - read)
        cost = usage.get("cost")
        usd = float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e6 else None
        self.count = Count(read, min(_whole(cached), read), written, usd)

    def result(self) -> tuple[str, list[RawCall], str]:
        """The text, the calls, and why it was cut short."""
        cut = self.runaway or self.cut
        if not (self.finished or cut):
            raise ModelError(BROKE_OFF, fault=Fault.DOWN)
        self.text.add(self._resent.finish())
        calls = self._calls.finish(cut=bool(cut))
        text = self._repetition.without_the_run(self.text.finish())
        return text, calls[:MAX_CALLS], cut or (TOO_LONG if len(calls) > MAX_CALLS else "")


def _whole(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e10 else 0
