"""A model server that follows a script on either API, and refuses what a real one would."""

import asyncio
import base64
import json
import re
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count

import pytest
from aiohttp import web
from jsonschema import Draft202012Validator, SchemaError
from openai.types import chat
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from tests.support.fakes import responses
from tests.support.fakes.serving import serving

KEY = "sk-test-0123456789"
_PICTURE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,.")


def frame(delta=None, finish=None):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish}
    return f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()


DONE = b"data: [DONE]\n\n"


class Say:
    """An answer. A piece is text, a `ResourceUse`, a `Reason`, an event to wait for, seconds to pause, or raw bytes.

    `usage` is the input, cached and output tokens to report. `finish` may also be "length".
    """

    def __init__(self, *pieces, finish=True, usage=None):
        self.pieces = pieces
        self.finish = finish
        self.usage = usage


@dataclass
class Reason:
    text: str


class Use:
    def __init__(self, tool, /, **arguments):
        self.tool = tool
        self.arguments = arguments


def _text(message):
    content = message["content"]
    return (
        "\n".join(part["text"] for part in content if part["type"] == "text") if isinstance(content, list) else content
    )


@dataclass
class Heard:
    body: dict
    peer: tuple
    headers: dict
    raw: dict
    """As it came. `body` is the same as a chat completion."""

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def system(self):
        return self.messages[0]["content"]

    @property
    def is_task(self):
        return "answer no question in it" in self.system

    @property
    def size(self):
        """The bytes of all that the model would read."""
        texts = [_text(m) or "" for m in self.messages]
        texts += [json.dumps(each, ensure_ascii=False) for each in self.body.get("tools", ())]
        texts += [c["function"]["arguments"] for m in self.messages for c in m.get("tool_calls", ())]
        return sum(len(text.encode()) for text in texts)

    @property
    def last(self):
        return _text(self.messages[-1])

    @property
    def pictures(self):
        parts = (part for m in self.messages if isinstance(m["content"], list) for part in m["content"])
        return [base64.b64decode(p["image_url"]["url"].partition(";base64,")[2]) for p in parts if p["type"] != "text"]

    @property
    def said(self):
        return "\n".join(_text(m) for m in self.messages if m["role"] == "user")

    @property
    def results(self):
        return [m["content"] for m in self.messages if m["role"] == "tool"]

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]


@dataclass
class FakeModel:
    api: str = "chat"
    url: str = ""
    listed: list = field(default_factory=lambda: [{"id": "text-embedding-1"}, {"id": "scripted"}])
    credential: tuple = ("Authorization", f"Bearer {KEY}")
    also_takes: set = field(default_factory=set)
    """Keys of a request that OpenAI does not know."""
    local_api: dict = field(default_factory=dict)
    """A local server's own paths, each with a function that gives its JSON."""
    heard: list = field(default_factory=list)
    violations: list = field(default_factory=list)
    streaming: int = 0
    script: object = lambda heard: Say(f"You said: {heard.last}")

    def __post_init__(self):
        self._ids = count(1)

    def answers(self, *answers):
        """Give these in order, and the last from then on."""
        left = list(answers)
        self.script = lambda _: left.pop(0) if len(left) > 1 else left[0]

    @asynccontextmanager
    async def running(self, port=0):
        path = "chat/completions" if self.api == "chat" else "responses"
        routes = [web.post(f"{base}/v1/{path}", self._complete) for base in ("", "/openai")]
        routes += [web.get("/v1/models", self._models), web.get("/{path:.*}", self._local)]
        async with serving(routes, port) as url:
            self.url = f"{url}/v1"
            yield self

    async def _models(self, _):
        return web.json_response({"object": "list", "data": self.listed})

    async def _local(self, request):
        if request.path not in self.local_api:
            raise web.HTTPNotFound
        return web.json_response(self.local_api[request.path]())

    async def _complete(self, request):
        if (offered := request.headers.get(self.credential[0])) != self.credential[1]:
            return web.json_response({"error": {"message": f"Incorrect API key provided: {offered}"}}, status=401)
        if request.content_type != "application/json":
            return refusal("The Content-Type must be application/json.", 415)
        raw = await request.json()
        known = {key: value for key, value in raw.items() if key not in self.also_takes}
        violation = next((responses.violations if self.api == "responses" else chat_violations)(known), None)
        body = responses.as_chat(raw) if self.api == "responses" and not violation else raw
        heard = Heard(body, request.transport.get_extra_info("peername"), request.headers, raw)
        if violation := violation or next(violations(body), None):
            self.violations.append(violation)
            return web.json_response({"error": {"message": violation}}, status=400)
        self.heard.append(heard)
        answer = self.script(heard)
        if isinstance(answer, web.Response):
            return web.Response(body=answer.body, status=answer.status, headers=answer.headers)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.streaming += 1
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                await self._stream(response, answer, Chunks(raw) if self.api == "chat" else responses.Events(raw))
        finally:
            self.streaming -= 1
        return response

    async def _stream(self, response, answer, writer):
        await response.write(writer.begin())
        for piece in answer.pieces:
            match piece:
                case str():
                    await response.write(writer.text(piece))
                case Reason(text):
                    await response.write(writer.reason(text))
                case bytes():
                    await response.write(piece)
                case float():
                    await asyncio.sleep(piece)
                case asyncio.Event():
                    await piece.wait()
                case Use():
                    arguments = piece.arguments if isinstance(piece.arguments, str) else json.dumps(piece.arguments)
                    await response.write(writer.call(f"call_{next(self._ids)}", piece.tool, arguments))
        if answer.finish:
            await response.write_eof(writer.end(answer.finish == "length", answer.usage))


class Chunks:
    def __init__(self, request):
        self._counts = request.get("stream_options", {}).get("include_usage")
        self._calls = 0

    def begin(self):
        return frame({"role": "assistant", "content": ""})

    def text(self, text):
        return frame({"content": text})

    def reason(self, text):
        return b"".join(frame({"reasoning_content": half}) for half in (text[:2], text[2:]))

    def call(self, call_id, name, arguments):
        parts = [{"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": half}} for half in (arguments[:3], arguments[3:])]
        self._calls += 1
        return b"".join(frame({"tool_calls": [{"index": self._calls - 1, **part}]}) for part in parts)

    def end(self, cut, usage):
        last = frame(finish="length" if cut else "tool_calls" if self._calls else "stop")
        if usage and self._counts:
            read, cached, written = usage
            counts = {"prompt_tokens": read, "completion_tokens": written}
            counts["prompt_tokens_details"] = {"cached_tokens": cached}
            last += f"data: {json.dumps({'choices': [], 'usage': counts})}\n\n".encode()
        return last + DONE


_ROLES = {
    "system": chat.ChatCompletionSystemMessageParam.__annotations__.keys(),
    "user": chat.ChatCompletionUserMessageParam.__annotations__.keys(),
    "tool": chat.ChatCompletionToolMessageParam.__annotations__.keys(),
    # With what other servers send, and want back.
    "assistant": {*chat.ChatCompletionAssistantMessageParam.__annotations__, "extra_content"}
    | {"reasoning", "reasoning_content", "reasoning_details"},
}


def chat_violations(body):
    """Of what only chat completions have, by the openai SDK's own types."""
    yield from (f"Unknown parameter: '{key}'" for key in body.keys() - CompletionCreateParamsStreaming.__annotations__)
    if "max_tokens" in body and "max_completion_tokens" in body:
        yield "max_tokens and max_completion_tokens can't both be set"
    calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
    if any(each.get("type") != "function" for each in (*calls, *body.get("tools", ()))):
        yield "a tool and a call need the type function"
    if any(len(call["id"]) > 40 for call in calls):
        yield "a call's id has at most 40 characters"
    for message in body["messages"]:
        if unknown := message.keys() - _ROLES.get(message["role"], ()):
            yield f"Unknown parameter in a {message['role']} message: {sorted(unknown)}"
        if message.get("tool_calls") == []:
            yield "tool_calls must not be empty"


def violations(body):
    """Of what both APIs ask, in the shape of a chat completion."""
    if not body.get("model") or not body.get("stream"):
        yield "model and stream are required"
    if body.get("tools") == [] or ("tool_choice" in body and "tools" not in body):
        yield "tools must not be empty"
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if len(set(names)) < len(names):
        yield "two tools have one name"
    yield from filter(None, (_schema_fault(json.dumps(t["function"]["parameters"])) for t in body.get("tools", ())))
    owed = []
    for position, message in enumerate(body["messages"]):
        role = message["role"]
        if role == "system" and position:
            yield "a system message must come first"
        if role == "tool":
            if not owed or message["tool_call_id"] != owed.pop(0):
                yield "a tool message must answer the call before it"
        elif owed:
            yield f"calls without results: {owed}"
        if not (message["content"] or message.get("tool_calls")):
            yield f"an empty {role} message"
        for part in message["content"] if isinstance(message["content"], list) else ():
            if part["type"] != "text" and not (role == "user" and _PICTURE.match(part["image_url"]["url"])):
                yield "an image is a data URL of a PNG, JPEG, GIF or WebP, in a user's message"
        for call in message.get("tool_calls", ()):
            if not call["id"] or call["id"] in owed or not _is_object(call["function"]["arguments"]):
                yield "a call needs its own id, and an object as arguments"
            owed.append(call["id"])
            names.append(call["function"]["name"])
    if owed or body["messages"][-1]["role"] not in ("user", "tool"):
        yield "the last message must be the user's or the last call's result"
    yield from (f"invalid tool name {name!r}" for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name))


def _is_object(text):
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)


@lru_cache(maxsize=4096)
def _schema_fault(text):
    schema = json.loads(text)
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        return "a tool's schema must be a plain object at the top"
    if any(each.get("type") == "array" and "items" not in each for each in _objects(schema)):
        return "an array schema needs items"
    for each in _objects(schema):  # llama.cpp makes a grammar of the schema.
        if isinstance(each.get("pattern"), str) and not re.fullmatch(r"\^.*\$", each["pattern"]):
            return "JSON schema conversion failed: Pattern must start with '^' and end with '$'"
        if isinstance(each.get("maxLength"), int) and each["maxLength"] >= 2000:
            return "Failed to initialize samplers: failed to parse grammar"
    try:
        Draft202012Validator.check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"a tool's schema is not valid: {error.message}"
    return None


def _objects(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(each)


both_apis = pytest.mark.parametrize("model", ["chat", "responses"], indirect=True)


def refusal(message, status=400, headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)
