"""The Responses API, with nothing stored on the server: each request carries the history and its reasoning."""

from collections.abc import Iterator
from typing import Any

from agent import wording
from agent.models import wire
from agent.models.complaints import ErrorFrame
from agent.models.contract import Entry, Request
from agent.models.gathering import FILTERED, TOO_LONG, Gathering
from agent.models.schemas import declared
from agent.models.wire import Api, Json, Manner
from storage.records import Role


def body(request: Request, manner: Manner) -> Json:
    written = [_said(request.lead)] if request.lead else []
    written += (item for entry in request.history for item in _items(entry, request, manner))
    if request.closing_note:
        written.append(_said(request.closing_note))

    items: list[Json] = []
    for item in written:
        last = items[-1] if items else {}
        # Servers that turn this into a chat template have that template's dislikes.
        if item.get("role") == last.get("role") == "user":
            last["content"] += item["content"]
        elif manner.bridges and (last.get("type"), item.get("role")) == ("function_call_output", "user"):
            items += [_answered(wire.BRIDGE), item]
        else:
            items.append(item)

    whole: Json = {"instructions": request.instructions, "input": items, "stream": True, "store": False}
    if request.tools:
        # Left out, `strict` would be on, and would make every optional argument a required one.
        whole["tools"] = [{"type": "function", **declared(tool), "strict": False} for tool in request.tools]
        if request.must_answer:
            whole["tool_choice"] = "none"
    return whole


def options(request: Request, manner: Manner) -> Json:
    effort = request.parameters.reasoning_effort
    return {
        "max_output_tokens": request.parameters.max_tokens,
        "include": ["reasoning.encrypted_content"] if manner.reasons else None,
        "reasoning": {"effort": effort} if effort and manner.reasons else None,
    }


def _said(text: str, urls: list[str] | None = None) -> Json:
    pictures = ({"type": "input_image", "image_url": url, "detail": "auto"} for url in urls or ())
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}, *pictures]}


def _answered(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}


def _items(entry: Entry, request: Request, manner: Manner) -> Iterator[Json]:
    if entry.message.role is not Role.ASSISTANT:
        yield _said(wording.as_heard(entry.message, request.pictures), wire.pictures_of(entry, request.pictures))
        return
    replay = manner.replay_of(entry)
    yield from replay.get("reasoning", ())
    if entry.message.text:
        yield _answered(entry.message.text) | replay.get("message", {})
    ids = [manner.id_of(entry, call) for call in entry.calls]
    for call_id, call in zip(ids, entry.calls, strict=True):
        yield {"type": "function_call", "call_id": call_id, "name": wire.name_of(call), "arguments": call.arguments}
    for call_id, call in zip(ids, entry.calls, strict=True):
        yield {"type": "function_call_output", "call_id": call_id, "output": wire.result_of(call)}


class Events:
    """Reads the stream. An item counts as it is when it is done, and the deltas are only for showing and guarding."""

    def __init__(self, gathering: Gathering) -> None:
        self._gathering = gathering
        self._done: list[Json] = []
        self._begun: list[Json] = []
        self._arguments: dict[object, str] = {}
        """For each call's item, the arguments that have streamed. Some servers leave them out of the finished item."""
        self._seen: dict[object, object] = {}
        """The frames by their sequence numbers."""
        self._streamed = False
        self._message_has_ended = False

    def add(self, frame: Any) -> None:
        kind, number = frame.get("type") or "", frame.get("sequence_number")
        # A server that gives every frame the same number does not mean that they are copies.
        if len(self._seen) > 1 and number is not None and self._seen.get(number) == frame:
            return
        if number is not None:
            self._seen[number] = frame
        match kind:
            case "response.output_text.delta" | "response.refusal.delta":
                self._add_text(frame.get("delta") or "")
                self._streamed = True
            case "response.function_call_arguments.delta":
                self._gathering.note(piece := frame.get("delta") or "")
                self._arguments[frame.get("item_id")] = self._arguments.get(frame.get("item_id"), "") + piece
            case "response.function_call_arguments.done" if frame.get("arguments"):
                self._arguments[frame.get("item_id")] = frame["arguments"]
            case _ if kind.endswith(".delta"):
                self._gathering.note(frame.get("delta") or "")
            case "response.output_item.added" if frame["item"] not in self._begun:
                self._begun.append(frame["item"])
            case "response.output_item.done" if frame["item"] not in self._done:
                self._done.append(frame["item"])
                self._message_has_ended = self._streamed and (
                    self._message_has_ended or frame["item"].get("type") == "message"
                )
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(frame["response"], failed=kind == "response.failed")
            case _ if kind == "error" or frame.get("error"):
                raise ErrorFrame(frame)
            case _ if frame.get("object") == "response":  # From a server that ignores `stream`.
                self._end(frame, failed=False)

    def replay(self) -> Json:
        # Without its content, an item is only a reference to what the server was told not to store.
        thoughts = [each for each in self._of_kind("reasoning") if each.get("encrypted_content") or each.get("content")]
        phase = next((each["phase"] for each in reversed(self._of_kind("message")) if each.get("phase")), None)
        return ({"reasoning": thoughts} if thoughts else {}) | ({"message": {"phase": phase}} if phase else {})

    def _of_kind(self, kind: str) -> list[Json]:
        return [item for item in self._done if item.get("type") == kind]

    def _add_text(self, text: str) -> None:
        self._gathering.add_text(f"\n\n{text}" if self._message_has_ended else text)
        self._message_has_ended = False

    def _end(self, response: Json, *, failed: bool) -> None:
        gathering = self._gathering
        gathering.note_usage(response.get("usage"), "input_tokens", "output_tokens")
        if failed or response.get("error") or response.get("status") == "failed":
            raise ErrorFrame({"error": response.get("error")})
        if len(listed := response.get("output") or []) > len(self._done):
            self._done = listed
        if not self._streamed:
            for message in self._of_kind("message"):
                self._add_text("".join(p.get("text") or p.get("refusal") or "" for p in message.get("content") or ()))
                self._message_has_ended = True
        calls = self._of_kind("function_call")
        unfinished = [each for each in self._begun if each.get("type") == "function_call"][len(calls) :]
        for index, item in enumerate((*calls, *({**each, "arguments": "{"} for each in unfinished))):
            arguments = item.get("arguments")
            if arguments in (None, "", "{}") and item.get("id"):
                arguments = self._arguments.get(item["id"])
            gathering.add_call(index, item.get("call_id"), item.get("name"), arguments)
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        gathering.finish("" if response.get("status") != "incomplete" else FILTERED if filtered else TOO_LONG)
        gathering.over = True


RESPONSES = Api("/responses", body, options, Events)
