"""Shows drafts through Slack's own streaming, which can only append.

A stream is a way to draft, never the record: its message ends in an ordinary edit with the whole text. So whatever
befalls a stream, going on by edits loses and doubles nothing.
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
"""Task cards count towards a streamed message's size."""
LIFE_SECONDS = 240
"""Slack closes a stream after about five minutes, however busy it is."""
STARTS_PER_MINUTE = 15
"""Each must be stopped before its answer is final, and Slack allows 20 stops a minute."""
_STATUS = {"pending": "pending", "running": "in_progress", "done": "complete", "failed": "error"}


@dataclass
class _Stream:
    until: float
    text: str = ""
    tasks: set[ProgressLine] = field(default_factory=set)

    def chunks_up_to(self, post: Post) -> list[Json]:
        new = _appendable(post).removeprefix(self.text)
        changed = (task for task in post.progress if task not in self.tasks)
        return [{"type": "markdown_text", "text": new}] * bool(new) + [
            {"type": "task_update", "id": task.key, "title": blocks.disarm(task.label), "status": _STATUS[task.state]}
            for task in changed
        ]

    def reached(self, post: Post) -> None:
        self.text, self.tasks = _appendable(post), set(post.progress)


def _appendable(post: Post) -> str:
    """Without a last fence, which may only stand in for the end of a code block that goes on."""
    text = text_with_unicode_maths(post, growing=True)
    return "" if text == "…" else re.sub(r"\n[ \t>]*(`{3,}|~{3,})\s*\Z", "", blocks.disarm_growing(text)).rstrip()


class SlackStreams:
    def __init__(self, api: SlackApi, signs: SlackStatusIndicator) -> None:
        self._signs = signs
        self._api = api
        self._open: dict[tuple[str, str], _Stream] = {}
        self._starts: deque[float] = deque(maxlen=STARTS_PER_MINUTE)

    async def start(self, post: Post, team: str) -> str | None:
        """None if the draft has to be an ordinary post."""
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
        stream.reached(post)
        self._open[post.place, started["ts"]] = stream
        return str(started["ts"])

    async def extend(self, ts: str, post: Post) -> bool:
        """False if the message has to be edited instead. Its stream is then over."""
        if not (stream := self._open.get((post.place, ts))):
            return False
        if post.draft and time.monotonic() < stream.until and _appendable(post).startswith(stream.text):
            try:
                if chunks := stream.chunks_up_to(post):
                    await self._api.call("chat_appendStream", channel=post.place, ts=ts, chunks=chunks)
                stream.reached(post)
                return True
            except (Refused, Unreachable):
                stream.until = 0  # It may hold the text or not, so nothing more can be appended.
        await self.stop(ts, post)
        return False

    async def stop(self, ts: str, post: Post) -> None:
        # Unless it is told otherwise, Slack takes a stream's end for the end of the work.
        status = self._signs.status_of(post.place, post.thread)
        with suppress(Refused):  # Slack or a person may have stopped it first.
            await self._api.call("chat_stopStream", channel=post.place, ts=ts, session_status=status)
        self.forget(post.place, ts)

    def forget(self, place: str, ts: str) -> None:
        self._open.pop((place, ts), None)
