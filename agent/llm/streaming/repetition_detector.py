"""Detects that a model is stuck in a loop, and writes the same text over and over."""

from collections import deque

MAX_PERIOD_CHARS = 2000
"""The longest text whose repetition is detected."""
MIN_LOOP_CHARS = 8000
MIN_LOOP_PIECES = 400
"""A loop must reach both minimums. Legitimate text, such as a table of zeros, hardly ever gets this far."""
CERTAIN_LOOP_CHARS = 64_000
"""A repetition of this length is a loop, however few pieces it came in."""
_CHECK_EVERY_CHARS = 1000


class RepetitionDetector:
    """Keeps the latest output of a model, and checks now and then whether all of that is one text repeated."""

    def __init__(self) -> None:
        self.repeated_text = ""
        """The text that is being repeated, once the repetition has gone on for too long."""
        self._recent: deque[str] = deque()
        self._recent_chars = 0
        self._unchecked_chars = 0

    def add(self, piece: str) -> None:
        self._recent.append(piece)
        self._recent_chars += len(piece)
        self._unchecked_chars += len(piece)
        if self._unchecked_chars < _CHECK_EVERY_CHARS:
            return
        self._unchecked_chars = 0
        while _is_long_enough(self._recent_chars - len(self._recent[0]), len(self._recent) - 1):
            self._recent_chars -= len(self._recent.popleft())
        if _is_long_enough(self._recent_chars, len(self._recent)):
            self.repeated_text = _find_period("".join(self._recent))

    def trim(self, text: str) -> str:
        """Cut the loop off the end of the text. Two repetitions are left, to show what happened."""
        period = len(self.repeated_text)
        last_start = text.rfind(self.repeated_text)
        if not period or last_start < 0:
            return text
        first_start = last_start
        while first_start >= period and text.startswith(self.repeated_text, first_start - period):
            first_start -= period
        return text[: min(first_start + 2 * period, last_start + period)]


def _is_long_enough(chars: int, pieces: int) -> bool:
    return chars >= CERTAIN_LOOP_CHARS or (chars >= MIN_LOOP_CHARS and pieces >= MIN_LOOP_PIECES)


def _find_period(text: str) -> str:
    """Return the stretch of which the whole text is a repetition, or an empty string if there is none."""
    size = text.find(text[:MAX_PERIOD_CHARS], 1, 2 * MAX_PERIOD_CHARS)
    return text[-size:] if size > 0 and text[size:] == text[:-size] else ""
