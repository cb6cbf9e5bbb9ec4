"""Merges the results of the keyword search and the vector search, and decides whether any of them is a good match."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from bot.features.knowledge.keyword_index import IndexedChunk

CANDIDATES = 50
"""How many results each of the two searches contributes."""
MAX_HITS = 5
MIN_COVERAGE = 0.5
_FUSION_CONSTANT = 2
"""The constant of reciprocal rank fusion. It is low, so that a chunk that only one search finds can still be a hit."""

Ranking = Sequence[tuple[IndexedChunk, float]]
"""Chunks with their scores, best first."""


def fuse_rankings(by_words: Ranking, by_meaning: Ranking, min_similarity: float) -> list[IndexedChunk]:
    """Return the best chunks, with at most one from each section.

    The list is empty unless one of those sections has enough of the query's words or is near enough to its meaning.
    """
    scores: defaultdict[IndexedChunk, float] = defaultdict(float)
    for ranking in (by_words, by_meaning):
        for rank, (entry, _) in enumerate(ranking, 1):
            scores[entry] += 1 / (_FUSION_CONSTANT + rank)
    best_by_section: dict[Hashable, IndexedChunk] = {}
    for entry in sorted(scores, key=scores.__getitem__, reverse=True):
        best_by_section.setdefault(_section_of(entry), entry)
    hits = list(best_by_section.values())[:MAX_HITS]
    good_sections = {_section_of(entry) for entry, coverage in by_words if coverage >= MIN_COVERAGE}
    good_sections |= {_section_of(entry) for entry, similarity in by_meaning if similarity >= min_similarity}
    return hits if any(_section_of(hit) in good_sections for hit in hits) else []


def _section_of(entry: IndexedChunk) -> Hashable:
    """Identify the chunk's section. With no anchor, as in a long text without headings, each chunk is a section."""
    chunk = entry.chunk
    return (entry.path, chunk.headings, chunk.anchor) if chunk.anchor else entry.id
