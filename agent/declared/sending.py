"""Sends a declared request once, and makes a result of its answer."""

import asyncio
import mimetypes
import os
from dataclasses import dataclass

import aiohttp

from agent.declared.requests import Request
from agent.declared.scrubbing import Scrubber
from agent.duration import spoken
from agent.files.reading import Reader, needs_converting
from agent.tools.contract import CutOff, ToolError, WithFiles
from agent.tools.running import cap
from agent.web.fetching import MAX_BYTES, Page, decoded, read_up_to
from agent.web.proxies import ProxyError, http_session
from agent.wording import one_line, paragraphs

ERROR_CHARS = 2000
# A gateway that gave up, or a server that points to where the outcome can be seen.
_IN_DOUBT = (302, 303, 502, 504)


@dataclass(frozen=True)
class Response:
    status: int
    location: str
    page: Page


@dataclass(frozen=True)
class Sender:
    name: str
    read_only: bool
    seconds: float
    scrub: Scrubber
    reader: Reader

    async def send(self, request: Request) -> str | WithFiles:
        answer = await _exchange(request, self.seconds)
        status, page = answer.status, answer.page
        text = await asyncio.to_thread(self._text, page)
        if not 200 <= status < 300:
            cause = f"the server answered with status {status}"
            if answer.location and status < 400:
                cause += f" and a redirect to {one_line(self.scrub(answer.location), 300)}, which is not followed"
            if status in _IN_DOUBT and not self.read_only:
                raise CutOff(cause, cap(text or "", ERROR_CHARS))
            raise ToolError(paragraphs(f"It failed: {cause}.", cap(text or "", ERROR_CHARS)))
        # From here on nothing is an error, for that would mean that the call had no effect and may be repeated unasked.
        head = f"The server answered with status {status}"
        if not page.whole:
            return paragraphs(f"{head} and over {MAX_BYTES // 10**6} MB, which is too much to read whole.", text or "")
        if text is None:
            return await self._file(head, page)
        if not text:
            return f"{head} and no text."
        return text if status == 200 else paragraphs(f"{head}.", text)

    def _text(self, page: Page) -> str | None:
        text = None if needs_converting(page.body) else decoded(page.body, page.charset or "")
        return text and self.scrub(text, cut_after=not page.whole)

    async def _file(self, head: str, page: Page) -> str | WithFiles:
        if not await asyncio.to_thread(self.scrub.is_in, page.body):
            media_type = self.scrub(page.media_type)[:100]
            name = f"{self.name}{mimetypes.guess_extension(media_type) or ''}"
            file = await self.reader.keep(name, media_type, page.body)
            read = (
                await asyncio.to_thread(self.reader.blobs.path(file.transcript).read_bytes) if file.transcript else b""
            )
            if not await asyncio.to_thread(self.scrub.is_in, read):
                return WithFiles(f"{head}. The file {file.name} follows. send_file can post it.", (file,))
        return f"{head} and a file, which is left out because it holds a secret."


async def _exchange(request: Request, seconds: float) -> Response:
    """No error's own text is passed on, because it may hold a part of the URL."""
    sent = False

    async def on_sending(*_: object) -> None:
        nonlocal sent
        sent = True

    async def once(each: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """When a connection drops, aiohttp would send a GET, a PUT or a DELETE again."""
        if sent:
            raise aiohttp.ClientConnectionError
        return await send(each)

    trace = aiohttp.TraceConfig()
    trace.on_request_headers_sent.append(on_sending)
    try:
        # With a connection of its own, since one that has gone stale would leave a write in doubt.
        async with (
            asyncio.timeout(seconds),
            http_session(
                request.url, timeout=aiohttp.ClientTimeout(), middlewares=[once], trace_configs=[trace]
            ) as http,
            http.request(
                request.method, request.url, headers=request.headers, data=request.body, allow_redirects=False
            ) as response,
        ):
            page = Page(request.url, response.content_type, response.charset, *await read_up_to(response, MAX_BYTES))
            return Response(response.status, response.headers.get("Location", ""), page)
    except TimeoutError:
        cause = f"it timed out after {spoken(seconds)}"
    except ProxyError as error:
        sent, cause = False, str(error)
    except aiohttp.ClientConnectorDNSError:
        cause = "the server's name is not known"
    except aiohttp.ClientSSLError:
        cause = "TLS failed, or the server's certificate is not trusted"
    except aiohttp.ClientConnectorError as error:
        cause = f"the server can't be reached ({os.strerror(error.errno) if error.errno else 'no address answers'})"
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError):
        cause = "the connection was lost, or the answer was garbled"
    raise CutOff(cause) if sent else ToolError(f"The request was not sent, because {cause}.")
