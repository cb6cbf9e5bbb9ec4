"""Reads text in the encodings that people's programs save it in."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
PIECE_BYTES = 2**16
"""Decoding holds the interpreter's lock even on a thread, so no more than this is decoded at a time."""
_SAMPLE = 8192
_PADDING = "\x00\x1a"
# Logs hold escapes, bells and backspaces, so those do not make a file binary.
_CONTROL = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_STRAY = re.compile("[\udc80-\udcff]")
# Windows leaves five bytes undefined, and reads them as the control characters of the same number.
_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}


def text_of(data: bytes) -> str | None:
    """With `\\n` as the only line end. None if it is not text."""
    pieces = text_pieces(io.BytesIO(data))
    return None if pieces is None else "".join(pieces)


def text_pieces(file: BinaryIO) -> Iterator[str] | None:
    """The same as `text_of`, in short pieces, for a file of any size."""
    decoded = _decoded(file)
    first = next(decoded)
    sample = first[:_SAMPLE].rstrip("\x00")
    if len(_CONTROL.findall(sample)) > max(2, len(sample) / 100):
        return None
    return _cleaned(chain([first], decoded))


def _decoded(file: BinaryIO) -> Iterator[str]:
    data = file.read(PIECE_BYTES)
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), _unmarked_utf16(data[:_SAMPLE]))
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")("replace" if encoding else "surrogateescape")
    while True:
        text = decoder.decode(data, final=not data)
        # Byte by byte, so that one old line in a UTF-8 log does not garble the rest.
        yield text.translate(_WINDOWS) if not text.isascii() and _STRAY.search(text) else text
        if not data:
            return
        data = file.read(PIECE_BYTES)


def _cleaned(pieces: Iterator[str]) -> Iterator[str]:
    """Unifies the line ends and drops the padding at the file's end. Either can span two pieces."""
    held: list[str] = []
    for piece in pieces:
        if body := piece.rstrip(f"\r{_PADDING}"):
            yield from map(_with_plain_line_ends, [*held[:-1], "".join([*held[-1:], body])])
            held = []
        if len(body) < len(piece):
            held.append(piece[len(body) :])
    while held and not held[-1].rstrip(_PADDING):
        held.pop()
    yield from map(_with_plain_line_ends, [*held[:-1], "".join(held[-1:]).rstrip(_PADDING)])


def _with_plain_line_ends(text: str) -> str:
    if "\r" in text:
        text = re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n")
    return text.replace("\x00", "\ufffd")


def _unmarked_utf16(sample: bytes) -> str | None:
    """Its spaces, digits and line ends leave zeros in every other byte, and hardly any between."""
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) <= max(2, len(sample) / 20) or min(even, odd) > max(even, odd) / 8:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"
