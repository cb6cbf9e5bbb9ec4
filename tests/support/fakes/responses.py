"""The Responses API's side of the model fake. Requests are held to the openai SDK's own types."""

import json
import secrets
from typing import get_args

from openai.types.responses import (
    EasyInputMessage,
    FunctionTool,
    ResponseFunctionToolCall,
    ResponseIncludable,
    ResponseReasoningItem,
)
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from openai.types.responses.response_input_item import FunctionCallOutput
from openai.types.shared_params import Reasoning
from pydantic import ValidationError

_SHAPES = {
    "message": EasyInputMessage,
    "reasoning": ResponseReasoningItem,
    "function_call": ResponseFunctionToolCall,
    "function_call_output": FunctionCallOutput,
    "function": FunctionTool,
}


def violations(body):
    yield from (f"Unknown parameter: '{key}'" for key in body.keys() - ResponseCreateParamsStreaming.__annotations__)
    if body.get("store") is not False or "previous_response_id" in body:
        yield "the request leaves state on the server"
    if unknown := (set(body.get("include", ())) - set(get_args(ResponseIncludable))) | (
        body.get("reasoning", {}).keys() - Reasoning.__annotations__
    ):
        yield f"Unknown value in include or reasoning: {sorted(unknown)}"
    if body.get("max_output_tokens", 16) < 16:
        yield "max_output_tokens is at least 16"
    if len(set(ids := [item["id"] for item in body["input"] if "id" in item])) < len(ids):
        yield "two items have one id"
    for item in body["input"]:
        if item["type"].startswith("function_call") and not 0 < len(item.get("call_id") or "") <= 64:
            yield "a call_id has 1 to 64 characters"
        if item.get("role") == "user" and "phase" in item:
            yield "only an assistant's message has a phase"
        if item.get("role") == "assistant" and not isinstance(item["content"], str):
            yield "an assistant's message can't hold input parts"
    for item in (*body["input"], *body.get("tools", ())):
        try:
            if extra := _SHAPES[item["type"]].model_validate(item).model_extra:
                yield f"Unknown parameter in a {item['type']}: {list(extra)}"
        except ValidationError as error:
            yield str(error)
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        if item["type"] == "reasoning" and not item.get("encrypted_content"):
            yield f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
        if item["type"] == "reasoning" and following.get("role", "user" * (not following)) == "user":
            yield "a reasoning item was provided without its required following item"
    yield from (f"{tool['name']} would be strict" for tool in body.get("tools", ()) if tool.get("strict") is not False)


def as_chat(body):
    messages = [{"role": "system", "content": body["instructions"]}]
    for item in body["input"]:
        match item:
            case {"role": "user", "content": parts}:
                messages.append({"role": "user", "content": [_part(each) for each in parts]})
            case {"role": "assistant", "content": text}:
                messages.append({"role": "assistant", "content": text})
            case {"type": "function_call"}:
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                function = {"name": item["name"], "arguments": item["arguments"]}
                messages[-1].setdefault("tool_calls", []).append({"id": item["call_id"], "function": function})
            case {"type": "function_call_output"}:
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
    tools = {"tools": [{"function": tool} for tool in body["tools"]]} if "tools" in body else {}
    return body | {"messages": messages} | tools


def _part(part):
    if part["type"] == "input_text":
        return {"type": "text", "text": part["text"]}
    return {"type": "image_url", "image_url": {"url": part["image_url"]}}


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


class Events:
    def __init__(self, request):
        self._encrypts = "reasoning.encrypted_content" in request.get("include", ())
        self._output = []
        self._message = None

    def begin(self):
        return event("response.created", response={"status": "in_progress", "output": []})

    def text(self, text):
        opening = b""
        if not self._message:
            self._message = {"type": "message", "id": f"msg_{secrets.token_hex(4)}", "role": "assistant"}
            opening = event("response.output_item.added", item=self._message | {"content": []})
            self._message["content"] = [{"type": "output_text", "text": ""}]
        self._message["content"][0]["text"] += text
        return opening + event("response.output_text.delta", item_id=self._message["id"], delta=text)

    def reason(self, text):
        item = {"type": "reasoning", "id": f"rs_{secrets.token_hex(4)}", "summary": []}
        return self._item(item, b"", item | ({"encrypted_content": text} if self._encrypts else {}))

    def call(self, call_id, name, arguments):
        item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name, "arguments": ""}
        delta = event("response.function_call_arguments.delta", item_id=item["id"], delta=arguments)
        return self._item(item, delta, item | {"arguments": arguments})

    def end(self, cut, usage):
        closing = self._close_message("final_answer")
        response = {"status": "incomplete" if cut else "completed", "output": self._output}
        response |= {"incomplete_details": {"reason": "max_output_tokens"}} if cut else {}
        if usage:
            read, cached, written = usage
            details = {"input_tokens_details": {"cached_tokens": cached}}
            response["usage"] = {"input_tokens": read, "output_tokens": written} | details
        return closing + event(f"response.{response['status']}", response=response)

    def _item(self, begun, deltas, whole):
        before = self._close_message("commentary") + event("response.output_item.added", item=begun)
        self._output.append(whole)
        return before + deltas + event("response.output_item.done", item=whole)

    def _close_message(self, phase):
        message, self._message = self._message, None
        if not message:
            return b""
        self._output.append(message | {"phase": phase})
        return event("response.output_item.done", item=self._output[-1])
