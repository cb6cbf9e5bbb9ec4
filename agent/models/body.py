"""Writes a request as the JSON body of a chat completion."""

import re
from collections.abc import Iterator
from typing import Any

from agent import wording
from agent.models.contract import Entry, Request
from storage.records import Role

Json = dict[str, Any]


def chat_body(model: str, request: Request) -> Json:
    messages: list[Json] = [{"role": "system", "content": request.instructions}]
    written = [message for entry in request.history for message in _messages(entry)]
    if request.must_answer:
        written.append({"role": "user", "content": wording.ANSWER_NOW})
    for message in written:
        # Many chat templates refuse two user messages in a row.
        if message["role"] == messages[-1]["role"] == "user":
            messages[-1]["content"] += "\n\n" + message["content"]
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


def _messages(entry: Entry) -> Iterator[Json]:
    if entry.message.role is not Role.ASSISTANT:
        yield {"role": "user", "content": wording.as_heard(entry.message)}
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
            yield {"role": "tool", "tool_call_id": call.wire_id, "content": call.result or "(no output)"}


def _name(tool: str) -> str:
    """A name that the model made up must not get the whole history refused."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool)[:64] or "unnamed"
