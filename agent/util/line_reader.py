"""Reads a child process's output line by line, with a limit on the memory that one line can take."""

import asyncio
from collections.abc import AsyncIterator

_KEPT_END_BYTES = 200


async def read_bounded_lines(stream: asyncio.StreamReader, max_bytes: int) -> AsyncIterator[tuple[bytes, bool]]:
    """Yield each line with whether it is complete. Of a line over `max_bytes`, only the two ends are kept."""
    line = bytearray()
    is_complete = True
    while chunk := await stream.read(1 << 16):
        pieces = chunk.split(b"\n")
        for number, piece in enumerate(pieces, 1):
            line += piece
            if len(line) > max_bytes or not is_complete:
                is_complete = False
                del line[_KEPT_END_BYTES:-_KEPT_END_BYTES]
            if number < len(pieces):  # A line break follows this piece.
                yield bytes(line), is_complete
                line = bytearray()
                is_complete = True
