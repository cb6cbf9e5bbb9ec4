"""The chat completions API: writes its requests, and reads its streams."""

from collections.abc import Iterator
from typing import Any

from agent.llm.apis.base import (
    FILLER_MESSAGE,
    Json,
    ModelApi,
    ProviderQuirks,
    picture_data_urls,
    safe_tool_name,
    tool_result_text,
)
from agent.llm.apis.tool_schemas import tool_declaration
from agent.llm.base import HistoryEntry, ModelError, ModelRequest, TemporaryFault
from agent.llm.errors.server_errors import ErrorFrameError
from agent.llm.streaming.accumulator import BROKE_OFF, FILTERED, TOO_LONG, StreamAccumulator
from agent.util import formatting, model_texts
from storage.records import MessageRole

_REASONING_KEYS = ("reasoning_content", "reasoning")
_CUT_BY_FINISH_REASON = {
    "length": TOO_LONG,
    "model_length": TOO_LONG,
    "max_tokens": TOO_LONG,
    "content_filter": FILTERED,
}
_FAILED_FINISH_REASONS = ("error", "abort", "network_error", "insufficient_system_resource")
_TEXT_KEY_BY_DETAIL_TYPE = {"reasoning.text": "text", "reasoning.summary": "summary"}
# Placeholders that servers accept for reasoning or a signature that they never sent. DeepSeek refuses an empty string.
_PLACEHOLDER_REASONING = {"reasoning_content": " "}
_PLACEHOLDER_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def build_chat_body(request: ModelRequest, quirks: ProviderQuirks) -> Json:
    """Return the required keys of the request's body, except for the model's name."""
    conversation: list[Json] = [{"role": "user", "content": request.lead}] if request.lead else []
    for entry in request.history:
        conversation += _entry_to_messages(entry, request, quirks)
    if request.closing_note:
        conversation.append({"role": "user", "content": request.closing_note})

    messages: list[Json] = [{"role": "system", "content": request.instructions}]
    for message in conversation:
        _append_message(messages, message, quirks)

    if quirks.needs_reasoning:
        for message in messages:
            if message["role"] == "assistant" and not message.get("reasoning_content"):
                message |= _PLACEHOLDER_REASONING

    body: Json = {"messages": messages, "stream": True}
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool_declaration(tool)} for tool in request.tools]
        if request.must_answer:
            body["tool_choice"] = "none"
    return body


def _build_options(request: ModelRequest, quirks: ProviderQuirks) -> Json:
    return {
        "stream_options": {"include_usage": True},
        quirks.max_tokens_key: request.parameters.max_tokens,
        "reasoning_effort": request.parameters.reasoning_effort if quirks.supports_reasoning else None,
    }


def _append_message(messages: list[Json], message: Json, quirks: ProviderQuirks) -> None:
    """Append a message, or merge it into the last one. Many chat templates refuse two of one role in a row."""
    last = messages[-1]
    if message["role"] == last["role"] == "user":
        last["content"] = _join_contents(last["content"], message["content"])
    elif message["role"] == last["role"] == "assistant":
        messages[-1] = message | {"content": formatting.paragraphs(last["content"], message["content"])}
    elif quirks.needs_filler_after_tools and (last["role"], message["role"]) == ("tool", "user"):
        messages += [{"role": "assistant", "content": FILLER_MESSAGE}, message]
    else:
        messages.append(message)


def _join_contents(first: str | list[Json], second: str | list[Json]) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_as_parts(first), *_as_parts(second)]


def _as_parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _entry_to_messages(entry: HistoryEntry, request: ModelRequest, quirks: ProviderQuirks) -> Iterator[Json]:
    if entry.message.role is not MessageRole.ASSISTANT:
        text = model_texts.render_message(entry.message, request.pictures)
        urls = picture_data_urls(entry, request.pictures) if entry.message.files else ()
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        yield {"role": "user", "content": _join_contents(text, images) if images else text}
    elif entry.calls:
        yield from _tool_call_messages(entry, quirks)
    else:
        yield {"role": "assistant", "content": entry.message.text}


def _tool_call_messages(entry: HistoryEntry, quirks: ProviderQuirks) -> Iterator[Json]:
    """Yield the assistant's message with its tool calls, and then one message for each result."""
    state = quirks.state_to_send(entry)
    tool_calls = [
        {
            "id": quirks.call_id(entry, call),
            "type": "function",
            "function": {"name": safe_tool_name(call), "arguments": call.arguments},
            **state.get("calls", {}).get(call.wire_id, {}),
        }
        for call in entry.calls
    ]
    if quirks.needs_signatures:
        tool_calls[0] = _PLACEHOLDER_SIGNATURE | tool_calls[0]
    message = {"role": "assistant", "content": entry.message.text or None, "tool_calls": tool_calls}
    yield message | state.get("message", {})
    for call, tool_call in zip(entry.calls, tool_calls, strict=True):
        yield {"role": "tool", "tool_call_id": tool_call["id"], "content": tool_result_text(call)}


class ChatFrameReader:
    """The `FrameReader` for a chat completions stream."""

    def __init__(self, accumulator: StreamAccumulator) -> None:
        self._accumulator = accumulator
        self._reasoning: dict[str, list[str]] = {}
        """The pieces of reasoning, under the key that the server used for them."""
        self._reasoning_details: list[Json] = []
        self._extra_content: Json = {}
        self._finishing_frame: Json | None = None
        """The previous frame, if it was the first with a finish reason. A copy of that frame is skipped."""

    def add(self, frame: Any) -> None:
        accumulator = self._accumulator
        if frame.get("error") or frame.get("object") == "error":
            raise ErrorFrameError(frame)
        if frame == self._finishing_frame:
            return
        if usage := frame.get("usage"):
            accumulator.record_usage(usage, "prompt_tokens", "completion_tokens")
        was_finished = accumulator.finished
        for choice in frame.get("choices") or ():
            self._add_choice(choice or {})
        self._finishing_frame = frame if accumulator.finished and not was_finished else None

    def provider_state(self) -> Json:
        if not self._accumulator.calls:
            return {}  # Servers want their reasoning back only with the tool calls that it led to.
        message: Json = {key: "".join(pieces) for key, pieces in self._reasoning.items()}
        message |= self._extra_content
        if self._reasoning_details:
            message["reasoning_details"] = self._reasoning_details
        calls = {call.id: call.provider_state for call in self._accumulator.calls if call.provider_state}
        return {"message": message, "calls": calls} if message or calls else {}

    def _add_choice(self, choice: Json) -> None:
        finish_reason = str(choice.get("finish_reason") or "").lower()
        if choice.get("error") or finish_reason == "malformed_function_call":
            raise ErrorFrameError({"error": choice.get("error") or finish_reason})
        if finish_reason in _FAILED_FINISH_REASONS:
            raise ModelError(BROKE_OFF, fault=TemporaryFault.DOWN)
        delta = choice.get("delta") or {}
        # A whole message comes from a server that ignores `stream`, or as a copy at the end of the stream.
        whole = bool(choice.get("message")) and not any(value for key, value in delta.items() if key != "role")
        if whole:
            delta = choice["message"]
        content = delta.get("content") or delta.get("refusal")
        if content:
            self._accumulator.add_text(self._extract_text(content), whole=whole, last=bool(finish_reason))
        if len(delta) > 1 or not content:  # Most deltas hold nothing but text.
            self._add_reasoning(delta)
            self._add_tool_calls(delta, whole=whole)
        if finish_reason not in ("", "null"):
            self._accumulator.finish(_CUT_BY_FINISH_REASON.get(finish_reason, ""))

    def _extract_text(self, content: Any) -> str:
        """Return the text of a delta. Mistral and some proxies send a list of parts, with thoughts among them."""
        if not isinstance(content, list):
            return str(content)
        thoughts = [part for part in content if part.get("type") in ("thinking", "reasoning")]
        self._accumulator.count_output("".join(map(str, thoughts)))
        return "".join(part.get("text") or "" for part in content if part not in thoughts)

    def _add_reasoning(self, delta: Json) -> None:
        for key in _REASONING_KEYS:
            if isinstance(delta.get(key), str):
                self._reasoning.setdefault(key, []).append(delta[key])
        thought = delta.get("reasoning_content") or delta.get("reasoning")
        if isinstance(thought, str):
            self._accumulator.count_output(thought)
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(detail)
        if extra_content := delta.get("extra_content"):
            self._extra_content = {"extra_content": extra_content}

    def _add_reasoning_detail(self, detail: Json) -> None:
        """Add a piece of a reasoning block. OpenRouter streams each block in pieces, and wants it back whole."""
        block = self._reasoning_details[-1] if self._reasoning_details else {}
        text_key = _TEXT_KEY_BY_DETAIL_TYPE.get(detail.get("type", ""))
        continues_block = all(block.get(key) == detail.get(key) for key in ("type", "index"))
        if text_key and continues_block:
            text = (block.get(text_key) or "") + (detail.get(text_key) or "")
            block.update({key: value for key, value in detail.items() if value})
            block[text_key] = text
        else:
            self._reasoning_details.append(dict(detail))

    def _add_tool_calls(self, delta: Json, *, whole: bool) -> None:
        legacy_calls = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
        for position, sent in enumerate(delta.get("tool_calls") or legacy_calls):
            piece: Json = {"index": position} if whole else {}
            piece = piece | (sent or {})
            function = piece.get("function") or {}
            call = self._accumulator.add_call(
                piece.get("index"), piece.get("id"), function.get("name"), function.get("arguments"), whole=whole
            )
            call.provider_state |= {key: piece[key] for key in ("extra_content", "reasoning_content") if piece.get(key)}


CHAT_COMPLETIONS_API = ModelApi("/chat/completions", build_chat_body, _build_options, ChatFrameReader)
