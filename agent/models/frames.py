"""Splits the body of a model's answer into JSON frames.

The body should be server-sent events. Servers and proxies also send keep-alives as data, leave out blank lines or the
`data:` prefix, double that prefix, or send one plain JSON document. A reader that follows the standard loses those.
"""

import json
import re
from collections.abc import Iterator

MAX_FRAME_BYTES = 4_000_000
DONE = "[DONE]"

_DATA_PREFIX = re.compile(r"(?:[\s\ufeff\0]*data:)*[\s\ufeff\0]*")
_OTHER_FIELD = re.compile(r"(event|id|retry)?:")
_JSON_START = re.compile(r"\{|\[\s*([{\d]|$)")
_ERROR_WORDS = re.compile(r"^<|error|fail|exception|timed? ?out", re.IGNORECASE)
_DECODER = json.JSONDecoder()


class Frames:
    """Takes the body in chunks, and gives each frame's JSON, or `DONE`. Raises `ValueError` for a damaged frame."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._unparsed: list[str] = []
        """The lines of a frame that spans several."""
        self._unparsed_size = 0

    def add(self, chunk: bytes) -> Iterator[object]:
        for part in chunk.splitlines(keepends=True):
            self._line += part
            if len(self._line) + self._unparsed_size > MAX_FRAME_BYTES:
                raise ValueError(f"a frame has more than {MAX_FRAME_BYTES:,} bytes")
            if part.endswith((b"\n", b"\r")):
                yield from self._end_line()

    def close(self) -> Iterator[object]:
        """The frames that no line break or blank line has followed."""
        yield from self._end_line()
        yield from self._parse_again()
        if self._unparsed:
            raise ValueError("a frame is not JSON")

    def _end_line(self) -> Iterator[object]:
        line = self._line.decode(errors="replace").strip()
        self._line.clear()
        text = _without_prefix(line)
        if not text:
            yield from self._parse_again()
        elif _OTHER_FIELD.match(text):
            return
        elif self._unparsed:
            self._unparsed.append(text)
            self._unparsed_size += len(text)
        elif line.startswith("error:"):  # From older versions of llama.cpp.
            yield from self._parse(f'{{"error": {line.removeprefix("error:")}}}')
        elif _JSON_START.match(text) or text.startswith(DONE):
            yield from self._parse(text)
        elif line.startswith("data:") and _ERROR_WORDS.search(text):
            yield {"error": text}

    def _parse_again(self) -> Iterator[object]:
        text, self._unparsed, self._unparsed_size = "\n".join(self._unparsed), [], 0
        yield from self._parse(text)

    def _parse(self, text: str) -> Iterator[object]:
        """One line may hold several frames. What is not yet whole JSON is kept for the next lines."""
        while text and not text.startswith(DONE):
            try:
                frame, end = _DECODER.raw_decode(text)
            except ValueError:
                self._unparsed, self._unparsed_size = [text], len(text)
                return
            yield from frame if isinstance(frame, list) else [frame]
            text = _without_prefix(text[end:])
        if text:
            yield DONE


def _without_prefix(line: str) -> str:
    return _DATA_PREFIX.sub("", line, count=1)
