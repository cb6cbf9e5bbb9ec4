"""The keyword search over one folder's chunks, with SQLite's FTS5 in memory."""

import math
import sqlite3
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count

from bot.features.knowledge.chunker import DocumentChunk
from bot.features.knowledge.disk_cache import cache_key
from storage.search import tokenizer

_SCHEMA = "CREATE VIRTUAL TABLE words USING fts5(heading, context, body, content='', tokenize='porter ascii')"
_INSERT = "INSERT INTO words (rowid, heading, context, body) VALUES (?, ?, ?, ?)"
_DELETE = "INSERT INTO words (words, rowid, heading, context, body) VALUES ('delete', ?, ?, ?, ?)"
_RANK = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 3, 1, 1), rowid LIMIT ?"


@dataclass(frozen=True, eq=False)
class IndexedChunk:
    """A chunk in the index, with the file that it came from."""

    id: int
    path: str
    chunk: DocumentChunk
    content_key: str
    """A hash of the chunk's headings and text. It stays the same when the chunk moves to another file."""

    @property
    def row(self) -> tuple[int, str, str, str]:
        """The values of the FTS table's columns: the id, the own heading, the path and outer headings, and the text."""
        *outer_headings, own_heading = self.chunk.headings or ("",)
        context = " ".join((self.path.rpartition(".")[0], *outer_headings))
        return self.id, _tokenise(own_heading), _tokenise(context), _tokenise(self.chunk.text)


@dataclass(frozen=True)
class _WordStatistics:
    rarity: float
    """The word's inverse document frequency."""
    chunk_ids: set[int]
    """The chunks among the search's results that have the word."""


class KeywordIndex:
    """A full-text index of chunks. Its methods block, and any thread may call them."""

    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.execute(_SCHEMA)
        self._lock = threading.Lock()
        self._ids = count(1)
        self._by_id: dict[int, IndexedChunk] = {}
        self._by_path: dict[str, list[IndexedChunk]] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def __contains__(self, entry: IndexedChunk) -> bool:
        return entry.id in self._by_id

    def count(self, path: str) -> int:
        """Return how many chunks the file has in the index."""
        return len(self._by_path.get(path, ()))

    def entries(self) -> list[IndexedChunk]:
        with self._lock:
            return list(self._by_id.values())

    def put(self, path: str, chunks: Sequence[DocumentChunk]) -> None:
        """Replace the file's chunks. A search sees either all the old chunks or all the new ones."""
        old = self._by_path.pop(path, [])
        new = [IndexedChunk(next(self._ids), path, chunk, cache_key(chunk.text_with_headings)) for chunk in chunks]
        old_rows = [entry.row for entry in old]
        new_rows = [entry.row for entry in new]
        with self._lock, self._db:
            self._db.executemany(_DELETE, old_rows)
            self._db.executemany(_INSERT, new_rows)
            for entry in old:
                del self._by_id[entry.id]
            self._by_id |= {entry.id: entry for entry in new}
        if new:
            self._by_path[path] = new

    def search(self, phrasings: Sequence[str], limit: int) -> list[tuple[IndexedChunk, float]]:
        """Return the chunks that best match the words of all the phrasings of a query, best first.

        Each chunk comes with its coverage of the phrasing that it matches best.
        """
        queries = list(filter(None, map(tokenizer.weighted_query_terms, phrasings)))
        words = list(dict.fromkeys(chain(*queries)))
        if not words:
            return []
        with self._lock:
            # The words have only letters and digits, so none of them can be an operator of FTS5.
            ids = [chunk_id for (chunk_id,) in self._db.execute(_RANK, (" OR ".join(words), limit))]
            statistics = {word: self._statistics_of(word, ids) for word in words}
            return [
                (self._by_id[chunk_id], max(_coverage(chunk_id, query, statistics) for query in queries))
                for chunk_id in ids
            ]

    def _statistics_of(self, word: str, result_ids: Sequence[int]) -> _WordStatistics:
        among_results = f"group_concat(rowid) FILTER (WHERE rowid IN ({','.join(map(str, result_ids))}))"
        total, ids = self._db.execute(f"SELECT count(*), {among_results} FROM words(?)", (word,)).fetchone()
        rarity = math.log(1 + len(self) / max(1, total))
        return _WordStatistics(rarity, set(map(int, ids.split(","))) if ids else set())


def _tokenise(text: str) -> str:
    return " ".join(tokenizer.index_terms(text))


def _coverage(chunk_id: int, weights: Mapping[str, float], statistics: Mapping[str, _WordStatistics]) -> float:
    """Return how much of a query the chunk has, from 0 to 1. A rare word counts for more than a common one.

    BM25 only puts the chunks in order. The coverage says whether they are any good, in a folder of any size.
    """
    present = missing = 0.0
    for word, weight in weights.items():
        if chunk_id in statistics[word].chunk_ids:
            # In a script without spaces, a pair of characters has a low weight. If it is found, it is likely a word.
            present += statistics[word].rarity * min(1, 2 * weight)
        else:
            missing += statistics[word].rarity * weight
    return present / (present + missing)
