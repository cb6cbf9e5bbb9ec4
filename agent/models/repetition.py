"""Sees when a model has got stuck, and writes the same thing over and over."""

from collections import deque

LONGEST_LAP = 2000
ENOUGH_CHARS, ENOUGH_PIECES = 8000, 400
"""A run must have both. Honest text, such as a table of zeros, hardly gets this far."""
ENOUGH_CHARS_ALONE = 64_000
_LOOK_EVERY = 1000


class Repetition:
    def __init__(self) -> None:
        self.lap = ""
        """What is being repeated, once that has gone on for too long."""
        self._recent: deque[str] = deque()
        self._chars = self._unseen = 0

    def add(self, piece: str) -> None:
        self._recent.append(piece)
        self._chars += len(piece)
        self._unseen += len(piece)
        if self._unseen < _LOOK_EVERY:
            return
        self._unseen = 0
        while self._is_enough(self._chars - len(self._recent[0]), len(self._recent) - 1):
            self._chars -= len(self._recent.popleft())
        if self._is_enough(self._chars, len(self._recent)):
            self.lap = _lap("".join(self._recent))

    def without_the_run(self, text: str) -> str:
        """Two laps are left, to show what happened."""
        size, end = len(self.lap), text.rfind(self.lap)
        if not size or end < 0:
            return text
        start = end
        while start >= size and text.startswith(self.lap, start - size):
            start -= size
        return text[: min(start + 2 * size, end + size)]

    @staticmethod
    def _is_enough(chars: int, pieces: int) -> bool:
        return chars >= ENOUGH_CHARS_ALONE or (chars >= ENOUGH_CHARS and pieces >= ENOUGH_PIECES)


def _lap(text: str) -> str:
    size = text.find(text[:LONGEST_LAP], 1, 2 * LONGEST_LAP)
    return text[-size:] if size > 0 and text[size:] == text[:-size] else ""
