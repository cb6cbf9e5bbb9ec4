"""A model behind a chat completions server, through the openai SDK's dict stream and aiohttp transport."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import aiohttp
import httpx2
import openai

from agent.models.body import chat_body
from agent.models.chunks import Accumulator
from agent.models.contract import Answer, Deltas, ModelError, Request
from agent.models.settings import UpstreamSettings

MAX_FRAME_BYTES = 4_000_000
CONNECT_SECONDS = 10
LINGER_SECONDS = 0.1

_ABOUT_IMAGES = re.compile("image|vision|multimodal", re.IGNORECASE)
_ADVICE = {
    400: "It may not take tools, or the thread may be too long for it: `!new` starts afresh.",
    401: "An operator should check its API key.",
    403: "An operator should check its API key.",
    404: "An operator should check its URL and the model's name.",
    429: "It is over its rate limit or quota. Try again later.",
}


class _DictStream(openai.AsyncStream[object]):
    """The stock stream dies on an empty `data:` frame, hides `[DONE]`, and is silent on a plain JSON body."""

    saw_done = False

    async def __stream__(self) -> AsyncIterator[object]:
        if "json" in self.response.headers.get("content-type", ""):
            yield json.loads(await self.response.aread())
            return
        rest = b""
        data: list[bytes] = []
        body = self.response.aiter_bytes()
        async for received in body:
            *lines, rest = (rest + received).split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    data.append(line[5:])
                elif not line.strip():
                    frame, data = b"\n".join(data).strip(), []
                    if frame == b"[DONE]":
                        self.saw_done = True
                    elif frame:
                        yield json.loads(frame.decode(errors="replace"))
            if self.saw_done:
                # Only a body that was read to its end leaves its connection fit for the next call.
                with suppress(TimeoutError, httpx2.HTTPError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        await anext(body, None)
                return
            if len(rest) + sum(map(len, data)) > MAX_FRAME_BYTES:
                raise ValueError(f"a frame of over {MAX_FRAME_BYTES} bytes")
        self.saw_done = b"[DONE]" in (line.removeprefix(b"data:").strip() for line in (*data, rest))


class Upstream:
    """One server: its connections and its slots."""

    def __init__(self, settings: UpstreamSettings) -> None:
        self.vision = settings.vision
        self.slots = asyncio.Semaphore(settings.slots)
        self.client = openai.AsyncOpenAI(
            base_url=str(settings.base_url),
            # Never None: the SDK would then send OPENAI_API_KEY to whichever server this is.
            api_key=(settings.api_key and settings.api_key.get_secret_value()) or "none",
            max_retries=0,
            timeout=openai.Timeout(settings.idle_timeout, connect=CONNECT_SECONDS, pool=CONNECT_SECONDS),
            http_client=openai.DefaultAioHttpClient(
                limits=httpx2.Limits(max_connections=settings.slots, keepalive_expiry=30)
            ),
        )

    async def close(self) -> None:
        await self.client.close()


@dataclass(frozen=True)
class ChatModel:
    upstream: Upstream
    label: str
    _refused_pictures: set[str] = field(default_factory=set)

    async def answer(self, request: Request, deltas: Deltas) -> Answer:
        try:
            async with self.upstream.slots:
                return await self._with_pictures_if_taken(request, deltas)
        except openai.APIStatusError as error:
            raise _refusal(error) from None
        except (openai.APIError, httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            message = "The model's server can't be reached, or stopped answering. Try again in a moment."
            raise ModelError(message, detail=repr(error.__cause__ or error), passing=True) from None
        except (ValueError, RecursionError) as error:
            raise ModelError("The model's server sent something unreadable.", detail=str(error), passing=True) from None

    async def _with_pictures_if_taken(self, request: Request, deltas: Deltas) -> Answer:
        """Servers do not say which models can see. One that can't refuses, and is then only told of the images."""
        pictures = {key: data for key, data in request.pictures.items() if key not in self._refused_pictures}
        if not (pictures and self.upstream.vision):
            return await self._stream(replace(request, pictures={}), deltas)
        try:
            return await self._stream(replace(request, pictures=pictures), deltas)
        except openai.APIStatusError as error:
            if error.status_code not in (400, 413, 415, 422) and not _ABOUT_IMAGES.search(error.message):
                raise
        answer = await self._stream(replace(request, pictures={}), deltas)
        self._refused_pictures.update(pictures)
        return answer

    async def _stream(self, request: Request, deltas: Deltas) -> Answer:
        gathered = Accumulator(self.label, deltas)
        stream = await self.upstream.client.post(
            "/chat/completions",
            body=chat_body(self.label, request),
            cast_to=object,
            stream=True,
            stream_cls=_DictStream,
        )
        async with stream:
            async for chunk in stream:
                gathered.add(chunk)
                if gathered.full:
                    break
        return gathered.answer(saw_done=stream.saw_done)


def _refusal(error: openai.APIStatusError) -> ModelError:
    status = error.status_code
    wait = error.response.headers.get("retry-after", "")
    return ModelError(
        f"The model's server refused the request (HTTP {status}). {_ADVICE.get(status, 'Try again later.')}",
        # A refusal of the key tends to quote it, whole or in part.
        detail="" if status in (401, 403) else error.message[:500],
        passing=status in (408, 409, 429) or status >= 500,
        wait=float(wait) if wait.isdecimal() else None,
    )
