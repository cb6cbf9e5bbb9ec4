"""What the chat completions API and the Responses API have in common."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from agent.files.converter_child import media_type_of
from agent.llm.base import HistoryEntry, ModelRequest
from agent.llm.streaming.accumulator import StreamAccumulator
from storage.records import ToolCall

Json = dict[str, Any]

FILLER_MESSAGE = "Noted."
"""An assistant message that separates a tool's result from a user's message, for servers that demand one."""


@dataclass(frozen=True, kw_only=True)
class ProviderQuirks:
    """How requests must be written for one model on one server. `adjust_quirks` learns this from refusals."""

    origin: str
    """Identifies the upstream, the model and the API. It is stored with each answer's provider state."""
    supports_reasoning: bool = True
    max_tokens_key: str = "max_tokens"
    needs_filler_after_tools: bool = False
    """True if the server refuses a user's message right after a tool's result."""
    needs_short_call_ids: bool = False
    takes_state_back: bool = True
    """True if the provider state of earlier answers, such as their reasoning, is sent back."""
    needs_reasoning: bool = False
    """True if every answer in the history must have reasoning, even an answer from another model."""
    needs_signatures: bool = False
    """True if the first tool call of every answer in the history must have a thought signature."""
    refused_keys: frozenset[str] = frozenset()
    """The optional keys of the body that the server refuses."""

    def state_to_send(self, entry: HistoryEntry) -> Json:
        """Return the provider state to send with an earlier answer. A model gets only its own state back."""
        state = entry.message.replay
        if self.takes_state_back and self._is_own_answer(entry) and state and state.data:
            return dict(json.loads(state.data))
        return {}

    def call_id(self, entry: HistoryEntry, call: ToolCall) -> str:
        """Return the id to send with an earlier tool call.

        A server gets its own ids back. Any other id becomes nine letters and digits, which every server accepts.
        """
        if self._is_own_answer(entry) and not self.needs_short_call_ids:
            return call.wire_id
        return hashlib.sha256(f"{call.id} {call.wire_id}".encode()).hexdigest()[:9]

    def _is_own_answer(self, entry: HistoryEntry) -> bool:
        return entry.message.replay is not None and entry.message.replay.origin == self.origin


class FrameReader(Protocol):
    """Interprets the frames of one API's stream, and passes their content to a `StreamAccumulator`."""

    def add(self, frame: Any) -> None:
        """Read the next frame. Raises `ErrorFrameError` if the frame reports an error."""

    def provider_state(self) -> Json:
        """Return what the server wants back when this answer is part of a later request."""


@dataclass(frozen=True)
class ModelApi:
    """One wire format: where a request goes, how it is written, and how the stream of its answer is read."""

    path: str
    build_body: Callable[[ModelRequest, ProviderQuirks], Json]
    """Returns the keys that the request can't do without, except for the model's name."""
    build_options: Callable[[ModelRequest, ProviderQuirks], Json]
    """Returns the keys that can be left out if the server refuses them."""
    reader: Callable[[StreamAccumulator], FrameReader]


def safe_tool_name(call: ToolCall) -> str:
    """Return the call's tool name in a form that servers accept.

    A name that the model made up must not get the whole history refused.
    """
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.tool)[:64] or "unnamed"


def tool_result_text(call: ToolCall) -> str:
    """Return the call's result as the model sees it. The text is never empty."""
    if call.result:
        return call.result
    return "(not finished yet)" if call.open else "(no output)"


def picture_data_urls(entry: HistoryEntry, pictures: Mapping[str, bytes]) -> list[str]:
    """Return a data URL for each of the message's images that is in `pictures`."""
    images = (pictures[file.picture] for file in entry.message.files if file.picture in pictures)
    return [f"data:{media_type_of(image)};base64,{base64.b64encode(image).decode()}" for image in images]
