"""Splits the body of a model's answer into JSON frames.

The body should be server-sent events. But servers and proxies also send keep-alives as data, leave out blank lines or
the `data:` prefix, double that prefix, or send one plain JSON document. A reader that follows the standard loses those.
"""

import json
import re
from collections.abc import Iterator

MAX_FRAME_BYTES = 4_000_000
DONE = "[DONE]"
"""The frame with which a chat completions stream ends."""

_DATA_PREFIX = re.compile(r"(?:[\s\ufeff\0]*data:)*[\s\ufeff\0]*")
_COMMENT_OR_OTHER_FIELD = re.compile(r"(event|id|retry)?:")
_JSON_START = re.compile(r"\{|\[\s*([{\d]|$)")
_LOOKS_LIKE_ERROR = re.compile(r"^<|error|fail|exception|timed? ?out", re.IGNORECASE)
_DECODER = json.JSONDecoder()


class FrameParser:
    """Takes a body in chunks, and yields each frame's JSON value, or `DONE`. A damaged frame raises `ValueError`."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._pending_lines: list[str] = []
        """The lines so far of a frame that spans several."""
        self._pending_size = 0

    def add(self, chunk: bytes) -> Iterator[object]:
        """Yield the frames that this chunk completes."""
        for part in chunk.splitlines(keepends=True):
            self._line += part
            if len(self._line) + self._pending_size > MAX_FRAME_BYTES:
                raise ValueError(f"a frame has more than {MAX_FRAME_BYTES:,} bytes")
            if part.endswith((b"\n", b"\r")):
                yield from self._end_line()

    def close(self) -> Iterator[object]:
        """Yield the frames at the end of the body that no line break or blank line has followed."""
        yield from self._end_line()
        yield from self._parse_pending()
        if self._pending_lines:
            raise ValueError("a frame is not JSON")

    def _end_line(self) -> Iterator[object]:
        line = self._line.decode(errors="replace").strip()
        self._line.clear()
        text = _strip_data_prefix(line)
        if not text:
            yield from self._parse_pending()
        elif _COMMENT_OR_OTHER_FIELD.match(text):
            return
        elif self._pending_lines:
            self._pending_lines.append(text)
            self._pending_size += len(text)
        elif line.startswith("error:"):  # From older versions of llama.cpp.
            yield from self._parse(f'{{"error": {line.removeprefix("error:")}}}')
        elif _JSON_START.match(text) or text.startswith(DONE):
            yield from self._parse(text)
        elif line.startswith("data:") and _LOOKS_LIKE_ERROR.search(text):
            yield {"error": text}

    def _parse_pending(self) -> Iterator[object]:
        text = "\n".join(self._pending_lines)
        self._pending_lines = []
        self._pending_size = 0
        yield from self._parse(text)

    def _parse(self, text: str) -> Iterator[object]:
        """Yield the frames in the text, which may hold several. Incomplete JSON is kept for the next lines."""
        while text and not text.startswith(DONE):
            try:
                frame, end = _DECODER.raw_decode(text)
            except ValueError:
                self._pending_lines = [text]
                self._pending_size = len(text)
                return
            yield from frame if isinstance(frame, list) else [frame]
            text = _strip_data_prefix(text[end:])
        if text:
            yield DONE


def _strip_data_prefix(line: str) -> str:
    return _DATA_PREFIX.sub("", line, count=1)
