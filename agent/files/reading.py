"""Finds out what a stored file is by its content, and stores beside it what a model can take of it."""

import asyncio
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace

from agent.files import converter
from agent.files.decoding import text_of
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

    async def read(self, file: File) -> File:
        with self.blobs.path(file.blob).open("rb") as opened:
            head = opened.read(1024)
        async with self._slots:
            try:
                if _IMAGE.match(head):
                    picture = await self._convert("image", file)
                    return replace(file, picture=await asyncio.to_thread(self.blobs.put, picture))
                converted = await self._convert("PDF", file) if _PDF.match(head) else None
                return await asyncio.to_thread(self._with_text, file, converted)
            except converter.Unreadable as cause:
                return replace(file, problem=str(cause))

    def _with_text(self, file: File, converted: bytes | None) -> File:
        text = converted.decode() if converted else text_of(self.blobs.path(file.blob).read_bytes())
        if text is None:
            return file
        return replace(file, transcript=self.blobs.put(text.encode()), excerpt=text[:EXCERPT_CHARS], chars=len(text))

    async def _convert(self, kind: str, file: File) -> bytes:
        # -P keeps the converter's own folder off the import path.
        command = (sys.executable, "-P", converter.__file__, kind, self.blobs.path(file.blob), str(CONVERT_SECONDS))
        quiet = asyncio.subprocess.DEVNULL
        process = await asyncio.create_subprocess_exec(
            *command, stdin=quiet, stdout=asyncio.subprocess.PIPE, stderr=quiet, env={}
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), CONVERT_SECONDS)
        except TimeoutError:
            raise converter.Unreadable(f"reading the {kind} took over {CONVERT_SECONDS} s") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if process.returncode:
            told = process.returncode == converter.UNREADABLE
            raise converter.Unreadable(output.decode() if told else f"the {kind} is too complex")
        return output
