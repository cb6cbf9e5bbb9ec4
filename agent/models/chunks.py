"""Gathers the chunks of a chat completion into an answer, however the server numbers its calls."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from agent.models.contract import Answer, Deltas, ModelError, RawCall

MAX_ANSWER_CHARS = 400_000
MAX_CALLS = 64


@dataclass(slots=True)
class _Call:
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class Accumulator:
    def __init__(self, model: str, deltas: Deltas) -> None:
        self._model = model
        self._deltas = deltas
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._size = 0
        self._finish: str | None = None

    @property
    def full(self) -> bool:
        return self._size > MAX_ANSWER_CHARS or len(self._calls) > MAX_CALLS

    def add(self, chunk: Any) -> None:
        try:
            if chunk.get("error") or chunk.get("object") == "error":
                raise ModelError("The model's server reported an error.", detail=str(chunk), passing=True)
            for choice in chunk.get("choices") or ():
                # A server that ignores `stream` sends the whole message at once.
                delta = choice.get("delta") or choice.get("message") or {}
                if text := delta.get("content") or delta.get("refusal"):
                    self._add_text(text if isinstance(text, str) else "".join(p.get("text", "") for p in text))
                for piece in delta.get("tool_calls") or ():
                    self._add_call(piece)
                self._finish = choice.get("finish_reason") or self._finish
        except (AttributeError, TypeError) as error:
            raise ModelError("The model's server sent something unreadable.", detail=str(error), passing=True) from None

    def answer(self, *, saw_done: bool) -> Answer:
        if self._finish == "error" or not (self._finish or saw_done or self.full):
            raise ModelError("The model's answer broke off.", passing=True)
        truncated = self._finish == "length" or self.full
        calls: list[RawCall] = []
        for call in self._calls[:MAX_CALLS]:
            unique = call.id and all(call.id != other.id for other in calls)
            # No arguments at all would pass for `{}`, when in truth they were cut off.
            arguments = "".join(call.arguments).strip() or ("{" if truncated and call is self._calls[-1] else "")
            calls.append(RawCall(call.id if unique else secrets.token_hex(5)[:9], call.name, arguments))
        return Answer(self._model, "".join(self._text), calls, truncated)

    def _add_text(self, text: str) -> None:
        self._size += len(text)
        self._text.append(text)
        self._deltas.add(text)

    def _add_call(self, piece: Any) -> None:
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), str(piece.get("id") or ""), str(function.get("name") or "")
        candidates = [call for call in self._calls if index in (None, call.index)]
        call = next((c for c in reversed(candidates) if not call_id or c.id in ("", call_id)), None)
        if call is None or (name and call.name and _is_whole(call) and function.get("arguments")):
            call = _Call(index, call_id)
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        if arguments := function.get("arguments"):
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
            self._size += len(call.arguments[-1])


def _is_whole(call: _Call) -> bool:
    """With neither ids nor indexes, only this tells a second call from more of the first."""
    try:
        json.loads("".join(call.arguments))
    except (ValueError, RecursionError):
        return False
    return True
