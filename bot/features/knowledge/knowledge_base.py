"""Keeps the indexes of one folder in step with its files, and searches them."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from agent.files.converter_child import UnreadableFileError
from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import ToolError
from bot.features.knowledge import documents
from bot.features.knowledge.chunker import deserialise_chunks
from bot.features.knowledge.disk_cache import DiskCache, cache_key
from bot.features.knowledge.folder_scanner import FileStamp, scan_folder
from bot.features.knowledge.keyword_index import IndexedChunk, KeywordIndex
from bot.features.knowledge.rank_fusion import CANDIDATES, Ranking, fuse_rankings

if TYPE_CHECKING:
    from bot.features.knowledge.embedder import Embedder
    from bot.features.knowledge.vector_index import VectorIndex

log = structlog.get_logger()

SCAN_SECONDS = 5.0
INDEXING_WAIT_SECONDS = 10.0
"""How long a search waits for the first indexing to finish."""
SWEEP_SECONDS = 86400.0
MAX_CHUNKS = 100_000
_PARSER_VERSION = "1"
"""A part of each cache key. Raise it when a parser's output changes, so that cached documents are parsed again."""


@dataclass(frozen=True)
class KnowledgeSource:
    """What a `KnowledgeBase` is built from. A reload keeps the index if this has not changed."""

    root: Path
    cache: Path
    embedder: "Embedder | None" = None


@dataclass(frozen=True)
class KnowledgeSearchResult:
    """The best chunks for a question."""

    hits: list[IndexedChunk]
    partial: bool
    """True if the first indexing was still running, so that only a part of the folder was searched."""


@dataclass(frozen=True)
class _IndexedFile:
    stamp: FileStamp
    cache_key: str = ""
    problem: str = ""


class KnowledgeBase:
    """One folder of documents, indexed in memory. `run` keeps the index up to date."""

    busy = False
    """For `ConnectionSet`: a search does not depend on `run`, so that may be cancelled at any time."""

    def __init__(self, name: str, source: KnowledgeSource) -> None:
        self.name = name
        self.skipped: dict[str, str] = {}
        """The reason for each path that is not indexed."""
        self.indexed = asyncio.Event()
        """Set when the first indexing has finished."""
        self.index = KeywordIndex()
        self.vectors: VectorIndex | None = None
        self._root = source.root
        self._cache = DiskCache(source.cache)
        self._files: dict[str, _IndexedFile] = {}
        if source.embedder:
            from bot.features.knowledge import vector_index

            self.vectors = vector_index.VectorIndex(name, source.embedder, self.index, self._cache)

    async def run(self) -> None:
        """Index the folder, and then watch it for changes until cancelled."""
        async with asyncio.TaskGroup() as group:
            await self.refresh()
            log.info("indexed a folder", folder=self.name, pieces=len(self.index), skipped=len(self.skipped))
            if self.vectors is not None:
                group.create_task(self.vectors.run())
            swept_at = float("-inf")
            while True:
                await asyncio.sleep(SCAN_SECONDS)
                await self.refresh()
                if time.monotonic() - swept_at > SWEEP_SECONDS:
                    swept_at = time.monotonic()
                    await asyncio.to_thread(self._sweep_cache)

    async def search(self, question: str, keywords: str, min_similarity: float) -> KnowledgeSearchResult:
        """Search by the words of the question and of the keywords, and by the meaning of the question."""
        with suppress(TimeoutError):
            async with asyncio.timeout(INDEXING_WAIT_SECONDS):
                await self.indexed.wait()
        partial = not self.indexed.is_set()
        by_words, by_meaning = await asyncio.gather(
            asyncio.to_thread(self.index.search, (question, keywords), CANDIDATES), self._search_by_meaning(question)
        )
        return KnowledgeSearchResult(fuse_rankings(by_words, by_meaning, min_similarity), partial)

    async def refresh(self) -> None:
        """Scan the folder once, and update the index for each file that is new, changed or gone."""
        scan = await asyncio.to_thread(scan_folder, self._root)
        removed = self._files.keys() - scan.stamps.keys()
        for path in removed:
            await asyncio.to_thread(self.index.put, path, [])
            del self._files[path]
        old_stamps = {path: file.stamp for path, file in self._files.items()}
        changed = [path for path, stamp in scan.stamps.items() if old_stamps.get(path) != stamp]
        for path in sorted(changed, key=lambda path: documents.document_kind(path) == "pdf"):  # The slow PDFs go last.
            self._files[path] = await self._index_file(path, scan.stamps[path])

        skipped = scan.skipped | {path: file.problem for path, file in self._files.items() if file.problem}
        for path, cause in sorted(skipped.items() - self.skipped.items()):
            log.warning("a file is skipped", folder=self.name, file=documents.printable_path(path), cause=cause)
        self.skipped = skipped
        self.indexed.set()
        if self.vectors is not None and (removed or changed):
            self.vectors.update_soon()

    async def _search_by_meaning(self, question: str) -> Ranking:
        if self.vectors is None:
            return []
        nearest = await self.vectors.search(question, CANDIDATES)
        # The vectors lag behind the keyword index, so they may still hold chunks that have been removed.
        return [(entry, similarity) for entry, similarity in nearest if entry in self.index]

    async def _index_file(self, path: str, stamp: FileStamp) -> _IndexedFile:
        try:
            key, content = await asyncio.to_thread(self._read_file, path)
            serialised = await asyncio.to_thread(self._cache.get, key)
            if serialised is None:
                serialised = await documents.parse_document(documents.document_kind(path), content)
                await asyncio.to_thread(self._cache.put, key, serialised)
            await asyncio.to_thread(self._put_chunks, path, serialised)
            return _IndexedFile(stamp, key)
        except (UnreadableFileError, ToolError) as error:
            problem = str(error)
        except Exception as error:
            problem = f"it can't be read ({type(error).__name__})"
        await asyncio.to_thread(self.index.put, path, [])
        return _IndexedFile(stamp, problem=problem)

    def _read_file(self, path: str) -> tuple[str, bytes]:
        """Return the cache key of the file's chunks, and the file's content."""
        kind = documents.document_kind(path)
        max_bytes = documents.MAX_BYTES[kind]
        content, size = ConfinedFolder(self._root).read(path, max_bytes, follow=False)
        if size > max_bytes:
            raise UnreadableFileError(f"it is over {max_bytes // 10**6} MB")
        return cache_key(_PARSER_VERSION, kind, content), content

    def _put_chunks(self, path: str, serialised: bytes) -> None:
        chunks = deserialise_chunks(serialised)
        if len(self.index) - self.index.count(path) + len(chunks) > MAX_CHUNKS:
            raise UnreadableFileError(f"it would take the folder over {MAX_CHUNKS:,} pieces")
        self.index.put(path, chunks)

    def _sweep_cache(self) -> None:
        used_keys = {file.cache_key for file in self._files.values()}
        if self.vectors is not None:
            used_keys |= self.vectors.used_cache_keys()
        self._cache.sweep(used_keys)
