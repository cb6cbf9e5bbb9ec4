"""Limits the size of a response that an SDK reads through httpx. The SDK would hold a body of any size in memory."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx2


@dataclass
class SizeLimitedStream(httpx2.AsyncByteStream):
    """Wraps the stream of a response, and raises `error` once more than `max_bytes` have been read."""

    stream: httpx2.AsyncByteStream
    max_bytes: int
    error: Exception

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self.stream:
            size += len(chunk)
            if size > self.max_bytes:
                raise self.error
            yield chunk

    async def aclose(self) -> None:
        await self.stream.aclose()
