"""The search by meaning over one folder's chunks. This module needs the `embeddings` extra."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import structlog

from agent.dispatch.base import Wakeup
from agent.llm.limits.concurrency import PreemptedError
from bot.features.knowledge.disk_cache import DiskCache, cache_key
from bot.features.knowledge.embedder import Embedder, EmbeddingError, EmbeddingRefusedError, Matrix
from bot.features.knowledge.keyword_index import IndexedChunk, KeywordIndex
from bot.features.knowledge.rank_fusion import Ranking

log = structlog.get_logger()

BATCH_SIZE = 16
BATCH_SECONDS = 120.0
QUERY_SECONDS = 5.0
RETRY_SECONDS = 30.0
_BLOCK_ROWS = 1024
"""The rows of one matrix. A search is quicker with few matrices, but a change copies each matrix that it touches."""
_MIN_CHARS_TO_HALVE = 100
_BASELINE_TEXTS = (
    "The heron stood in the shallows until dusk.",
    "Baroque fugues weave several voices from one theme.",
    "Basalt forms when lava cools quickly.",
    "Her grandmother knitted a scarf of green wool.",
    "The Sumerians pressed their signs into wet clay.",
)
"""Texts that are unrelated to any query.

One model gives unrelated texts a cosine of 0, and another of 0.7. These texts show that baseline for each query.
"""


@dataclass(frozen=True)
class _Block:
    """Some chunks, and a matrix with one row for each."""

    entries: Sequence[IndexedChunk]
    matrix: Matrix


class VectorIndex:
    """Holds a vector for each chunk of a `KeywordIndex`, and finds the chunks that are nearest to a query.

    `run` embeds new chunks in the background. Vectors are cached on disk, so a restart does not embed them again.
    """

    def __init__(self, folder: str, embedder: Embedder, index: KeywordIndex, cache: DiskCache) -> None:
        self.problem: str | None = None
        """Why the embedding model is failing, or None if it works."""
        self._wakeup = Wakeup()
        self._folder = folder
        self._embedder = embedder
        self._index = index
        self._cache = cache
        self._model_key = cache_key(embedder.upstream.settings.url, embedder.model)
        self._baseline_key = cache_key(self._model_key, *_BASELINE_TEXTS)
        self._baseline: Matrix = np.empty((0, 0), np.float32)
        self._blocks: list[_Block] = []

    def __len__(self) -> int:
        return sum(len(block.entries) for block in self._blocks)

    def used_cache_keys(self) -> set[str]:
        return {self._cache_key_of(entry) for entry in self._index.entries()} | {self._baseline_key}

    def update_soon(self) -> None:
        """Make `run` compare the vectors with the keyword index again."""
        self._wakeup.notify()

    async def run(self) -> None:
        """Keep the vectors in step with the keyword index until cancelled."""
        while True:
            try:
                await self._load_baseline()
                await self._embed_missing_chunks()
                self._set_problem(None)
                await self._wakeup.wait(None)
            except EmbeddingError as error:
                self._set_problem(str(error))
            if self.problem:
                await asyncio.sleep(RETRY_SECONDS)

    async def search(self, query: str, limit: int) -> Ranking:
        """Return the nearest chunks, each with its similarity: 0 for an unrelated text, and 1 for the same text.

        While the embedding model is failing, this returns nothing at once, so that no search waits for it.
        """
        if self.problem or not self._blocks:
            return []
        blocks = list(self._blocks)
        baseline = self._baseline
        try:
            matrix = await self._embedder.embed([query], QUERY_SECONDS)
            _check_dimensions(matrix, baseline)
        except EmbeddingError as error:
            self._set_problem(str(error))
            self.update_soon()
            return []
        return await asyncio.to_thread(_find_nearest, blocks, baseline, matrix[0], limit)

    async def _load_baseline(self) -> None:
        """Get the baseline's vectors. After a failure the cache is skipped, since the model may have changed."""
        cached = None if self.problem else await asyncio.to_thread(self._cache.get, self._baseline_key)
        if cached:
            baseline = np.frombuffer(cached, np.float32).reshape(len(_BASELINE_TEXTS), -1)
        else:
            baseline = await self._embed_in_background(_BASELINE_TEXTS)
            await asyncio.to_thread(self._cache.put, self._baseline_key, baseline.tobytes())
        if baseline.shape != self._baseline.shape:
            self._blocks = []
        self._baseline = baseline

    async def _embed_missing_chunks(self) -> None:
        self._blocks, missing = await asyncio.to_thread(self._rebuild_blocks)
        for start in range(0, len(missing), BATCH_SIZE):
            batch = missing[start : start + BATCH_SIZE]
            matrix = await self._embed_halving_on_refusal([entry.chunk.text_with_headings for entry in batch])
            await asyncio.to_thread(self._store_in_cache, batch, matrix)
            self._blocks.append(_Block(batch, matrix))
            self._set_problem(None)
        if missing:
            self._blocks, _ = await asyncio.to_thread(self._rebuild_blocks)

    def _rebuild_blocks(self) -> tuple[list[_Block], list[IndexedChunk]]:
        """Return blocks for the chunks that the keyword index has now, and the chunks that have no vector yet.

        A full block that has lost no chunk is reused. The other vectors come from the old blocks or from the cache.
        """
        remaining = {entry.id: entry for entry in self._index.entries()}
        blocks = []
        vectors: dict[int, Matrix] = {}
        for block in self._blocks:
            ids = [entry.id for entry in block.entries]
            if len(ids) == _BLOCK_ROWS and all(chunk_id in remaining for chunk_id in ids):
                blocks.append(block)
                for chunk_id in ids:
                    del remaining[chunk_id]
            else:
                vectors.update(zip(ids, block.matrix, strict=True))
        for entry in remaining.values():
            if entry.id not in vectors and (cached := self._cache.get(self._cache_key_of(entry))):
                vectors[entry.id] = np.frombuffer(cached, np.float32)
        embedded = [entry for entry in remaining.values() if entry.id in vectors]
        for start in range(0, len(embedded), _BLOCK_ROWS):
            entries = embedded[start : start + _BLOCK_ROWS]
            blocks.append(_Block(entries, np.stack([vectors[entry.id] for entry in entries])))
        return blocks, [entry for entry in remaining.values() if entry.id not in vectors]

    async def _embed_halving_on_refusal(self, texts: Sequence[str]) -> Matrix:
        """Embed the texts. On a refusal, halve the batch and then the text, so that no chunk holds up the others."""
        try:
            matrix = await self._embed_in_background(texts)
        except EmbeddingRefusedError:
            await self._embed_in_background(_BASELINE_TEXTS[:1])  # If this fails too, the texts are not to blame.
        else:
            _check_dimensions(matrix, self._baseline)
            return matrix
        if half := len(texts) // 2:
            first_half = await self._embed_halving_on_refusal(texts[:half])
            return np.concatenate([first_half, await self._embed_halving_on_refusal(texts[half:])])
        [text] = texts
        if len(text) > _MIN_CHARS_TO_HALVE:
            return await self._embed_halving_on_refusal([text[: len(text) // 2]])
        return np.zeros_like(self._baseline[:1])

    async def _embed_in_background(self, texts: Sequence[str]) -> Matrix:
        slots = self._embedder.upstream.slots
        while True:
            with suppress(PreemptedError):
                async with slots.hold(f"knowledge:{self._folder}", background=True, yields=True):
                    return await self._embedder.embed(texts, BATCH_SECONDS)

    def _store_in_cache(self, entries: Sequence[IndexedChunk], matrix: Matrix) -> None:
        for entry, vector in zip(entries, matrix, strict=True):
            self._cache.put(self._cache_key_of(entry), vector.tobytes())

    def _cache_key_of(self, entry: IndexedChunk) -> str:
        return cache_key(self._model_key, str(self._baseline.shape[1]), entry.content_key)

    def _set_problem(self, problem: str | None) -> None:
        """Record the embedding model's state, and log each change between working and failing."""
        fields = {"folder": self._folder, "upstream": self._embedder.upstream.name, "model": self._embedder.model}
        if problem and not self.problem:
            log.warning("the embedding model fails, so searches go by words alone", **fields, cause=problem)
        elif self.problem and not problem:
            log.info("the embedding model works again", **fields)
        self.problem = problem


def _check_dimensions(matrix: Matrix, baseline: Matrix) -> None:
    if matrix.shape[1] != baseline.shape[1]:
        raise EmbeddingError("the size of its vectors has changed")


def _find_nearest(blocks: Sequence[_Block], baseline: Matrix, query: Matrix, limit: int) -> Ranking:
    entries = [entry for block in blocks for entry in block.entries]
    # `einsum` and not `@`, whose pool of threads is slower than one thread on a busy machine.
    cosines = np.concatenate([np.einsum("ij,j->i", block.matrix, query) for block in blocks])
    unrelated_cosine = min(float(np.median(baseline @ query)), 0.99)
    nearest = []
    for position in np.argsort(-cosines)[:limit]:
        similarity = (float(cosines[position]) - unrelated_cosine) / (1 - unrelated_cosine)
        if similarity > 0:
            nearest.append((entries[position], similarity))
    return nearest
