"""Finds out what a stored file is by its content, and stores beside it what a model can take of it."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent import children
from agent.files import converter
from agent.files.decoding import PIECE_BYTES, text_pieces
from storage.blobs import Blobs
from storage.records import File

EXCERPT_CHARS = 30_000
CONVERT_SECONDS = 30

_IMAGE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL)
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-\d")


@dataclass(frozen=True)
class Reader:
    blobs: Blobs
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))

    async def keep(self, name: str, media_type: str, data: bytes) -> File:
        return await self.read(File(name, media_type, len(data), await asyncio.to_thread(self.blobs.put, data)))

    async def read(self, file: File) -> File:
        with (path := self.blobs.path(file.blob)).open("rb") as opened:
            head = opened.read(1024)
        async with self._slots:
            try:
                if _IMAGE.match(head):
                    picture = await _convert("image", path)
                    return replace(file, picture=await asyncio.to_thread(self.blobs.put, picture))
                converted = await _convert("PDF", path) if _PDF.match(head) else None
                return await asyncio.to_thread(self._with_text, file, converted)
            except children.GaveUp as cause:
                return replace(file, problem=str(cause))

    def _with_text(self, file: File, converted: bytes | None) -> File:
        if converted:
            return self._with_transcript(file, [converted.decode()])
        with self.blobs.path(file.blob).open("rb") as opened:
            pieces = text_pieces(opened)
            return file if pieces is None else self._with_transcript(file, pieces)

    def _with_transcript(self, file: File, pieces: Iterable[str]) -> File:
        excerpt, chars = "", 0
        with self.blobs.upload() as upload:
            for piece in pieces:
                upload.write(piece.encode())
                excerpt += piece[: EXCERPT_CHARS - len(excerpt)]
                chars += len(piece)
            return replace(file, transcript=upload.keep(), excerpt=excerpt, chars=chars)

    async def page(self, html: str, url: str) -> str:
        """Raises `GaveUp`."""
        async with self._slots:
            return (await _convert("page", url, html.encode(errors="replace"))).decode()


def characters_at(transcript: Path, offset: int, most: int) -> str:
    """A stretch of a stored text. What comes before the stretch is never held in memory."""
    with transcript.open(encoding="utf-8", newline="") as file:
        while offset and (skipped := file.read(min(offset, PIECE_BYTES))):
            offset -= len(skipped)
        return file.read(most)


def needs_converting(data: bytes) -> bool:
    return bool(_IMAGE.match(data[:1024]) or _PDF.match(data[:1024]))


async def _convert(kind: str, source: object, given: bytes = b"") -> bytes:
    return await children.run(
        converter.__name__, f"reading the {kind}", CONVERT_SECONDS, kind, str(source), given=given
    )
