"""`RequestSender`: sends a custom tool's HTTP request exactly once, and turns the response into the tool's result."""

import asyncio
import mimetypes
import os
from dataclasses import dataclass

import aiohttp

from agent.files.file_reader import FileReader, needs_converting
from agent.net.page_fetcher import MAX_BYTES, FetchedPage, decode_body, read_up_to
from agent.net.proxies import ProxyError, http_session
from agent.tools.base import CutOff, ResultWithFiles, ToolError
from agent.tools.execution import truncate_middle
from agent.util.durations import format_duration
from agent.util.formatting import one_line, paragraphs
from agent.util.secret_redactor import SecretRedactor
from bot.features.custom_tools.request_template import FilledRequest

MAX_ERROR_CHARS = 2000
# A gateway that gave up, or a server that points to where the outcome can be seen.
_UNKNOWN_OUTCOME_STATUSES = (302, 303, 502, 504)


@dataclass(frozen=True)
class _Response:
    status: int
    location: str
    page: FetchedPage


@dataclass(frozen=True, kw_only=True)
class RequestSender:
    """Sends the requests of one custom tool. It follows no redirect, and redacts secrets in the response."""

    tool_name: str
    read_only: bool
    timeout: float
    redact: SecretRedactor
    reader: FileReader

    async def send(self, request: FilledRequest) -> str | ResultWithFiles:
        response = await _send_once(request, self.timeout)
        status = response.status
        page = response.page
        text = await asyncio.to_thread(self._redacted_text, page)
        if not 200 <= status < 300:
            cause = f"the server answered with status {status}"
            if response.location and status < 400:
                cause += f" and a redirect to {one_line(self.redact(response.location), 300)}, which is not followed"
            if status in _UNKNOWN_OUTCOME_STATUSES and not self.read_only:
                raise CutOff(cause, truncate_middle(text or "", MAX_ERROR_CHARS))
            raise ToolError(paragraphs(f"It failed: {cause}.", truncate_middle(text or "", MAX_ERROR_CHARS)))
        # Nothing below raises `ToolError`, which would mean that the call had no effect and may be repeated freely.
        lead = f"The server answered with status {status}"
        if not page.is_complete:
            return paragraphs(f"{lead} and over {MAX_BYTES // 10**6} MB, which is too much to read whole.", text or "")
        if text is None:
            return await self._file_result(lead, page)
        if not text:
            return f"{lead} and no text."
        return text if status == 200 else paragraphs(f"{lead}.", text)

    def _redacted_text(self, page: FetchedPage) -> str | None:
        text = None if needs_converting(page.body) else decode_body(page.body, page.charset or "")
        return text and self.redact(text, cut_after=not page.is_complete)

    async def _file_result(self, lead: str, page: FetchedPage) -> str | ResultWithFiles:
        """Store a binary response as a file, unless the file or the text extracted from it holds a secret."""
        left_out = f"{lead} and a file, which is left out because it holds a secret."
        if await asyncio.to_thread(self.redact.finds_secret_in, page.body):
            return left_out
        media_type = self.redact(page.media_type)[:100]
        name = f"{self.tool_name}{mimetypes.guess_extension(media_type) or ''}"
        file = await self.reader.store_and_read(name, media_type, page.body)
        if file.transcript:
            extracted_text = await asyncio.to_thread(self.reader.blobs.path(file.transcript).read_bytes)
            if await asyncio.to_thread(self.redact.finds_secret_in, extracted_text):
                return left_out
        return ResultWithFiles(f"{lead}. The file {file.name} follows. send_file can post it.", (file,))


async def _send_once(request: FilledRequest, seconds: float) -> _Response:
    """Send a request. Raises `ToolError` if it was certainly not sent, and `CutOff` if its outcome is unknown.

    The text of aiohttp's errors is never passed on, because it may hold a part of the URL.
    """
    sent = False

    async def on_sending(*_: object) -> None:
        nonlocal sent
        sent = True

    async def refuse_second_attempt(
        attempt: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Keep aiohttp from sending a GET, a PUT or a DELETE again when the connection drops."""
        if sent:
            raise aiohttp.ClientConnectionError
        return await send(attempt)

    trace = aiohttp.TraceConfig()
    trace.on_request_headers_sent.append(on_sending)
    try:
        # The request gets a new connection, since a stale one from a pool would leave the outcome of a write unknown.
        async with (
            asyncio.timeout(seconds),
            http_session(
                request.url, timeout=aiohttp.ClientTimeout(), middlewares=[refuse_second_attempt], trace_configs=[trace]
            ) as http,
            http.request(
                request.method, request.url, headers=request.headers, data=request.body, allow_redirects=False
            ) as response,
        ):
            body, is_complete = await read_up_to(response, MAX_BYTES)
            page = FetchedPage(
                url=request.url,
                media_type=response.content_type,
                charset=response.charset,
                body=body,
                is_complete=is_complete,
            )
            return _Response(response.status, response.headers.get("Location", ""), page)
    except TimeoutError:
        cause = f"it timed out after {format_duration(seconds)}"
    except ProxyError as error:
        sent = False
        cause = str(error)
    except aiohttp.ClientConnectorDNSError:
        cause = "the server's name is not known"
    except aiohttp.ClientSSLError:
        cause = "TLS failed, or the server's certificate is not trusted"
    except aiohttp.ClientConnectorError as error:
        cause = f"the server can't be reached ({os.strerror(error.errno) if error.errno else 'no address answers'})"
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError):
        cause = "the connection was lost, or the answer was garbled"
    raise CutOff(cause) if sent else ToolError(f"The request was not sent, because {cause}.")
