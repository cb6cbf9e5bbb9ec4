"""Decides which files are documents, and parses one without blocking the bot."""

import asyncio
from pathlib import PurePosixPath

from agent.files.converter_child import UnreadableFileError
from agent.util.formatting import one_line
from agent.util.subprocesses import SubprocessError, run_module
from bot.features.knowledge import parser_child

PARSE_SECONDS = 120
MAX_BYTES_ON_THREAD = 64_000
"""A text up to this size is parsed on a thread, which can't be stopped, but costs less than a process."""
MAX_BYTES = {"markdown": 5_000_000, "plain": 5_000_000, "html": 5_000_000, "pdf": 50_000_000}
_KIND_BY_SUFFIX = {
    ".md": "markdown",
    ".markdown": "markdown",
    ".mdx": "markdown",
    ".txt": "plain",
    ".rst": "plain",
    ".html": "html",
    ".htm": "html",
    ".xhtml": "html",
    ".pdf": "pdf",
}


def document_kind(path: str) -> str:
    """Return the name of the file's parser in `formats`, or an empty string if the file is no document."""
    return _KIND_BY_SUFFIX.get(PurePosixPath(path).suffix.lower(), "")


async def parse_document(kind: str, data: bytes) -> bytes:
    """Return the document's serialised chunks. Raises `UnreadableFileError`."""
    if kind != "pdf" and len(data) <= MAX_BYTES_ON_THREAD:
        result = await asyncio.to_thread(parser_child.work, data, kind)
        if isinstance(result, str):
            raise UnreadableFileError(result)
        return result
    try:
        return await run_module(parser_child.__name__, "reading it", PARSE_SECONDS, kind, stdin=data)
    except SubprocessError as error:
        raise UnreadableFileError(str(error)) from None


def printable_path(path: str) -> str:
    """Return the path as one short line, since a file's name may hold any bytes."""
    return one_line(path, 500)
