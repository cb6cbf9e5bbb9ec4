"""Tells a stored file's kind by its content, and stores beside it the text or the image that a model can take."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.files import converter_child
from agent.files.text_decoder import PIECE_BYTES, decode_in_pieces
from agent.util.subprocesses import SubprocessError, run_module
from storage.files.blobs import BlobStore
from storage.records import StoredFile

EXCERPT_CHARS = 30_000
"""This much of a file's text is stored with its message."""
CONVERT_SECONDS = 30
_MAX_PARALLEL_READS = 2
_MAGIC_BYTES = 1024

_IMAGE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL)
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-\d")


@dataclass(frozen=True)
class FileReader:
    """Makes files readable for a model. Images, PDFs and web pages are converted in a child process."""

    blobs: BlobStore
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_PARALLEL_READS))

    async def store_and_read(self, name: str, media_type: str, data: bytes) -> StoredFile:
        """Store the data as a new file, and `read` that."""
        blob = await asyncio.to_thread(self.blobs.put, data)
        return await self.read(StoredFile(name, media_type, len(data), blob))

    async def read(self, file: StoredFile) -> StoredFile:
        """Return the file with its `picture`, its `transcript` or its `problem` set.

        A binary file of an unknown kind is returned as it is.
        """
        path = self.blobs.path(file.blob)
        with path.open("rb") as opened:
            start = opened.read(_MAGIC_BYTES)
        async with self._slots:
            try:
                if _IMAGE.match(start):
                    picture = await _convert("image", str(path))
                    return replace(file, picture=await asyncio.to_thread(self.blobs.put, picture))
                if _PDF.match(start):
                    text = await _convert("PDF", str(path))
                    return await asyncio.to_thread(lambda: self._store_transcript(file, [text.decode()]))
                return await asyncio.to_thread(self._read_plain_text, file)
            except SubprocessError as error:
                return replace(file, problem=str(error))

    async def extract_page_text(self, html: str, url: str) -> str:
        """Return a web page's main content as Markdown. Raises `SubprocessError`."""
        async with self._slots:
            return (await _convert("page", url, html.encode(errors="replace"))).decode()

    def _read_plain_text(self, file: StoredFile) -> StoredFile:
        with self.blobs.path(file.blob).open("rb") as opened:
            pieces = decode_in_pieces(opened)
            return file if pieces is None else self._store_transcript(file, pieces)

    def _store_transcript(self, file: StoredFile, pieces: Iterable[str]) -> StoredFile:
        excerpt = ""
        chars = 0
        with self.blobs.upload() as upload:
            for piece in pieces:
                upload.write(piece.encode())
                excerpt += piece[: EXCERPT_CHARS - len(excerpt)]
                chars += len(piece)
            return replace(file, transcript=upload.commit(), excerpt=excerpt, chars=chars)


def read_text_range(transcript: Path, offset: int, max_chars: int) -> str:
    """Return the characters of a stored text from `offset` on. The text before them is never held in memory."""
    with transcript.open(encoding="utf-8", newline="") as file:
        while offset and (skipped := file.read(min(offset, PIECE_BYTES))):
            offset -= len(skipped)
        return file.read(max_chars)


def needs_converting(data: bytes) -> bool:
    """Whether the data is an image or a PDF."""
    start = data[:_MAGIC_BYTES]
    return bool(_IMAGE.match(start) or _PDF.match(start))


async def _convert(kind: str, source: str, stdin: bytes = b"") -> bytes:
    return await run_module(converter_child.__name__, f"reading the {kind}", CONVERT_SECONDS, kind, source, stdin=stdin)
