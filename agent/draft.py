"""A reply in the making: deltas gather here, and become a revision no faster than the channel shows them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from agent import wording
from agent.unfinished import settled
from storage.records import Call, Content, Progress, Turn

QUIET_SECONDS = 0.5
"""A step that ends within this time of its first words shows no draft, so a quick answer is one post."""
SLOW_SECONDS = 40.0
"""After this long with no new words, the draft says that the bot is still waiting for the model."""
STILL_WAITING = "*Still waiting for the model…*"


class Draft:
    def __init__(self, turn: Turn, model: str, calls: Sequence[Call], interval: float | None) -> None:
        """`interval` is None where nothing streams."""
        self.marker = turn.reply
        self.turn = turn
        self._so_far = Content(turn.reply_text, f"Working… · {model}", progress=wording.progress(calls))
        self._taken: Content | None = None
        self._interval = interval
        self._quiet = min(QUIET_SECONDS, interval or QUIET_SECONDS)
        self._deltas: list[str] = []
        self._changed, self._held = bool(calls), False
        self._not_before = time.monotonic() + self._quiet if calls else None
        self._last_words_at: float | None = None
        """Set while the draft should say so when the model is slow."""
        self._says_slow = False

    def tell_when_slow(self) -> None:
        self._last_words_at = time.monotonic()

    @property
    def text(self) -> str:
        return "".join(self._deltas)

    def close(self) -> Content:
        """What it has so far. It gives no more revisions."""
        self._changed, self._taken = False, None
        return Content(self._so_far.text or wording.NEEDS_ANSWER)

    @contextmanager
    def held(self) -> Iterator[None]:
        """While a commit may finish the reply."""
        self._held, self._taken = True, None
        try:
            yield
        finally:
            self._held = False

    def follow(self, turn: Turn, stored: str) -> None:
        """Go on from a commit that has stored this much of the text, and may have begun another reply."""
        self._deltas, moved = [self.text[len(stored) :]], turn.reply != self.marker
        self._so_far = replace(self._so_far, text=turn.reply_text, progress=() if moved else self._so_far.progress)
        self.marker, self.turn, self._changed = turn.reply, turn, self._changed and not moved

    def is_latest(self, content: Content) -> bool:
        return content is self._taken

    def show(self, progress: Sequence[Progress]) -> None:
        self._so_far = replace(self._so_far, progress=tuple(progress))
        self.add("")

    def add(self, text: str) -> None:
        self._deltas.append(text)
        self._last_words_at, self._says_slow = self._last_words_at and time.monotonic(), False
        self._changed = True
        self._not_before = self._not_before or time.monotonic() + self._quiet

    def clear(self) -> None:
        self._deltas.clear()
        self._changed = self._taken is not None or self._changed

    def seconds_to_wait(self) -> float | None:
        if self._interval is None:
            return None
        wait = (self._not_before or 0) - time.monotonic()
        return max(wait, 0) if (self._changed and not self._held) or wait > 0 else self._quiet

    def take(self) -> Content | None:
        """The next revision, if one is due."""
        if self._last_words_at and not self._says_slow and time.monotonic() > self._last_words_at + SLOW_SECONDS:
            self._says_slow = self._changed = True
        if self._held or not self._changed or time.monotonic() < (self._not_before or 0):
            return None
        self._changed = False
        text = wording.paragraphs(self._so_far.text, settled(self.text).strip("\n"))
        text = wording.paragraphs(text, STILL_WAITING if self._says_slow else "")
        content = replace(self._so_far, text=text or "…")
        if content == self._taken:
            return None
        self._taken, self._not_before = content, time.monotonic() + (self._interval or 0)
        return content

    def fell_behind(self, revisions: int) -> None:
        """Write less often while the publisher is skipping revisions anyway."""
        self._not_before = time.monotonic() + (self._interval or 0) * min(revisions, 4)
