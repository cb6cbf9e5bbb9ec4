"""Reads text in the encodings that people's programs save it in."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE = 8192
# Logs hold escapes, bells and backspaces, so those do not make a file binary.
_CONTROL = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_STRAY = re.compile("[\udc80-\udcff]")
# Windows leaves five bytes undefined, and reads them as the control characters of the same number.
_WINDOWS = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}


def text_of(data: bytes) -> str | None:
    """With `\\n` as the only line end. None if it is not text."""
    if encoding := next((name for mark, name in _MARKS if data.startswith(mark)), _unmarked_utf16(data[:_SAMPLE])):
        text = data.decode(encoding, "replace")
    else:
        text = _utf8_or_windows(data)
    sample = text[:_SAMPLE].rstrip("\x00")
    if len(_CONTROL.findall(sample)) > max(2, len(sample) / 100):
        return None
    return re.sub(r"(?<!\r)\r++\n", "\n", text.rstrip("\x00\x1a")).replace("\r", "\n").replace("\x00", "\ufffd")


def _unmarked_utf16(sample: bytes) -> str | None:
    """Its spaces, digits and line ends leave zeros in every other byte, and hardly any between."""
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) <= max(2, len(sample) / 20) or min(even, odd) > max(even, odd) / 8:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _utf8_or_windows(data: bytes) -> str:
    text = data.decode("utf-8", "surrogateescape")
    # Byte by byte, so that one old line in a UTF-8 log does not garble the rest.
    return text.translate(_WINDOWS) if _STRAY.search(text) else text
