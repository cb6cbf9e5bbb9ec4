"""Assembles tool calls from streamed pieces, so that each call counts once however it arrives.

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

from agent.llm.base import RawToolCall
from agent.llm.streaming.tool_call_arguments import is_either_a_subset, parse_argument_pieces, parse_object

_BARE_NAME = re.compile(r"\s*(?:(?:functions?|default_api|tools?)[./])?(.*?)(?::\d+|<\|.*)?\s*", re.DOTALL)
"""Captures a tool's name without the namespace, the number and the tokens that chat templates put around it."""


@dataclass(frozen=True, slots=True)
class ToolCallPiece:
    """What one frame says about one tool call. Any part may be missing."""

    index: int | None = None
    id: str = ""
    name: str = ""
    arguments: str = ""

    @property
    def opens_arguments(self) -> bool:
        return self.arguments.lstrip().startswith("{")

    @property
    def continues_arguments(self) -> bool:
        return bool(self.arguments) and not self.opens_arguments


@dataclass(kw_only=True)
class PartialToolCall:
    """A tool call whose pieces are still arriving."""

    index: int | None
    id: str
    late: bool
    """True if the call began after the server had said that the answer was finished."""
    name: str = ""
    argument_pieces: list[str] = field(default_factory=list)
    provider_state: dict[str, Any] = field(default_factory=dict)
    """Data that the server wants back with this call in later requests."""

    @property
    def arguments_text(self) -> str:
        return "".join(self.argument_pieces).strip()

    @property
    def arguments_so_far(self) -> dict[str, Any] | None:
        """The arguments, if the pieces so far form a complete object."""
        last_piece = next((piece for piece in reversed(self.argument_pieces) if piece.strip()), "")
        return parse_object("".join(self.argument_pieces)) if last_piece.rstrip().endswith("}") else None

    @cached_property
    def arguments(self) -> dict[str, Any] | None:
        """The final arguments, or None if they are not an object. Read this only after the last piece."""
        return parse_argument_pieces(self.argument_pieces)


class ToolCallAssembler:
    """Decides which tool call each piece belongs to, and removes duplicate calls at the end."""

    def __init__(self, tool_names: Collection[str]) -> None:
        self.calls: list[PartialToolCall] = []
        self._tool_names = tool_names
        self._last_extended: PartialToolCall | None = None

    def add(self, piece: ToolCallPiece, *, late: bool = False) -> PartialToolCall:
        """Add the piece to its call, and return that call. A `late` piece comes after the answer's end."""
        call = self._closest_call(piece)
        if call is None or (late and _restarts(call, piece)) or not self._continues(call, piece):
            call = PartialToolCall(index=piece.index, id=piece.id, late=late)
            self.calls.append(call)
        self._last_extended = call
        call.id = call.id or piece.id
        call.name = _extend_name(call.name, piece.name)
        if piece.arguments:
            call.argument_pieces.append(piece.arguments)
        return call

    def finish(self, *, cut: bool) -> list[RawToolCall]:
        """Return each call once, with a unique id. `cut` is True if the answer ended early."""
        for call in self.calls:
            call.name = self._resolve_name(call.name)
        if cut and self.calls and self.calls[-1].arguments_so_far is None:
            # Make the arguments invalid: none at all would be read as `{}`, and a part could be read as the whole.
            self.calls[-1].argument_pieces = ["{"]
        self.calls = _merge_duplicates(self.calls)
        used_ids: set[str] = set()
        for call in self.calls:
            if not call.id or call.id in used_ids:
                call.id = secrets.token_hex(5)[:9]
            used_ids.add(call.id)
        return [RawToolCall(call.id, call.name, _arguments_as_json(call)) for call in self.calls]

    def _closest_call(self, piece: ToolCallPiece) -> PartialToolCall | None:
        """Return the latest call with the piece's index and id, or else with one of the two, or else the latest."""
        if not self._last_extended:
            return None

        def similarity(call: PartialToolCall) -> tuple[bool, bool]:
            return piece.index is not None and call.index == piece.index, bool(piece.id) and call.id == piece.id

        return max([self._last_extended, *reversed(self.calls)], key=similarity)

    def _continues(self, call: PartialToolCall, piece: ToolCallPiece) -> bool:
        """Whether the piece is more of this call. A wrong "no" is harmless where `finish` can see the duplicate."""
        same_index = piece.index in (None, call.index)
        same_identity = same_index and (not piece.id or call.id in ("", piece.id))
        if not piece.name:  # More arguments, perhaps under a new id or index.
            return same_identity or call.arguments_so_far is None or piece.continues_arguments
        if not call.name:  # The name comes after the arguments.
            return same_identity
        if piece.name != call.name:  # Another tool, or more of the name.
            return same_identity and not call.argument_pieces and self._is_more_of_name(call.name, piece.name)
        if not same_index:  # The name is repeated in each piece, and the index counts the pieces.
            return piece.continues_arguments
        if same_identity:
            return not call.arguments_so_far
        return call.arguments_so_far is None

    def _is_more_of_name(self, name: str, addition: str) -> bool:
        extended = _extend_name(name, addition)
        return name not in self._tool_names and any(tool.startswith(extended) for tool in self._tool_names)

    def _resolve_name(self, name: str) -> str:
        """Return the tool that the model meant by a name with template tokens, in another case, or written twice."""
        match = _BARE_NAME.fullmatch(name)
        if name in self._tool_names or not match:
            return name
        bare_name = match[1]
        candidates = [tool for tool in self._tool_names if bare_name.lower() in (tool.lower(), tool.lower() * 2)]
        return candidates[0] if len(candidates) == 1 else bare_name


def _restarts(call: PartialToolCall, late_piece: ToolCallPiece) -> bool:
    """Whether a piece that comes after the answer's end begins a call anew, instead of continuing this one."""
    return bool(late_piece.name and late_piece.opens_arguments and call.argument_pieces and not call.late)


def _extend_name(name: str, addition: str) -> str:
    """Add a piece to a name. The piece is either the whole name so far or only its next part."""
    return addition if addition.startswith(name) else name + addition


def _merge_duplicates(calls: list[PartialToolCall]) -> list[PartialToolCall]:
    """Return the calls without copies and empty calls. Of two copies, the one with more arguments provides those."""
    unique: list[PartialToolCall] = []
    for call in calls:
        original = next((earlier for earlier in unique if _is_duplicate(earlier, call)), None)
        if original:
            original.provider_state = call.provider_state | original.provider_state
            if original.arguments is None or len(call.arguments or ()) > len(original.arguments):
                original.argument_pieces = call.argument_pieces
                original.arguments = call.arguments
        elif call.name or call.arguments:
            unique.append(call)
    return unique


def _is_duplicate(first: PartialToolCall, second: PartialToolCall) -> bool:
    """Whether the second call is the first one, sent again."""
    if second.name not in ("", first.name):
        return False
    distinct_indexes = None not in (first.index, second.index) and first.index != second.index
    if first.id and first.id == second.id:
        if first.arguments is None or second.arguments is None:  # One of them is unfinished.
            return not distinct_indexes or second.arguments_text.startswith(first.arguments_text)
        has_placeholder = not (first.arguments and second.arguments)
        has_grown = not distinct_indexes and is_either_a_subset(first.arguments, second.arguments)
        return first.arguments == second.arguments or has_placeholder or has_grown
    if first.id and second.id and distinct_indexes and second.late == first.late:
        return False  # Two calls, even if their arguments are equal, as when a model rolls a die twice.
    is_empty = not (second.id or second.argument_pieces)
    return is_empty or (first.arguments is not None and first.arguments == second.arguments)


def _arguments_as_json(call: PartialToolCall) -> str:
    """Return the arguments as clean JSON. Invalid ones are passed on unchanged, so the model is told what is wrong."""
    return call.arguments_text if call.arguments is None else json.dumps(call.arguments, ensure_ascii=False)
