"""A server's stream, as the JSON of its frames."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress

import httpx2
import openai

MAX_FRAME_BYTES = 4_000_000
LINGER_SECONDS = 0.1


class Frames(openai.AsyncStream[object]):
    """The SDK's own stream dies on an empty `data:` frame, hides `[DONE]`, and is silent on a plain JSON body."""

    saw_done = False
    over = False
    """Whoever reads sets this at the last frame of an API that sends no `[DONE]`."""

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
            if self.saw_done or self.over:
                # Only a body that was read to its end leaves its connection fit for the next call.
                with suppress(TimeoutError, httpx2.HTTPError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        await anext(body, None)
                return
            if len(rest) + sum(map(len, data)) > MAX_FRAME_BYTES:
                raise ValueError(f"a frame of over {MAX_FRAME_BYTES} bytes")
        self.saw_done = b"[DONE]" in (line.removeprefix(b"data:").strip() for line in (*data, rest))
