"""Asks an upstream's /embeddings, and trusts nothing in its answer."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent.models.complaints import StatusError
from agent.models.upstream import Upstream

Matrix = NDArray[np.float32]
"""A row of length 1 for each text."""


class Failed(Exception):
    """The message is ours alone, since a server's may quote the key."""


class Refused(Failed):
    """It may be for the texts' sake."""


@dataclass(frozen=True)
class Embedder:
    upstream: Upstream
    model: str

    async def embed(self, texts: Sequence[str], seconds: float) -> Matrix:
        client = await self.upstream.client()
        try:
            async with asyncio.timeout(seconds):
                answer = await client.embeddings(self.model, list(texts))
        except StatusError as error:
            # llama.cpp says 500 to a text that is too long for it.
            kind = Refused if error.status in (400, 413, 422, 500) else Failed
            raise kind(f"it answers with status {error.status}") from None
        except TimeoutError:
            raise Failed(f"it took over {seconds:g} s") from None
        except Exception as error:
            raise Failed(f"no answer could be read ({type(error).__name__})") from None
        return _matrix(answer, len(texts))


def _matrix(answer: object, count: int) -> Matrix:
    try:
        rows = answer["data"]  # type: ignore[index]
        # Gemini leaves out an index of 0.
        placed = {row.get("index", at): row["embedding"] for at, row in enumerate(rows)}
        with np.errstate(all="raise", under="ignore"):
            matrix = np.array([placed[at] for at in range(count)], np.float32)
            matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
        if len(rows) == count and matrix.ndim == 2 and matrix.size and np.isfinite(matrix).all():
            return matrix
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError):
        pass
    raise Failed("its answer does not hold one vector for each text")
