"""Writes a request as the JSON body of a chat completion."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from agent import wording
from agent.models.contract import Entry, Request
from storage.records import Role

Json = dict[str, Any]


def chat_body(model: str, request: Request) -> Json:
    messages: list[Json] = [{"role": "system", "content": request.instructions}]
    written = [message for entry in request.history for message in _messages(entry, request.pictures)]
    if request.must_answer:
        written.append({"role": "user", "content": wording.ANSWER_NOW})
    for message in written:
        # Many chat templates refuse two user messages in a row.
        if message["role"] == messages[-1]["role"] == "user":
            messages[-1]["content"] = _joined(messages[-1]["content"], message["content"])
        else:
            messages.append(message)

    body: Json = {"model": model, "messages": messages, "stream": True}
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.parameters},
            }
            for t in request.tools
        ]
        if request.must_answer:
            body["tool_choice"] = "none"
    return body


def _joined(first: str | list[Json], second: str | list[Json]) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_parts(first), *_parts(second)]


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _picture(data: bytes) -> Json:
    kind = "png" if data.startswith(b"\x89PNG") else "jpeg"
    return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{base64.b64encode(data).decode()}"}}


def _messages(entry: Entry, pictures: Mapping[str, bytes]) -> Iterator[Json]:
    if entry.message.role is not Role.ASSISTANT:
        text = wording.as_heard(entry.message, pictures)
        shown = [_picture(pictures[file.picture]) for file in entry.message.files if file.picture in pictures]
        yield {"role": "user", "content": _joined(text, shown) if shown else text}
    elif not entry.calls:
        yield {"role": "assistant", "content": entry.message.text}
    else:
        calls = [
            {
                "id": c.wire_id,
                "type": "function",
                "function": {"name": _name(c.tool), "arguments": c.arguments},
            }
            for c in entry.calls
        ]
        yield {"role": "assistant", "content": entry.message.text or None, "tool_calls": calls}
        for call in entry.calls:
            result = call.result or ("(not finished yet)" if call.open else "(no output)")
            yield {"role": "tool", "tool_call_id": call.wire_id, "content": result}


def _name(tool: str) -> str:
    """A name that the model made up must not get the whole history refused."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool)[:64] or "unnamed"
