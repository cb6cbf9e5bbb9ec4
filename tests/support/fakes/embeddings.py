"""An OpenAI-compatible /embeddings at the wire. Texts are near when they share words, or words of one meaning."""

import random
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.fakes.serving import serving

KEY = "embedding-key-5f0c1d"
_SAME = {"holiday": "vacation", "notebook": "laptop"}


@dataclass
class FakeEmbeddings:
    url: str = ""
    size: int = 256
    longest: int = 30_000
    heard: list = field(default_factory=list)
    """Each text that was embedded, with its model."""
    violations: list = field(default_factory=list)
    fault: object = None
    """Gives the answer instead, if it is set."""

    @property
    def upstream(self):
        return {"base_url": self.url, "api_key": KEY}

    @asynccontextmanager
    async def running(self):
        async with serving([web.post("/v1/embeddings", self._embed)]) as url:
            self.url = f"{url}/v1"
            yield self

    async def _embed(self, request):
        body = await request.json()
        if violation := next(_violations(request, body), None):
            self.violations.append(violation)
            return web.json_response({"error": {"message": violation}}, status=400)
        if self.fault:
            return await self.fault(body["input"])
        if max(map(len, body["input"])) > self.longest:
            return web.json_response({"error": {"message": "input is too large to process"}}, status=500)
        self.heard += [(body["model"], text) for text in body["input"]]
        rows = [
            {"object": "embedding", "index": at, "embedding": self._vector(body["model"], text)}
            for at, text in enumerate(body["input"])
        ]
        return web.json_response({"object": "list", "model": body["model"], "data": rows[::-1]})

    def _vector(self, model, text):
        meanings = {_SAME.get(word, word) for word in re.findall(r"\w{5,}", text.lower())} or {text}
        sources = [random.Random(model + each) for each in meanings]
        return [sum(source.random() - 0.5 for source in sources) for _ in range(self.size)]


def _violations(request, body):
    if request.headers.get("Authorization") != f"Bearer {KEY}":
        yield "the key is wrong"
    if request.content_type != "application/json":
        yield "the Content-Type must be application/json"
    if unknown := body.keys() - {"model", "input", "encoding_format", "dimensions", "user"}:
        yield f"unknown parameters: {unknown}"
    if not body.get("model") or body.get("encoding_format", "float") != "float":
        yield "it takes a model, and gives floats"
    texts = body.get("input")
    if not (isinstance(texts, list) and 0 < len(texts) <= 2048 and all(isinstance(t, str) and t for t in texts)):
        yield "input must be 1 to 2048 texts, none of them empty"
