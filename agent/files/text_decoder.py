"""Decodes text files, in whichever of the common encodings they were saved."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

PIECE_BYTES = 2**16
"""The most that is decoded at a time, because decoding holds the interpreter's lock even on a thread."""
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE_SIZE = 8192
_END_PADDING = "\x00\x1a"
# Logs hold escapes, bells and backspaces, so those do not make a file binary.
_BINARY_CONTROL_CHARACTER = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
# Windows-1252 leaves five bytes undefined. Windows reads them as the control characters of the same number.
_AS_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}


def decode_text(data: bytes) -> str | None:
    """Return the data as text with `\\n` as its only line ending, or None if the data is not text."""
    pieces = decode_in_pieces(io.BytesIO(data))
    return None if pieces is None else "".join(pieces)


def decode_in_pieces(file: BinaryIO) -> Iterator[str] | None:
    """Do the same as `decode_text` for a file of any size, and return the text in short pieces."""
    pieces = _decode_raw(file)
    first = next(pieces)
    sample = first[:_SAMPLE_SIZE].rstrip("\x00")
    if len(_BINARY_CONTROL_CHARACTER.findall(sample)) > max(2, len(sample) / 100):
        return None
    return _clean_pieces(chain([first], pieces))


def _decode_raw(file: BinaryIO) -> Iterator[str]:
    data = file.read(PIECE_BYTES)
    encoding = _detect_encoding(data)
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")("replace" if encoding else "surrogateescape")
    while True:
        text = decoder.decode(data, final=not data)
        if not text.isascii() and _UNDECODED_BYTE.search(text):
            # Only the bytes that are not UTF-8 are read as Windows-1252, so one old line does not garble a whole log.
            text = text.translate(_AS_WINDOWS_1252)
        yield text
        if not data:
            return
        data = file.read(PIECE_BYTES)


def _detect_encoding(start: bytes) -> str | None:
    """Return the encoding that a byte order mark names, or UTF-16 if the data looks like that, or else None."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    # In UTF-16, spaces, digits and line endings leave a zero in every other byte, and there are hardly any between.
    sample = start[:_SAMPLE_SIZE]
    even_zeros = sample[0::2].count(0)
    odd_zeros = sample[1::2].count(0)
    fewer, more = sorted((even_zeros, odd_zeros))
    if more <= max(2, len(sample) / 20) or fewer > more / 8:
        return None
    return "utf-16-le" if odd_zeros > even_zeros else "utf-16-be"


def _clean_pieces(pieces: Iterator[str]) -> Iterator[str]:
    """Normalise the line endings, and drop the padding at the end of the file.

    Either can span two pieces, so carriage returns and padding at the end of a piece are held back.
    """
    held_back: list[str] = []
    for piece in pieces:
        body = piece.rstrip(f"\r{_END_PADDING}")
        if body:
            last_held = held_back.pop() if held_back else ""
            yield from map(_normalise_line_endings, [*held_back, last_held + body])
            held_back = []
        if len(body) < len(piece):
            held_back.append(piece[len(body) :])
    while held_back and not held_back[-1].rstrip(_END_PADDING):
        held_back.pop()
    last_held = held_back.pop() if held_back else ""
    yield from map(_normalise_line_endings, [*held_back, last_held.rstrip(_END_PADDING)])


def _normalise_line_endings(text: str) -> str:
    """Make every line ending a `\\n`, and replace any NUL."""
    if "\r" in text:
        text = re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n")
    return text.replace("\x00", "\ufffd")
