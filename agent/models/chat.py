"""The chat completions API."""

from collections.abc import Iterator
from typing import Any

from agent import wording
from agent.models import wire
from agent.models.complaints import ErrorFrame
from agent.models.contract import Entry, Fault, ModelError, Request
from agent.models.gathering import BROKE_OFF, FILTERED, TOO_LONG, Gathering
from agent.models.schemas import declared
from agent.models.wire import Api, Json, Manner
from storage.records import Role

_REASONING = ("reasoning_content", "reasoning")
_CUTS = {"length": TOO_LONG, "model_length": TOO_LONG, "max_tokens": TOO_LONG, "content_filter": FILTERED}
_FAILURES = ("error", "abort", "network_error", "insufficient_system_resource")
# What these servers take in place of what they never sent. DeepSeek refuses an empty string.
_NO_REASONING = {"reasoning_content": " "}
_NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def body(request: Request, manner: Manner) -> Json:
    written: list[Json] = [{"role": "user", "content": request.lead}] if request.lead else []
    written += (message for entry in request.history for message in _messages(entry, request, manner))
    if request.closing_note:
        written.append({"role": "user", "content": request.closing_note})

    messages: list[Json] = [{"role": "system", "content": request.instructions}]
    for message in written:
        last = messages[-1]
        # Many chat templates refuse two messages of one role in a row.
        if message["role"] == last["role"] == "user":
            last["content"] = _joined(last["content"], message["content"])
        elif message["role"] == last["role"] == "assistant":
            messages[-1] = message | {"content": wording.paragraphs(last["content"], message["content"])}
        elif manner.bridges and (last["role"], message["role"]) == ("tool", "user"):
            messages += [{"role": "assistant", "content": wire.BRIDGE}, message]
        else:
            messages.append(message)

    if manner.needs_reasoning:
        for message in messages:
            if message["role"] == "assistant" and not message.get("reasoning_content"):
                message |= _NO_REASONING

    whole: Json = {"messages": messages, "stream": True}
    if request.tools:
        whole["tools"] = [{"type": "function", "function": declared(tool)} for tool in request.tools]
        if request.must_answer:
            whole["tool_choice"] = "none"
    return whole


def options(request: Request, manner: Manner) -> Json:
    return {
        "stream_options": {"include_usage": True},
        manner.max_tokens_key: request.parameters.max_tokens,
        "reasoning_effort": request.parameters.reasoning_effort if manner.reasons else None,
    }


def _joined(first: str | list[Json], second: str | list[Json]) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_parts(first), *_parts(second)]


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _messages(entry: Entry, request: Request, manner: Manner) -> Iterator[Json]:
    if entry.message.role is not Role.ASSISTANT:
        text = wording.as_heard(entry.message, request.pictures)
        urls = wire.pictures_of(entry, request.pictures) if entry.message.files else ()
        shown = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        yield {"role": "user", "content": _joined(text, shown) if shown else text}
    elif not entry.calls:
        yield {"role": "assistant", "content": entry.message.text}
    else:
        replay = manner.replay_of(entry)
        calls = [
            {
                "id": manner.id_of(entry, call),
                "type": "function",
                "function": {"name": wire.name_of(call), "arguments": call.arguments},
                **replay.get("calls", {}).get(call.wire_id, {}),
            }
            for call in entry.calls
        ]
        if manner.needs_signatures:
            calls[0] = _NO_SIGNATURE | calls[0]
        said = {"role": "assistant", "content": entry.message.text or None, "tool_calls": calls}
        yield said | replay.get("message", {})
        for call, written in zip(entry.calls, calls, strict=True):
            yield {"role": "tool", "tool_call_id": written["id"], "content": wire.result_of(call)}


class Chunks:
    """Reads the stream."""

    def __init__(self, gathering: Gathering) -> None:
        self._gathering = gathering
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._extra: Json = {}
        self._ending: Json | None = None
        """The last frame, if that was the first with a finish reason."""

    def add(self, frame: Any) -> None:
        gathering = self._gathering
        if frame.get("error") or frame.get("object") == "error":
            raise ErrorFrame(frame)
        if frame == self._ending:
            return
        if usage := frame.get("usage"):
            gathering.note_usage(usage, "prompt_tokens", "completion_tokens")
        was_finished = gathering.finished
        for choice in frame.get("choices") or ():
            self._add_choice(choice or {})
        self._ending = frame if gathering.finished and not was_finished else None

    def _add_choice(self, choice: Json) -> None:
        finish = str(choice.get("finish_reason") or "").lower()
        if choice.get("error") or finish == "malformed_function_call":
            raise ErrorFrame({"error": choice.get("error") or finish})
        if finish in _FAILURES:
            raise ModelError(BROKE_OFF, fault=Fault.DOWN)
        # The whole message comes from a server that ignores `stream`, or at the end as a copy.
        delta = choice.get("delta") or {}
        whole = bool(choice.get("message")) and not any(value for key, value in delta.items() if key != "role")
        delta = choice["message"] if whole else delta
        if content := delta.get("content") or delta.get("refusal"):
            self._gathering.add_text(self._text_in(content), whole=whole, last=bool(finish))
        if len(delta) > 1 or not content:
            self._add_reasoning(delta)
            older_form = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
            for position, piece in enumerate(delta.get("tool_calls") or older_form):
                self._add_call(({"index": position} if whole else {}) | (piece or {}), whole=whole)
        if finish not in ("", "null"):
            self._gathering.finish(_CUTS.get(finish, ""))

    def _text_in(self, content: Any) -> str:
        """Mistral and some proxies send a list of parts, with thoughts among them."""
        if not isinstance(content, list):
            return str(content)
        thoughts = [part for part in content if part.get("type") in ("thinking", "reasoning")]
        self._gathering.note("".join(map(str, thoughts)))
        return "".join(part.get("text") or "" for part in content if part not in thoughts)

    def replay(self) -> Json:
        """Servers want their reasoning back only with the calls that it led to."""
        message = {key: "".join(pieces) for key, pieces in self._reasoning.items()} | self._extra
        message |= {"reasoning_details": self._details} if self._details else {}
        calls = {call.id: call.extra for call in self._gathering.calls if call.extra}
        return {"message": message, "calls": calls} if self._gathering.calls and (message or calls) else {}

    def _add_reasoning(self, delta: Json) -> None:
        for key in _REASONING:
            if isinstance(thought := delta.get(key), str):
                self._reasoning.setdefault(key, []).append(thought)
        if isinstance(thought := delta.get("reasoning_content") or delta.get("reasoning"), str):
            self._gathering.note(thought)
        for piece in delta.get("reasoning_details") or ():
            self._add_detail(piece)
        if extra := delta.get("extra_content"):
            self._extra = {"extra_content": extra}

    def _add_detail(self, piece: Json) -> None:
        """OpenRouter streams each block of reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
        if key and all(last.get(each) == piece.get(each) for each in ("type", "index")):
            last |= {k: v for k, v in piece.items() if v} | {key: (last.get(key) or "") + (piece.get(key) or "")}
        else:
            self._details.append(dict(piece))

    def _add_call(self, piece: Json, *, whole: bool) -> None:
        function = piece.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments")
        call = self._gathering.add_call(piece.get("index"), piece.get("id"), name, arguments, whole=whole)
        call.extra |= {key: piece[key] for key in ("extra_content", "reasoning_content") if piece.get(key)}


CHAT = Api("/chat/completions", body, options, Chunks)
