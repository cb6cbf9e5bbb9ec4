"""A chat completions server that follows a script, and refuses what a real one would."""

import asyncio
import base64
import json
import re
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from tests.fakes.serving import serving

KEY = "sk-test-0123456789"


def frame(delta=None, finish=None):
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish}
    return f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()


DONE = b"data: [DONE]\n\n"


class Say:
    """An answer. A piece is text, a `Use`, an event to wait for, seconds to pause, or bytes to send as they are."""

    def __init__(self, *pieces, finish=True):
        self.pieces = pieces
        self.finish = finish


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

    @property
    def messages(self):
        return self.body["messages"]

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
    url: str = ""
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
    async def running(self):
        routes = [web.post("/v1/chat/completions", self._complete), web.get("/v1/models", self._models)]
        async with serving(routes) as url:
            self.url = f"{url}/v1"
            yield self

    async def _models(self, _):
        return web.json_response({"object": "list", "data": [{"id": "text-embedding-1"}, {"id": "scripted"}]})

    async def _complete(self, request):
        if (offered := request.headers.get("Authorization")) != f"Bearer {KEY}":
            return web.json_response({"error": {"message": f"Incorrect API key provided: {offered}"}}, status=401)
        heard = Heard(await request.json(), request.transport.get_extra_info("peername"))
        if violation := next(_violations(heard.body), None):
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
                await self._stream(response, answer)
        finally:
            self.streaming -= 1
        return response

    async def _stream(self, response, answer):
        await response.write(frame({"role": "assistant", "content": ""}))
        calls = 0
        for piece in answer.pieces:
            match piece:
                case str():
                    await response.write(frame({"content": piece}))
                case bytes():
                    await response.write(piece)
                case float():
                    await asyncio.sleep(piece)
                case asyncio.Event():
                    await piece.wait()
                case Use():
                    text = json.dumps(piece.arguments)
                    head = {"id": f"call_{next(self._ids)}", "function": {"name": piece.tool, "arguments": ""}}
                    for part in (head, {"function": {"arguments": text[:3]}}, {"function": {"arguments": text[3:]}}):
                        await response.write(frame({"tool_calls": [{"index": calls, **part}]}))
                    calls += 1
        if answer.finish:
            await response.write_eof(frame(finish="tool_calls" if calls else "stop") + DONE)


def _violations(body):
    if not body.get("model") or not body.get("stream"):
        yield "model and stream are required"
    if body.get("tools") == [] or ("tool_choice" in body and "tools" not in body):
        yield "tools must not be empty"
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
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
        for call in message.get("tool_calls", ()):
            if not call["id"] or call["id"] in owed or not isinstance(json.loads(call["function"]["arguments"]), dict):
                yield "a call needs its own id, and an object as arguments"
            owed.append(call["id"])
            names.append(call["function"]["name"])
    if owed or body["messages"][-1]["role"] not in ("user", "tool"):
        yield "the last message must be the user's or the last call's result"
    yield from (f"invalid tool name {name!r}" for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name))
