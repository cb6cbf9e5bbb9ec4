"""Requests to one OpenAI-compatible server, through the openai SDK. `Upstream` loads this module at first use."""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import aiohttp
import httpx2
import openai

from agent.declared.scrubbing import Scrubber
from agent.models.complaints import StatusError, Unreachable, Untrusted
from agent.models.frames import DONE, Frames
from agent.models.settings import UpstreamSettings
from agent.secret_detection import is_credential

if TYPE_CHECKING:
    from agent.models.entra import Entra

LINGER_SECONDS = 0.1
SPARE_CONNECTIONS = 32
"""For the requests that take no slot, such as embeddings."""
HTTP_CLIENT = openai.DefaultAioHttpClient
"""With many streams open, the SDK's aiohttp transport takes far less CPU than its default one."""
_HARMLESS_HEADERS = ("host", "accept", "content-", "user-agent", "connection", "transfer-encoding", "x-stainless-")
_FOR_OPENAI_ALONE = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class Client:
    """Each request raises `StatusError` or `Unreachable`, and `ValueError` for an answer that is no JSON.

    Answers are plain JSON and not the SDK's types, because many servers differ from OpenAI in what they send.
    """

    def __init__(self, settings: UpstreamSettings, http_client: type[httpx2.AsyncClient] = HTTP_CLIENT) -> None:
        self._settings = settings
        self._entra: Entra | None = None
        self._last_key = ""
        if settings.auth == "entra":
            from agent.models import entra

            self._entra = entra.Entra()
        connections = settings.slots + SPARE_CONNECTIONS
        self._sdk = openai.AsyncOpenAI(
            base_url=settings.url,
            api_key="none",  # `_set_credentials` puts in the real one.
            default_query={"api-version": settings.api_version} if settings.api_version else None,
            # `Retrying` and `deadlines` do these, with fallbacks and with words for the thread.
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=settings.connect_timeout),
            http_client=http_client(
                limits=httpx2.Limits(max_connections=connections, keepalive_expiry=30),
                verify=ssl.create_default_context(),
                event_hooks={"request": [self._set_credentials]},
            ),
        )

    async def models(self) -> Any:
        with self._plain_errors():
            return (await self._sdk.get("/models", cast_to=httpx2.Response)).json()

    async def local_api(self, path: str) -> Any:
        """A GET of a path beside `/v1`, where local servers have an API of their own."""
        with self._plain_errors():
            url = self._settings.url.removesuffix("/v1") + path
            return (await self._sdk.get(url, cast_to=httpx2.Response)).json()

    async def embeddings(self, model: str, texts: Sequence[str]) -> Any:
        content = _encoded({"model": model, "input": texts, "encoding_format": "float"})
        with self._plain_errors():
            return (await self._sdk.post("/embeddings", content=content, cast_to=httpx2.Response)).json()

    async def transcription(self, fields: Mapping[str, object], name: str, audio: bytes) -> Any:
        form: openai.RequestOptions = {"headers": {"Content-Type": "multipart/form-data"}}
        with self._plain_errors():
            response = await self._sdk.post(
                "/audio/transcriptions",
                body=fields,
                files={"file": (name, audio)},
                options=form,
                cast_to=httpx2.Response,
            )
        return response.json()

    @asynccontextmanager
    async def stream(self, path: str, body: Mapping[str, Any]) -> AsyncIterator["Stream"]:
        with self._plain_errors():
            response = await self._sdk.post(path, content=_encoded(body), cast_to=httpx2.Response, stream=True)
            try:
                yield Stream(response)
            finally:
                await response.aclose()

    def redact(self, complaint: str) -> str:
        """Removes the credentials of a request from the server's complaint, which must not be cut before that."""
        sent = {name: value.get_secret_value() for name, value in self._settings.headers.items()}
        sent["api-key"] = self._last_key
        return Scrubber(value for name, value in sent.items() if is_credential(name, value))(complaint)

    async def close(self) -> None:
        await self._sdk.close()
        if self._entra:
            await self._entra.close()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """The SDK's errors hold the request with its key, and callers should not have to import the SDK."""
        try:
            yield
        except openai.APIStatusError as error:
            raise StatusError(error.status_code, error.response.headers, self.redact(error.response.text)) from None
        except (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            cause = (error.__cause__ if isinstance(error, openai.APIError) else None) or error
            said = cause.message if isinstance(cause, aiohttp.ClientResponseError) else cause
            kind = Untrusted if "CERTIFICATE_VERIFY_FAILED" in str(said) else Unreachable
            raise kind(f"{type(cause).__name__}: {said}") from None

    async def _set_credentials(self, request: httpx2.Request) -> None:
        """Called for each redirect too, so that no credential goes to another server.

        The SDK would send an `api-key` along a redirect, and OpenAI's variables from the environment to any server.
        """
        for name in [name for name in request.headers if not name.startswith(_HARMLESS_HEADERS)]:
            del request.headers[name]
        settings, url, base = self._settings, request.url, self._sdk.base_url
        if url.host != base.host or (url.scheme, url.port) not in ((base.scheme, base.port), ("https", None)):
            return
        key = (settings.api_key and settings.api_key.get_secret_value()) or "none"
        key = self._last_key = await self._entra.token() if self._entra else key
        if settings.on_azure and not self._entra:
            request.headers["api-key"] = key
        else:
            request.headers["Authorization"] = f"Bearer {key}"
        if url.host == "api.openai.com":
            request.headers.update({k: os.environ[v] for k, v in _FOR_OPENAI_ALONE.items() if os.environ.get(v)})
        request.headers.update({name: value.get_secret_value() for name, value in settings.headers.items()})


@dataclass(frozen=True)
class Stream:
    """A streamed answer. The SDK's own reader fails on an empty frame, hides `[DONE]`, and sets no limit on a frame."""

    response: httpx2.Response

    @property
    def is_web_page(self) -> bool:
        return "html" in self.response.headers.get("content-type", "")

    async def read(self, take: Callable[[object], bool]) -> bool:
        """Hands each frame's JSON to `take`, until that wants no more. True if the stream ended in `[DONE]`."""
        frames, chunks = Frames(), self.response.aiter_bytes()
        async for chunk in chunks:
            for frame in frames.add(chunk):
                if frame is DONE or not take(frame):
                    # Only a body that was read to its end leaves its connection fit for the next call.
                    with suppress(TimeoutError, httpx2.HTTPError):
                        async with asyncio.timeout(LINGER_SECONDS):
                            await anext(chunks, None)
                    return frame is DONE
        for frame in frames.close():
            if frame is DONE or not take(frame):
                return frame is DONE
        return False


def _encoded(body: Mapping[str, Any]) -> bytes:
    """The SDK's encoder fails on a lone surrogate, which a tool's result can hold."""
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
