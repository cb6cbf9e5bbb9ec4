"""Turns texts into vectors through an upstream's `/embeddings`. This module needs the `embeddings` extra."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.llm.errors.server_errors import HttpStatusError
from agent.llm.upstreams.upstream import Upstream

Matrix = NDArray[np.float32]
"""One row for each text. Every row is a unit vector."""


class EmbeddingError(Exception):
    """The server gave no vectors. The message never quotes the server, whose words may include the key."""


class EmbeddingRefusedError(EmbeddingError):
    """The server refused the request, perhaps because of the texts in it."""


@dataclass(frozen=True)
class Embedder:
    """An embedding model on an upstream. Nothing in the server's answer is trusted."""

    upstream: Upstream
    model: str

    async def embed(self, texts: Sequence[str], seconds: float) -> Matrix:
        """Return the vectors of the texts within the time limit, or raise `EmbeddingError`."""
        client = await self.upstream.client()
        try:
            async with asyncio.timeout(seconds):
                body = await client.embeddings(self.model, list(texts))
        except HttpStatusError as error:
            # llama.cpp answers with status 500 to a text that is too long for it.
            error_class = EmbeddingRefusedError if error.status in (400, 413, 422, 500) else EmbeddingError
            raise error_class(f"it answers with status {error.status}") from None
        except TimeoutError:
            raise EmbeddingError(f"it took over {seconds:g} s") from None
        except Exception as error:
            raise EmbeddingError(f"no answer could be read ({type(error).__name__})") from None
        return _parse_vectors(body, len(texts))


def _parse_vectors(body: Any, count: int) -> Matrix:
    with suppress(AttributeError, LookupError, TypeError, ValueError, ArithmeticError):
        rows = body["data"]
        # Gemini leaves out an index of 0.
        by_index = {row.get("index", position): row["embedding"] for position, row in enumerate(rows)}
        with np.errstate(all="raise", under="ignore"):
            matrix = np.array([by_index[index] for index in range(count)], np.float32)
            matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
        if len(rows) == count and matrix.ndim == 2 and matrix.size and np.isfinite(matrix).all():
            return matrix
    raise EmbeddingError("its answer does not hold one vector for each text")
