"""The Responses API: writes its requests, and reads its streams.

Nothing is stored on the server, so each request carries the whole history with its reasoning.
"""

from collections.abc import Iterator, Sequence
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
from agent.llm.base import HistoryEntry, ModelRequest
from agent.llm.errors.server_errors import ErrorFrameError
from agent.llm.streaming.accumulator import FILTERED, TOO_LONG, StreamAccumulator
from agent.util import model_texts
from storage.records import MessageRole


def build_responses_body(request: ModelRequest, quirks: ProviderQuirks) -> Json:
    """Return the required keys of the request's body, except for the model's name."""
    conversation = [_user_item(request.lead)] if request.lead else []
    for entry in request.history:
        conversation += _entry_to_items(entry, request, quirks)
    if request.closing_note:
        conversation.append(_user_item(request.closing_note))

    items: list[Json] = []
    for item in conversation:
        _append_item(items, item, quirks)

    body: Json = {"instructions": request.instructions, "input": items, "stream": True, "store": False}
    if request.tools:
        # `strict` is on by default, and would make every optional argument a required one.
        body["tools"] = [{"type": "function", **tool_declaration(tool), "strict": False} for tool in request.tools]
        if request.must_answer:
            body["tool_choice"] = "none"
    return body


def _build_options(request: ModelRequest, quirks: ProviderQuirks) -> Json:
    effort = request.parameters.reasoning_effort
    return {
        "max_output_tokens": request.parameters.max_tokens,
        "include": ["reasoning.encrypted_content"] if quirks.supports_reasoning else None,
        "reasoning": {"effort": effort} if effort and quirks.supports_reasoning else None,
    }


def _append_item(items: list[Json], item: Json, quirks: ProviderQuirks) -> None:
    """Append an item, or merge it into the last one.

    Some servers turn the items into a chat template, and so have that template's rules for the order of roles.
    """
    last = items[-1] if items else {}
    if item.get("role") == last.get("role") == "user":
        last["content"] += item["content"]
    elif quirks.needs_filler_after_tools and (last.get("type"), item.get("role")) == ("function_call_output", "user"):
        items += [_assistant_item(FILLER_MESSAGE), item]
    else:
        items.append(item)


def _user_item(text: str, picture_urls: Sequence[str] = ()) -> Json:
    pictures = ({"type": "input_image", "image_url": url, "detail": "auto"} for url in picture_urls)
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}, *pictures]}


def _assistant_item(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}


def _entry_to_items(entry: HistoryEntry, request: ModelRequest, quirks: ProviderQuirks) -> Iterator[Json]:
    if entry.message.role is not MessageRole.ASSISTANT:
        text = model_texts.render_message(entry.message, request.pictures)
        yield _user_item(text, picture_data_urls(entry, request.pictures))
        return
    state = quirks.state_to_send(entry)
    yield from state.get("reasoning", ())
    if entry.message.text:
        yield _assistant_item(entry.message.text) | state.get("message", {})
    calls = [(quirks.call_id(entry, call), call) for call in entry.calls]
    for call_id, call in calls:
        yield {"type": "function_call", "call_id": call_id, "name": safe_tool_name(call), "arguments": call.arguments}
    for call_id, call in calls:
        yield {"type": "function_call_output", "call_id": call_id, "output": tool_result_text(call)}


class ResponsesFrameReader:
    """The `FrameReader` for a Responses API stream.

    Tool calls and reasoning are taken from the finished items. Their deltas only count towards the limits on an answer.
    """

    def __init__(self, accumulator: StreamAccumulator) -> None:
        self._accumulator = accumulator
        self._started_items: list[Json] = []
        self._finished_items: list[Json] = []
        self._streamed_arguments: dict[object, str] = {}
        """The arguments of each tool call, by item id. Some servers leave them out of the finished item."""
        self._frames_by_number: dict[object, object] = {}
        self._text_has_streamed = False
        self._message_has_ended = False
        """True between two message items, whose texts are joined as paragraphs."""

    def add(self, frame: Any) -> None:
        kind = frame.get("type") or ""
        if self._is_duplicate(frame):
            return
        match kind:
            case "response.output_text.delta" | "response.refusal.delta":
                self._add_text(frame.get("delta") or "")
                self._text_has_streamed = True
            case "response.function_call_arguments.delta":
                self._add_arguments(frame.get("item_id"), frame.get("delta") or "")
            case "response.function_call_arguments.done" if frame.get("arguments"):
                self._streamed_arguments[frame.get("item_id")] = frame["arguments"]
            case _ if kind.endswith(".delta"):
                self._accumulator.count_output(frame.get("delta") or "")
            case "response.output_item.added" if frame["item"] not in self._started_items:
                self._started_items.append(frame["item"])
            case "response.output_item.done" if frame["item"] not in self._finished_items:
                self._finished_items.append(frame["item"])
                if self._text_has_streamed and frame["item"].get("type") == "message":
                    self._message_has_ended = True
            case "response.completed" | "response.incomplete" | "response.failed":
                self._finish(frame["response"], failed=kind == "response.failed")
            case _ if kind == "error" or frame.get("error"):
                raise ErrorFrameError(frame)
            case _ if frame.get("object") == "response":  # From a server that ignores `stream`.
                self._finish(frame, failed=False)

    def provider_state(self) -> Json:
        state: Json = {}
        # An item without its content is only a reference to something that the server was told not to store.
        thoughts = [
            item for item in self._items_of("reasoning") if item.get("encrypted_content") or item.get("content")
        ]
        if thoughts:
            state["reasoning"] = thoughts
        phases = [item["phase"] for item in self._items_of("message") if item.get("phase")]
        if phases:
            state["message"] = {"phase": phases[-1]}
        return state

    def _is_duplicate(self, frame: Any) -> bool:
        """Remember the frame by its sequence number, and return True if it has come before."""
        number = frame.get("sequence_number")
        if number is None:
            return False
        # A server that gives every frame the same number does not mean that they are copies.
        if len(self._frames_by_number) > 1 and self._frames_by_number.get(number) == frame:
            return True
        self._frames_by_number[number] = frame
        return False

    def _items_of(self, kind: str) -> list[Json]:
        return [item for item in self._finished_items if item.get("type") == kind]

    def _add_text(self, text: str) -> None:
        self._accumulator.add_text(f"\n\n{text}" if self._message_has_ended else text)
        self._message_has_ended = False

    def _add_arguments(self, item_id: object, piece: str) -> None:
        self._accumulator.count_output(piece)
        self._streamed_arguments[item_id] = self._streamed_arguments.get(item_id, "") + piece

    def _finish(self, response: Json, *, failed: bool) -> None:
        self._accumulator.record_usage(response.get("usage"), "input_tokens", "output_tokens")
        if failed or response.get("error") or response.get("status") == "failed":
            raise ErrorFrameError({"error": response.get("error")})
        output = response.get("output") or []
        if len(output) > len(self._finished_items):
            self._finished_items = output
        if not self._text_has_streamed:
            self._add_finished_messages()
        self._add_tool_calls()
        self._accumulator.finish(_cut_reason(response))
        self._accumulator.stream_ended = True

    def _add_finished_messages(self) -> None:
        for message in self._items_of("message"):
            parts = message.get("content") or ()
            self._add_text("".join(part.get("text") or part.get("refusal") or "" for part in parts))
            self._message_has_ended = True

    def _add_tool_calls(self) -> None:
        """Add the finished calls. A call that never finished gets invalid arguments, so that it can't run."""
        finished = self._items_of("function_call")
        started = [item for item in self._started_items if item.get("type") == "function_call"]
        unfinished = [{**item, "arguments": "{"} for item in started[len(finished) :]]
        for index, item in enumerate(finished + unfinished):
            arguments = item.get("arguments")
            if arguments in (None, "", "{}") and item.get("id"):
                arguments = self._streamed_arguments.get(item["id"])
            self._accumulator.add_call(index, item.get("call_id"), item.get("name"), arguments)


def _cut_reason(response: Json) -> str:
    if response.get("status") != "incomplete":
        return ""
    reason = (response.get("incomplete_details") or {}).get("reason")
    return FILTERED if reason == "content_filter" else TOO_LONG


RESPONSES_API = ModelApi("/responses", build_responses_body, _build_options, ResponsesFrameReader)
