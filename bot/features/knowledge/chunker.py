"""Groups a document's text into sections under its headings, and cuts the long sections into chunks."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from agent.util.formatting import one_line

CHUNK_CHARS = 1500
HEADING_CHARS = 200
_BREAKS_BEST_FIRST = ("\n\n", "\n", ". ", "。", " ")


@dataclass(frozen=True)
class DocumentHeading:
    """The start of a section. A heading with no title only changes the anchor, as the next page of a PDF does."""

    level: int
    title: str
    anchor: str = ""


DocumentParts = Iterator[DocumentHeading | str]
"""A document's headings and stretches of text, in reading order."""


@dataclass(frozen=True)
class DocumentChunk:
    """The unit that is indexed and found: a section, or a part of a long one."""

    headings: tuple[str, ...]
    """The titles of the section and of those around it, outermost first."""
    anchor: str
    text: str

    @property
    def text_with_headings(self) -> str:
        return f"{' > '.join(self.headings)}\n{self.text}"


def split_into_chunks(parts: Iterable[DocumentHeading | str]) -> list[DocumentChunk]:
    """Return the chunks of a parsed document."""
    sections = _group_into_sections(parts)
    next_headings = [heading for heading, _ in sections[1:]] + [DocumentHeading(0, "end")]
    chunks: list[DocumentChunk] = []
    open_headings: list[DocumentHeading] = []
    for (heading, paragraphs), next_heading in zip(sections, next_headings, strict=True):
        title = one_line(heading.title[: 10 * HEADING_CHARS], HEADING_CHARS)
        if title:
            open_headings = [outer for outer in open_headings if outer.level < heading.level]
            open_headings.append(DocumentHeading(heading.level, title))
        texts = list(_split_text("\n\n".join(paragraphs)))
        # A heading with nothing under it may be all that there is to say, as in "The office is closed on Friday".
        if not texts and title and next_heading.title and next_heading.level <= heading.level:
            texts = [title]
        titles = tuple(dict.fromkeys(open_heading.title for open_heading in open_headings))
        chunks += [DocumentChunk(titles, heading.anchor, text) for text in texts]
    return chunks


def serialise_chunks(chunks: Iterable[DocumentChunk]) -> bytes:
    """Return the chunks in the form in which they leave a child process and are cached."""
    rows = [(chunk.headings, chunk.anchor, chunk.text) for chunk in chunks]
    return json.dumps(rows, ensure_ascii=False).encode(errors="replace")


def deserialise_chunks(data: bytes) -> list[DocumentChunk]:
    return [DocumentChunk(tuple(headings), anchor, text) for headings, anchor, text in json.loads(data)]


def _group_into_sections(parts: Iterable[DocumentHeading | str]) -> list[tuple[DocumentHeading, list[str]]]:
    paragraphs: list[str] = []
    sections = [(DocumentHeading(0, ""), paragraphs)]
    for part in parts:
        if isinstance(part, DocumentHeading):
            paragraphs = []
            sections.append((part, paragraphs))
        elif part.strip():
            paragraphs.append(part.rstrip().lstrip("\n"))
    return sections


def _split_text(text: str) -> Iterator[str]:
    """Yield the text in parts of similar size, none of them over `CHUNK_CHARS`."""
    start = 0
    while len(text) - start > CHUNK_CHARS:
        max_size = min(CHUNK_CHARS, (len(text) - start) * 2 // 3)
        end = _find_break(text, start + max_size // 2, start + max_size)
        if part := text[start:end].rstrip():
            yield part
        start = end
    if start < len(text):
        yield text[start:]


def _find_break(text: str, earliest: int, latest: int) -> int:
    """Return the best position in this range at which to cut the text."""
    for separator in _BREAKS_BEST_FIRST:
        position = text.rfind(separator, earliest, latest)
        if position > 0:
            return position + len(separator)
    return latest
