"""Shows drafts through Slack's own streaming API, which can only append.

A stream only carries drafts: its message always ends with an ordinary edit that has the whole text. So whatever happens
to a stream, continuing with edits loses nothing and repeats nothing.
"""

import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from channels.base import Post, ProgressLine, RateLimited, Refused, Unreachable
from channels.formatting.maths.unicode_text import text_with_unicode_maths
from channels.slack import blocks
from channels.slack.api import Json, SlackApi
from channels.slack.status_indicator import SlackStatusIndicator

MAX_BYTES = 9_000
"""Lower than for an ordinary message, because task cards count towards a streamed message's size."""
LIFE_SECONDS = 240
"""Slack closes a stream after about five minutes, however busy it is."""
STARTS_PER_MINUTE = 15
"""Each stream must be stopped before its answer is final, and Slack allows 20 stops a minute."""
_STATUS = {"pending": "pending", "running": "in_progress", "done": "complete", "failed": "error"}


@dataclass
class _Stream:
    """What an open stream has been sent so far, and until when it can be used."""

    until: float
    text: str = ""
    tasks: set[ProgressLine] = field(default_factory=set)

    def chunks_up_to(self, post: Post) -> list[Json]:
        """Return the chunks that bring the stream up to this draft."""
        new_text = _appendable(post).removeprefix(self.text)
        chunks = [{"type": "markdown_text", "text": new_text}] if new_text else []
        chunks += [
            {
                "type": "task_update",
                "id": task.key,
                "title": blocks.neutralise_mentions_and_images(task.label),
                "status": _STATUS[task.state],
            }
            for task in post.progress
            if task not in self.tasks
        ]
        return chunks

    def mark_sent(self, post: Post) -> None:
        self.text = _appendable(post)
        self.tasks = set(post.progress)


def _appendable(post: Post) -> str:
    """Return the part of a draft that later drafts will begin with.

    A final code fence is left out, because it may only close a code block that is still growing.
    """
    text = text_with_unicode_maths(post, growing=True)
    return (
        "" if text == "…" else re.sub(r"\n[ \t>]*(`{3,}|~{3,})\s*\Z", "", blocks.neutralise_partial_text(text)).rstrip()
    )


class SlackStreams:
    """Starts, extends and stops the streams of one account."""

    def __init__(self, api: SlackApi, indicator: SlackStatusIndicator) -> None:
        self._indicator = indicator
        self._api = api
        self._open: dict[tuple[str, str], _Stream] = {}
        self._starts: deque[float] = deque(maxlen=STARTS_PER_MINUTE)

    async def start(self, post: Post, team: str) -> str | None:
        """Start a stream and return its `ts`. Return None if the draft has to be an ordinary message."""
        now = time.monotonic()
        if len(self._starts) == STARTS_PER_MINUTE and now < self._starts[0] + 60:
            return None
        self._starts.append(now)
        stream = _Stream(now + LIFE_SECONDS)
        # A stream takes no metadata, so its marker comes first, in a block.
        head = {"type": "blocks", "blocks": [blocks.marker_block(post), *blocks.control_blocks(post)]}
        try:
            started = await self._api.call(
                "chat_startStream",
                channel=post.place,
                thread_ts=post.thread,
                recipient_user_id=post.requester.removeprefix("slack:"),
                recipient_team_id=team,
                chunks=[head, *stream.chunks_up_to(post)],
            )
        except (RateLimited, Refused):
            return None
        stream.mark_sent(post)
        self._open[post.place, started["ts"]] = stream
        return str(started["ts"])

    async def extend(self, ts: str, post: Post) -> bool:
        """Append what is new in the draft.

        Return False, and end the stream, if the message has to be edited instead.
        """
        if not (stream := self._open.get((post.place, ts))):
            return False
        if post.draft and time.monotonic() < stream.until and _appendable(post).startswith(stream.text):
            try:
                if chunks := stream.chunks_up_to(post):
                    await self._api.call("chat_appendStream", channel=post.place, ts=ts, chunks=chunks)
                stream.mark_sent(post)
                return True
            except (Refused, Unreachable):
                stream.until = 0  # Nobody knows whether the text arrived, so nothing more can be appended.
        await self.stop(ts, post)
        return False

    async def stop(self, ts: str, post: Post) -> None:
        # Without a status, Slack treats the end of a stream as the end of the work.
        status = self._indicator.status_of(post.place, post.thread)
        with suppress(Refused):  # Slack or a person may have stopped it first.
            await self._api.call("chat_stopStream", channel=post.place, ts=ts, session_status=status)
        self.forget(post.place, ts)

    def forget(self, place: str, ts: str) -> None:
        self._open.pop((place, ts), None)
