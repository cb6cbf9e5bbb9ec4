"""HTTP requests to one OpenAI-compatible server, through the openai SDK.

The SDK is slow to import, so only `Upstream.client` imports this module, at the first request.
"""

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

from agent.llm.errors.server_errors import HttpStatusError, ServerUnreachableError, UntrustedCertificateError
from agent.llm.settings import UpstreamSettings
from agent.llm.streaming.frame_parser import DONE, FrameParser
from agent.util.secret_detection import is_credential
from agent.util.secret_redactor import SecretRedactor

if TYPE_CHECKING:
    from agent.llm.upstreams.entra_tokens import EntraTokenProvider

LINGER_SECONDS = 0.1
"""How long to wait for the end of the body after a stream's last frame."""
SPARE_CONNECTIONS = 32
"""Connections for the requests that take no slot, such as embeddings."""
HTTP_CLIENT = openai.DefaultAioHttpClient
"""With many streams open, the SDK's aiohttp transport takes far less CPU than its default one."""
_HARMLESS_HEADERS = ("host", "accept", "content-", "user-agent", "connection", "transfer-encoding", "x-stainless-")
_OPENAI_HEADER_VARIABLES = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class OpenAiClient:
    """A thin wrapper of the openai SDK for one upstream.

    Answers are plain JSON and not the SDK's types, because many servers differ from OpenAI in what they send. Each
    request can raise `HttpStatusError` or `ServerUnreachableError`, and `ValueError` for an answer that is not JSON.
    """

    def __init__(self, settings: UpstreamSettings, http_client: type[httpx2.AsyncClient] = HTTP_CLIENT) -> None:
        self._settings = settings
        self._entra: EntraTokenProvider | None = None
        self._last_key = ""
        if settings.auth == "entra":
            from agent.llm.upstreams import entra_tokens

            self._entra = entra_tokens.EntraTokenProvider()
        self._sdk = openai.AsyncOpenAI(
            base_url=settings.url,
            api_key="none",  # `_set_credentials` puts in the real one.
            default_query={"api-version": settings.api_version} if settings.api_version else None,
            # `FallbackModel` retries and `stream_timeouts` keeps the time, with messages that a thread can show.
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=settings.connect_timeout),
            http_client=http_client(
                limits=httpx2.Limits(max_connections=settings.slots + SPARE_CONNECTIONS, keepalive_expiry=30),
                verify=ssl.create_default_context(),
                event_hooks={"request": [self._set_credentials]},
            ),
        )

    async def models(self) -> Any:
        """Return the body of `/models`."""
        with self._translate_errors():
            return (await self._sdk.get("/models", cast_to=httpx2.Response)).json()

    async def get_native(self, path: str) -> Any:
        """GET a path outside `/v1`, where local servers have an API of their own."""
        with self._translate_errors():
            url = self._settings.url.removesuffix("/v1") + path
            return (await self._sdk.get(url, cast_to=httpx2.Response)).json()

    async def embeddings(self, model: str, texts: Sequence[str]) -> Any:
        content = _encode_json({"model": model, "input": texts, "encoding_format": "float"})
        with self._translate_errors():
            return (await self._sdk.post("/embeddings", content=content, cast_to=httpx2.Response)).json()

    async def transcription(self, fields: Mapping[str, object], file_name: str, audio: bytes) -> Any:
        form: openai.RequestOptions = {"headers": {"Content-Type": "multipart/form-data"}}
        with self._translate_errors():
            response = await self._sdk.post(
                "/audio/transcriptions",
                body=fields,
                files={"file": (file_name, audio)},
                options=form,
                cast_to=httpx2.Response,
            )
        return response.json()

    @asynccontextmanager
    async def stream(self, path: str, body: Mapping[str, Any]) -> AsyncIterator["ResponseStream"]:
        """POST the body, and yield the streamed answer once the server has accepted the request."""
        with self._translate_errors():
            response = await self._sdk.post(path, content=_encode_json(body), cast_to=httpx2.Response, stream=True)
            try:
                yield ResponseStream(response)
            finally:
                await response.aclose()

    def redact(self, error_text: str) -> str:
        """Remove this client's credentials from a server's error. Shorten the text only afterwards."""
        headers = self._configured_headers | {"api-key": self._last_key}
        redactor = SecretRedactor(value for name, value in headers.items() if is_credential(name, value))
        return redactor(error_text)

    async def close(self) -> None:
        await self._sdk.close()
        if self._entra:
            await self._entra.close()

    @property
    def _configured_headers(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self._settings.headers.items()}

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Replace the SDK's errors, which hold the request with its key, and which callers would need the SDK for."""
        try:
            yield
        except openai.APIStatusError as error:
            raise HttpStatusError(error.status_code, error.response.headers, self.redact(error.response.text)) from None
        except (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError) as error:
            cause: BaseException = error
            if isinstance(error, openai.APIError) and error.__cause__:
                cause = error.__cause__
            detail = cause.message if isinstance(cause, aiohttp.ClientResponseError) else str(cause)
            message = f"{type(cause).__name__}: {detail}"
            if "CERTIFICATE_VERIFY_FAILED" in message:
                raise UntrustedCertificateError(message) from None
            raise ServerUnreachableError(message) from None

    async def _set_credentials(self, request: httpx2.Request) -> None:
        """Remove all credentials from a request, and add ours only if the request goes to our server.

        This runs for each redirect too. The SDK would send an `api-key` along a redirect, and would send OpenAI's
        variables from the environment to any server.
        """
        for name in [name for name in request.headers if not name.startswith(_HARMLESS_HEADERS)]:
            del request.headers[name]
        if not self._is_own_server(request.url):
            return
        key = await self._current_key()
        self._last_key = key
        if self._settings.on_azure and not self._entra:
            request.headers["api-key"] = key
        else:
            request.headers["Authorization"] = f"Bearer {key}"
        if request.url.host == "api.openai.com":
            for header, variable in _OPENAI_HEADER_VARIABLES.items():
                if value := os.environ.get(variable):
                    request.headers[header] = value
        request.headers.update(self._configured_headers)

    def _is_own_server(self, url: httpx2.URL) -> bool:
        """Whether the URL has the configured origin, or the same host with HTTPS on its default port."""
        base = self._sdk.base_url
        return url.host == base.host and (url.scheme, url.port) in ((base.scheme, base.port), ("https", None))

    async def _current_key(self) -> str:
        if self._entra:
            return await self._entra.token()
        api_key = self._settings.api_key
        return (api_key and api_key.get_secret_value()) or "none"


@dataclass(frozen=True)
class ResponseStream:
    """The streamed answer to one request.

    The SDK's own reader is not used, because it fails on an empty frame, hides `[DONE]`, and allows frames of any size.
    """

    response: httpx2.Response

    @property
    def is_web_page(self) -> bool:
        return "html" in self.response.headers.get("content-type", "")

    async def read(self, on_frame: Callable[[object], bool]) -> bool:
        """Pass each frame's JSON to `on_frame` until that returns False. Returns True if `[DONE]` ended the stream."""
        parser = FrameParser()
        chunks = self.response.aiter_bytes()
        async for chunk in chunks:
            for frame in parser.add(chunk):
                if frame is DONE or not on_frame(frame):
                    # The connection can be used for the next call only if this body was read to its end.
                    with suppress(TimeoutError, httpx2.HTTPError):
                        async with asyncio.timeout(LINGER_SECONDS):
                            await anext(chunks, None)
                    return frame is DONE
        for frame in parser.close():
            if frame is DONE or not on_frame(frame):
                return frame is DONE
        return False


def _encode_json(body: Mapping[str, Any]) -> bytes:
    """Encode a request's body. The SDK's encoder fails on a lone surrogate, which a tool's result can hold."""
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
