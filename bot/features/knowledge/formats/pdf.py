"""Parses a PDF. Its outline gives the headings, and its page numbers give the anchors."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pypdf

from agent.files.converter_child import UnreadableFileError, extract_page_texts, open_pdf
from bot.features.knowledge.chunker import DocumentHeading, DocumentParts

MAX_PAGES = 2000


def read(data: bytes) -> DocumentParts:
    """Yield the text of each page, divided at the outline's titles where those can be found in it."""
    reader = open_pdf(io.BytesIO(data))
    if len(reader.pages) > MAX_PAGES:
        raise UnreadableFileError(f"the PDF has over {MAX_PAGES:,} pages")
    titles_by_page = defaultdict(list)
    with suppress(Exception):  # The pages are worth having even if the outline is damaged.
        for level, entry in _flatten_outline(reader.outline, 1):
            titles_by_page[reader.get_destination_page_number(entry)].append((level, str(entry.title)))
    for number, text in enumerate(extract_page_texts(reader, MAX_PAGES)):
        anchor = f"page={number + 1}"
        yield DocumentHeading(0, "", anchor)
        for level, title in titles_by_page[number]:
            if line := _find_title_line(title, text):
                yield text[: line.start()]
                text = text[line.end() :]
            yield DocumentHeading(level, title, anchor)
        yield text


def _find_title_line(title: str, text: str) -> re.Match[str] | None:
    """Find the title on the page. Its line may be numbered, and the layout may have added or removed spaces."""
    letters = r"\s*".join(map(re.escape, "".join(title[:200].split())))
    return re.search(rf"(?im)^[\d.]* *{letters} *$", text)


def _flatten_outline(outline: list[Any], level: int) -> Iterator[tuple[int, pypdf.generic.Destination]]:
    for item in outline:
        if isinstance(item, list):
            yield from _flatten_outline(item, level + 1)
        else:
            yield level, item
