"""The tools `web_fetch` and `web_search`."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from agent.context.url_provenance import SEARCH_TOOL, require_approval_if_untrusted
from agent.files.file_reader import FileReader, needs_converting
from agent.files.names import safe_name
from agent.llm.base import ModelError
from agent.net.page_fetcher import FetchedPage, decode_body, fetch_page, host_scope, parse_url, url_resource
from agent.net.settings import SearchSettings, WebSettings
from agent.tools.base import (
    ApprovalReason,
    Caller,
    ResultWithFacts,
    ResultWithFiles,
    Tool,
    ToolError,
    TransactionContext,
)
from agent.tools.decorator import tool
from agent.util.subprocesses import SubprocessError
from bot.features.web_tools.search_client import search_web

DIGEST_SECONDS = 75
"""The time allowed for summarising a long page. After it the model gets the page's two ends, which beats a timeout."""
_DEFAULT_QUESTION = "What does this page say? Keep its main points, and the links that matter."
_META_CHARSET = re.compile(rb"<meta[^>]{1,200}charset=[\"']?([\w-]+)", re.IGNORECASE)


def web_tools(settings: WebSettings, reader: FileReader) -> list[Tool]:
    """Return `web_fetch`, and also `web_search` if the config has a search engine."""
    tools = [_fetch_tool(settings, reader)]
    if settings.search:
        tools.append(_search_tool(settings.search))
    return tools


def _fetch_tool(settings: WebSettings, reader: FileReader) -> Tool:
    def check_url_origin(context: TransactionContext, url: str, question: str) -> ApprovalReason | None:
        return require_approval_if_untrusted(context, parse_url(url), settings.domains)

    @tool(
        read_only=True,
        caution=check_url_origin,
        judged_as=lambda arguments: {**arguments, "url": str(parse_url(arguments["url"]))},
        opens=lambda _, url, question: [url_resource(parse_url(url))],
        scope=lambda _, url, question: host_scope("web_fetch", parse_url(url)),
    )
    async def web_fetch(
        caller: Caller, url: str, question: Annotated[str, Field(description="What to look for in a long page.")] = ""
    ) -> str | ResultWithFiles:
        """Read a web page, or a PDF or an image on the web."""
        page = await fetch_page(parse_url(url), settings, caller.guard)
        heading = f"From {page.url}"
        if not page.is_complete:
            heading += f", of which only the first {len(page.body):,} bytes were read"
        name = safe_name(page.url.name or page.url.host or "")
        if needs_converting(page.body):
            file = await reader.store_and_read(name, page.media_type, page.body)
            if not file.transcript:
                return ResultWithFiles(f"{heading}. It follows as a file.", (file,))
            text = await asyncio.to_thread(reader.blobs.path(file.transcript).read_text, encoding="utf-8")
        else:
            text = await _extract_text(page, reader)
        result = f"{heading}:\n\n{text}"
        if len(result) > caller.max_chars and caller.digest:
            with suppress(ModelError, TimeoutError):
                async with asyncio.timeout(DIGEST_SECONDS):
                    digest = await caller.digest(text, question or _DEFAULT_QUESTION)
                full_text = await reader.store_and_read(f"{name}.md", "text/markdown", text.encode(errors="replace"))
                attachment = replace(full_text, excerpt=text[:200])
                return ResultWithFiles(f"{heading}. It is long, so this is a digest:\n\n{digest}", (attachment,))
        return result

    return web_fetch


def _search_tool(settings: SearchSettings) -> Tool:
    @tool(read_only=True, name=SEARCH_TOOL)
    async def web_search(query: Annotated[str, Field(pattern=r"\S", max_length=400)]) -> ResultWithFacts:
        """Search the web."""
        return await search_web(query, settings)

    return web_search


async def _extract_text(page: FetchedPage, reader: FileReader) -> str:
    """Return the main content of an HTML page, or the whole of any other text."""
    text = await asyncio.to_thread(_decode, page)
    if text is None:
        raise ToolError(f"It is no page, text, PDF or image, but {page.media_type}.")
    if not _is_html(page.media_type, text):
        return text
    try:
        return await reader.extract_page_text(text, str(page.url))
    except SubprocessError as error:
        raise ToolError(f"It can't be read: {error}.") from None


def _is_html(media_type: str, text: str) -> bool:
    if media_type == "application/octet-stream":
        return text.lstrip()[:14].lower().startswith(("<!doctype h", "<html"))
    return "html" in media_type


def _decode(page: FetchedPage) -> str | None:
    meta = _META_CHARSET.search(page.body[:4096])
    return decode_body(page.body, page.charset or (meta[1].decode() if meta else ""))
