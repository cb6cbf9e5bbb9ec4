"""Puts streamed pieces together into tool calls, so that a call counts once however it arrives.

Servers leave out ids and indexes, use one id or one index for all calls, change the id in mid-call, or send a call
twice.
"""

import json
import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agent.models import call_arguments
from agent.models.contract import RawCall

_NAME = re.compile(r"\s*(?:(?:functions?|default_api|tools?)[./])?(.*?)(?::\d+|<\|.*)?\s*", re.DOTALL)
"""A tool's name, without the namespace, the number and the tokens that chat templates put around it."""


@dataclass(frozen=True, slots=True)
class Piece:
    """What one frame says of one call. Any part may be missing."""

    index: int | None = None
    id: str = ""
    name: str = ""
    arguments: str = ""

    @property
    def opens_arguments(self) -> bool:
        return self.arguments.lstrip().startswith("{")


@dataclass
class OpenCall:
    index: int | None
    id: str
    late: bool
    """Whether it began after the server had said that the answer was finished."""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    """What the server wants back with the call."""

    @property
    def so_far(self) -> dict[str, Any] | None:
        """Its arguments, if the pieces that have come are a whole object."""
        last = next((piece for piece in reversed(self.pieces) if piece.strip()), "")
        return call_arguments.object_in("".join(self.pieces)) if last.rstrip().endswith("}") else None

    @cached_property
    def arguments(self) -> dict[str, Any] | None:
        """For when all pieces have come. None if they are not an object."""
        return call_arguments.parsed(self.pieces)


class CallPieces:
    def __init__(self, tools: Collection[str]) -> None:
        self.calls: list[OpenCall] = []
        self._tools = tools
        self._latest: list[OpenCall] = []
        """The last call that got a piece."""

    def add(self, piece: Piece, *, late: bool = False) -> OpenCall:
        call = self._nearest(piece)
        begins_again = late and piece.name and piece.opens_arguments and call and call.pieces and not call.late
        if call is None or begins_again or not self._continues(call, piece):
            self.calls.append(call := OpenCall(piece.index, piece.id, late))
        self._latest = [call]
        call.id = call.id or piece.id
        call.name = piece.name if piece.name.startswith(call.name) else call.name + piece.name
        if piece.arguments:
            call.pieces.append(piece.arguments)
        return call

    def finish(self, *, cut: bool) -> list[RawCall]:
        """Each call once, with an id of its own. `cut` is whether the answer ended early."""
        for call in self.calls:
            call.name = self._tool_named(call.name)
        if cut and self.calls and self.calls[-1].so_far is None:
            # No arguments at all would pass for `{}`, and a part could pass for the whole.
            self.calls[-1].pieces = ["{"]
        kept: list[OpenCall] = []
        for call in self.calls:
            if original := next((each for each in kept if _is_same_call(each, call)), None):
                original.extra = call.extra | original.extra
                if len(call.arguments or ()) > len(original.arguments or ()) or original.arguments is None:
                    original.pieces, original.arguments = call.pieces, call.arguments
            elif call.name or call.arguments:
                kept.append(call)
        for number, call in enumerate(kept):
            if not call.id or any(call.id == earlier.id for earlier in kept[:number]):
                call.id = secrets.token_hex(5)[:9]
        self.calls = kept
        return [RawCall(call.id, call.name, _as_json(call)) for call in kept]

    def _nearest(self, piece: Piece) -> OpenCall | None:
        """The latest call with the piece's index and id, or else with one of those, or else the latest of all."""

        def likeness(call: OpenCall) -> tuple[bool, bool]:
            return piece.index is not None and call.index == piece.index, bool(piece.id) and call.id == piece.id

        return max([*self._latest, *reversed(self.calls)], key=likeness, default=None)

    def _continues(self, call: OpenCall, piece: Piece) -> bool:
        """Whether the piece is more of this call. A wrong "no" is harmless where `finish` can see the duplicate."""
        same_index = piece.index in (None, call.index)
        matches = same_index and (not piece.id or call.id in ("", piece.id))
        if not piece.name:  # More arguments, perhaps under a new id or index.
            return matches or call.so_far is None or bool(piece.arguments and not piece.opens_arguments)
        if not call.name:  # The name comes after the arguments.
            return matches
        if piece.name != call.name:  # Another tool, or more of the name.
            longer = piece.name if piece.name.startswith(call.name) else call.name + piece.name
            goes_on = call.name not in self._tools and any(tool.startswith(longer) for tool in self._tools)
            return matches and not call.pieces and goes_on
        if not same_index:  # The name is repeated in each piece, and the index counts the pieces.
            return bool(piece.arguments) and not piece.opens_arguments
        return not call.so_far if matches else call.so_far is None

    def _tool_named(self, written: str) -> str:
        if written in self._tools or not (found := _NAME.fullmatch(written)):
            return written
        spellings = [tool for tool in self._tools if found[1].lower() in (tool.lower(), tool.lower() * 2)]
        return spellings[0] if len(spellings) == 1 else found[1]


def _is_same_call(first: OpenCall, second: OpenCall) -> bool:
    """Whether the second call is the first one, sent again.

    With one id, it is if its arguments are equal, a placeholder or unfinished, or have grown at the same index.
    Otherwise it is if they are equal, unless each has its own id and its own index, as when a model rolls a die twice.
    """
    if second.name not in ("", first.name):
        return False
    one, other = first.arguments, second.arguments
    own_indexes = None not in (first.index, second.index) and first.index != second.index
    if first.id and first.id == second.id:
        if one is None or other is None:
            return not own_indexes or _text_of(second).startswith(_text_of(first))
        grown = call_arguments.is_part_of(one, other) or call_arguments.is_part_of(other, one)
        return one == other or not (one and other) or (grown and not own_indexes)
    if first.id and second.id and own_indexes and second.late == first.late:
        return False
    return (one is not None and one == other) or not (second.id or second.pieces)


def _text_of(call: OpenCall) -> str:
    return "".join(call.pieces).strip()


def _as_json(call: OpenCall) -> str:
    """Arguments that can't be read are passed on as they are, so that the model is told what is wrong."""
    return _text_of(call) if call.arguments is None else json.dumps(call.arguments, ensure_ascii=False)
