"""The tool `search_NAME`, which searches one folder of documents."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agent.matching.resources import GuardedResource, ResourceGuard, ResourceUse
from agent.tools.base import Caller, ResultWithFacts, Tool
from agent.tools.decorator import tool
from agent.util.formatting import paragraphs
from bot.features.knowledge.documents import printable_path
from bot.features.knowledge.keyword_index import IndexedChunk
from bot.features.knowledge.knowledge_base import KnowledgeBase
from bot.features.knowledge.settings import KnowledgeSettings
from bot.features.knowledge.source_links import source_link
from storage.records import ResultFacts

_PARTIAL = "The folder is still being indexed, so only a part of it was searched. Say so."
_LEFT_OUT = "Some matches are left out, because their files are denied or need an approval to be read."
_KEYWORDS = "3 to 6 other words that the answer may use, in the documents' language: terms, names, synonyms."
_MIN_CHARS_PER_HIT = 200


def search_tool(base: KnowledgeBase, settings: KnowledgeSettings, root: Path, projects: Sequence[Path]) -> Tool:
    """Return the tool. `root` is the documents' folder and `projects` are the projects' folders, all as real paths."""
    overlapping = [project for project in projects if root.is_relative_to(project) or project.is_relative_to(root)]
    tool_name, *tag_tool_names = settings.tool_names(base.name)
    if_no_answer = f"say that {base.name} has no answer" + "".join(f", and call {name}" for name in tag_tool_names)
    how_to_cite = "Link the sources that you use, as [heading](source)" if settings.base_url else "Name your sources"

    @tool(
        read_only=True,
        name=tool_name,
        serves=settings.serves,
        internal=True,
        places_open_to_outsiders=settings.places or (),
        opens=(lambda *_, **__: ()) if overlapping else None,
    )
    async def search(
        caller: Caller,
        question: Annotated[str, Field(pattern=r"\S", max_length=400)],
        keywords: Annotated[str, Field(max_length=200, description=_KEYWORDS)],
    ) -> str | ResultWithFacts:
        result = await base.search(question, keywords, settings.min_similarity)
        hits = [hit for hit in result.hits if not _is_restricted(root / hit.path, overlapping, caller.guard)]
        left_out = _LEFT_OUT if len(hits) < len(result.hits) else ""
        if not hits:
            advice = _PARTIAL if result.partial else f"Try other words once. Else do not guess: {if_no_answer}."
            return ResultWithFacts(paragraphs(f"No good match. {advice}", left_out), ResultFacts(found_nothing=True))
        advice = f"{how_to_cite}. If none answers the question, {if_no_answer}."
        introduction = paragraphs(_PARTIAL if result.partial else "", left_out, advice)
        return paragraphs(introduction, *_format_hits(hits, settings, caller.max_chars - len(introduction)))

    contents = settings.description and f" They hold: {settings.description}"
    return replace(search, description=f"Search the team's documents in {base.name}.{contents}")


def _is_restricted(file: Path, projects: Sequence[Path], guard: ResourceGuard) -> bool:
    """Whether the file is also in a project, where a rule that names its path denies it or asks for an approval."""
    paths = (file.relative_to(project).as_posix() for project in projects if file.is_relative_to(project))
    return any(not hold.general for path in paths for hold in guard.holds_on(GuardedResource(ResourceUse.READ, path)))


def _format_hits(hits: list[IndexedChunk], settings: KnowledgeSettings, max_chars: int) -> list[str]:
    """Return each hit with its source and an equal share of the room for its text.

    If the room is tight the last hits are left out, because a link that is cut is of no use.
    """
    headers = [
        f"[{number}] {' > '.join(hit.chunk.headings) or printable_path(hit.path)}\n"
        f"Source: {source_link(settings, hit.path, hit.chunk.anchor)}\n"
        for number, hit in enumerate(hits, 1)
    ]
    while len(headers) > 1 and _chars_per_text(headers, max_chars) < _MIN_CHARS_PER_HIT:
        headers.pop()
    share = _chars_per_text(headers, max_chars)
    return [header + _shorten(hit.chunk.text, share) for header, hit in zip(headers, hits, strict=False)]


def _chars_per_text(headers: Sequence[str], max_chars: int) -> int:
    return (max_chars - sum(len(header) + 2 for header in headers)) // len(headers)


def _shorten(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max(0, max_chars - 1)] + "…"
