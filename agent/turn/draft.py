"""The draft of a reply, which shows the model's text while it is still being streamed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from agent.turn.partial_markdown import stable_prefix
from agent.util import reply_texts
from agent.util.formatting import paragraphs
from agent.util.reply_texts import EMPTY_DRAFT
from storage.records import CallProgress, PostContent, ToolCall, Turn

QUIET_SECONDS = 0.5
"""A step that ends within this time of its first words shows no draft, so that a quick answer is a single post."""
SLOW_SECONDS = 40.0
"""After this long with no new words, the draft says that the bot is still waiting for the model."""
STILL_WAITING = "*Still waiting for the model…*"


class ReplyDraft:
    """Collects the text that one step streams, and turns it into revisions no faster than the platform shows them.

    It does no I/O. `StepExecutor` asks it when the next revision is due, and writes that to the outbox.
    """

    def __init__(self, turn: Turn, model: str, calls: Sequence[ToolCall], interval: float | None) -> None:
        """`interval` is the least time between two revisions, or None if no drafts are shown."""
        self.marker = turn.reply
        self.turn = turn
        self._interval = interval
        self._initial_delay = min(QUIET_SECONDS, interval or QUIET_SECONDS)
        self._stored = PostContent(turn.reply_text, f"Working… · {model}", progress=reply_texts.progress_lines(calls))
        self._streamed: list[str] = []
        self._last_revision: PostContent | None = None
        self._changed = bool(calls)
        self._suspended = False
        self._not_before = time.monotonic() + self._initial_delay if calls else None
        self._last_words_at: float | None = None
        """When the model last sent text. It is tracked only after `announce_when_slow`."""
        self._says_slow = False

    @property
    def text(self) -> str:
        """The streamed text that no commit has stored yet."""
        return "".join(self._streamed)

    # Changing the content

    def add(self, text: str) -> None:
        self._streamed.append(text)
        if self._last_words_at:
            self._last_words_at = time.monotonic()
        self._says_slow = False
        self._changed = True
        self._not_before = self._not_before or time.monotonic() + self._initial_delay

    def clear(self) -> None:
        """Discard the streamed text, because the model's answer starts again."""
        self._streamed.clear()
        if self._last_revision is not None:
            self._changed = True

    def set_progress(self, progress: Sequence[CallProgress]) -> None:
        self._stored = replace(self._stored, progress=tuple(progress))
        self.add("")

    def announce_when_slow(self) -> None:
        """From now on, add a line to the draft whenever the model has sent nothing for `SLOW_SECONDS`."""
        self._last_words_at = time.monotonic()

    # Taking revisions

    def seconds_to_wait(self) -> float | None:
        """Return how long to wait before the next call of `take_revision`. None if there will never be a revision."""
        if self._interval is None:
            return None
        remaining = (self._not_before or 0) - time.monotonic()
        if remaining > 0:
            return remaining
        return 0 if self._changed and not self._suspended else self._initial_delay

    def take_revision(self) -> PostContent | None:
        """Return the next revision, if one is due."""
        if self._last_words_at and not self._says_slow and time.monotonic() > self._last_words_at + SLOW_SECONDS:
            self._says_slow = True
            self._changed = True
        if self._suspended or not self._changed or time.monotonic() < (self._not_before or 0):
            return None
        self._changed = False
        streamed = stable_prefix(self.text).strip("\n")
        text = paragraphs(self._stored.text, streamed, STILL_WAITING if self._says_slow else "")
        content = replace(self._stored, text=text or EMPTY_DRAFT)
        if content == self._last_revision:
            return None
        self._last_revision = content
        self._not_before = time.monotonic() + (self._interval or 0)
        return content

    def is_latest(self, content: PostContent) -> bool:
        """Whether a revision that was taken earlier may still be written."""
        return content is self._last_revision

    def slow_down(self, revisions_behind: int) -> None:
        """Write less often while the publisher is behind, because it would skip the revisions anyway."""
        self._not_before = time.monotonic() + (self._interval or 0) * min(revisions_behind, 4)

    # Commits in the middle of a step

    def close(self) -> PostContent:
        """Cancel the pending revision, and return the stored text as the reply's final content."""
        self._changed = False
        self._last_revision = None
        return PostContent(self._stored.text or reply_texts.NEEDS_ANSWER)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Give no revisions during a commit that may close the reply."""
        self._suspended = True
        self._last_revision = None
        try:
            yield
        finally:
            self._suspended = False

    def continue_after_commit(self, turn: Turn, stored_text: str) -> None:
        """Catch up with a commit that has stored this much of the streamed text, and may have begun a new reply."""
        self._streamed = [self.text[len(stored_text) :]]
        self._stored = replace(self._stored, text=turn.reply_text)
        if turn.reply != self.marker:
            self._stored = replace(self._stored, progress=())
            self._changed = False
        self.marker = turn.reply
        self.turn = turn
