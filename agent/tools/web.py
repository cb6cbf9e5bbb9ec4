"""The built-in tools that read and search the web."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from agent.children import GaveUp
from agent.files.names import safe_name
from agent.files.reading import Reader, needs_converting
from agent.models.contract import ModelError
from agent.tools.contract import Caller, Caution, Desk, Tool, ToolError, WithFiles
from agent.tools.function import tool
from agent.web import fetching, searching, vouching
from agent.web.fetching import Page
from agent.web.settings import WebSettings

DIGEST_SECONDS = 75
"""After that the model gets the page's two ends, which is better than a timeout."""
_GIST = "What does this page say? Keep its main points, and the links that matter."


def web_tools(settings: WebSettings, reader: Reader) -> list[Tool]:
    def caution(desk: Desk, url: str, question: str) -> Caution | None:
        return vouching.caution(desk, fetching.parsed(url), settings.domains)

    @tool(
        read_only=True,
        caution=caution,
        judged_as=lambda given: {**given, "url": str(fetching.parsed(given["url"]))},
        opens=lambda _, url, question: [fetching.resource_of(fetching.parsed(url))],
        scope=lambda _, url, question: fetching.host_scope("web_fetch", fetching.parsed(url)),
    )
    async def web_fetch(
        caller: Caller, url: str, question: Annotated[str, Field(description="What to look for in a long page.")] = ""
    ) -> str | WithFiles:
        """Read a web page, or a PDF or an image on the web."""
        page = await fetching.fetch(fetching.parsed(url), settings, caller.guard)
        head = f"From {page.url}"
        if not page.whole:
            head += f", of which only the first {len(page.body):,} bytes were read"
        name = safe_name(page.url.name or page.url.host or "")
        if needs_converting(page.body):
            file = await reader.keep(name, page.media_type, page.body)
            if not file.transcript:
                return WithFiles(f"{head}. It follows as a file.", (file,))
            text = await asyncio.to_thread(reader.blobs.path(file.transcript).read_text, encoding="utf-8")
        else:
            text = await _readable(page, reader)
        if len(head) + len(text) + 3 > caller.max_chars and caller.digest:
            with suppress(ModelError, TimeoutError):
                async with asyncio.timeout(DIGEST_SECONDS):
                    digest = await caller.digest(text, question or _GIST)
                whole = await reader.keep(f"{name}.md", "text/markdown", text.encode(errors="replace"))
                return WithFiles(
                    f"{head}. It is long, so this is a digest:\n\n{digest}", (replace(whole, excerpt=text[:200]),)
                )
        return f"{head}:\n\n{text}"

    @tool(read_only=True, name=vouching.SEARCH)
    async def web_search(query: Annotated[str, Field(pattern=r"\S", max_length=400)]) -> str:
        """Search the web."""
        assert settings.search
        return await searching.search(query, settings.search)

    return [web_fetch, web_search] if settings.search else [web_fetch]


async def _readable(page: Page, reader: Reader) -> str:
    if (text := await asyncio.to_thread(_decoded, page)) is None:
        raise ToolError(f"It is no page, text, PDF or image, but {page.media_type}.")
    untyped = page.media_type == "application/octet-stream" and text.lstrip()[:14].lower().startswith(
        ("<!doctype h", "<html")
    )
    try:
        return await reader.page(text, str(page.url)) if "html" in page.media_type or untyped else text
    except GaveUp as error:
        raise ToolError(f"It can't be read: {error}.") from None


def _decoded(page: Page) -> str | None:
    meta = re.search(rb"<meta[^>]{1,200}charset=[\"']?([\w-]+)", page.body[:4096], re.IGNORECASE)
    return fetching.decoded(page.body, page.charset or (meta[1].decode() if meta else ""))
