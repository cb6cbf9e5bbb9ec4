"""The tool that searches a folder, and what it tells the model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agent.knowledge.index import Entry
from agent.knowledge.library import Library
from agent.knowledge.links import link
from agent.knowledge.reading import shown
from agent.knowledge.settings import KnowledgeSettings
from agent.permissions.resources import Guard, Resource, Use
from agent.tools.contract import Caller, Tool
from agent.tools.function import tool
from agent.wording import paragraphs

NO_MATCH = "No good match."
_PARTIAL = "The folder is still being indexed, so only a part of it was searched. Say so."
_LEFT_OUT = "Some matches are left out, because their files are denied or need an approval to be read."
_KEYWORDS = "3 to 6 other words that the answer may use, in the documents' language: terms, names, synonyms."
_LEAST_TEXT = 200


def search_tool(library: Library, settings: KnowledgeSettings, root: Path, projects: Sequence[Path]) -> Tool:
    """`root` is the library's folder and `projects` are the projects' folders, all by their real paths."""
    overlapping = [each for each in projects if root.is_relative_to(each) or each.is_relative_to(root)]
    name, *tagging = settings.tool_names(library.name)
    otherwise = f"say that {library.name} has no answer" + "".join(f", and call {each}" for each in tagging)
    cite = "Link the sources that you use, as [heading](source)" if settings.base_url else "Name your sources"

    @tool(
        read_only=True,
        name=name,
        serves=settings.serves,
        internal=True,
        opened_in=settings.places or (),
        opens=(lambda *_, **__: ()) if overlapping else None,
    )
    async def search(
        caller: Caller,
        question: Annotated[str, Field(pattern=r"\S", max_length=400)],
        keywords: Annotated[str, Field(max_length=200, description=_KEYWORDS)],
    ) -> str:
        found = await library.search(question, keywords, settings.min_similarity)
        hits = [each for each in found.hits if not _is_restricted(root / each.path, overlapping, caller.guard)]
        left_out = _LEFT_OUT if len(hits) < len(found.hits) else ""
        if not hits:
            advice = _PARTIAL if found.partial else f"Try other words once. Else do not guess: {otherwise}."
            return paragraphs(f"{NO_MATCH} {advice}", left_out)
        advice = f"{cite}. If none answers the question, {otherwise}."
        lead = paragraphs(_PARTIAL if found.partial else "", left_out, advice)
        return paragraphs(lead, *_quoted(hits, settings, caller.max_chars - len(lead)))

    about = settings.description and f" They hold: {settings.description}"
    return replace(search, description=f"Search the team's documents in {library.name}.{about}")


def _is_restricted(file: Path, projects: Sequence[Path], guard: Guard) -> bool:
    """Whether the file is also a project's, and a rule that names its path there holds it back."""
    names = (file.relative_to(each).as_posix() for each in projects if file.is_relative_to(each))
    return any(not hold.general for name in names for hold in guard.holds(Resource(Use.READ, name)))


def _quoted(hits: list[Entry], settings: KnowledgeSettings, room: int) -> list[str]:
    """They share the room. Where it is tight the last are left out, since a link that is cut is of no use."""
    heads = [
        f"[{number}] {' > '.join(hit.piece.headings) or shown(hit.path)}\n"
        f"Source: {link(settings, hit.path, hit.piece.anchor)}\n"
        for number, hit in enumerate(hits, 1)
    ]
    while (share := (room - sum(len(head) + 2 for head in heads)) // len(heads)) < _LEAST_TEXT and len(heads) > 1:
        heads.pop()
    texts = (hit.piece.text for hit in hits)
    cut = (text if len(text) <= share else text[: max(0, share - 1)] + "…" for text in texts)
    return [head + text for head, text in zip(heads, cut, strict=False)]
