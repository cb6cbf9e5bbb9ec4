"""A short-lived cache of the threads that the backfill has read."""

import time

from channels.base import ChannelEvent, Inbound, MessageDeletion
from channels.slack.api import Json

KEEP_SECONDS = 60.0


class SlackThreadCache:
    """Keeps a thread's messages for a minute, because answering a missed message needs its thread again."""

    def __init__(self) -> None:
        self.changes = 0
        """Counts the edits, deletions and reconnections, each of which may make a thread stale."""
        self._threads: dict[tuple[str, str], tuple[list[Json], float]] = {}

    def put(self, place: str, thread: str, messages: list[Json], changes: int) -> None:
        """Cache a thread. `changes` is the count from before it was read; if that has moved on, nothing is cached."""
        if changes != self.changes:
            return
        now = time.monotonic()
        self._threads = {key: entry for key, entry in self._threads.items() if now < entry[1]}
        self._threads[place, thread] = messages, now + KEEP_SECONDS

    def get(self, place: str, thread: str) -> list[Json] | None:
        messages, until = self._threads.get((place, thread), (None, 0))
        return messages if time.monotonic() < until else None

    def on_event(self, event: ChannelEvent) -> None:
        """Forget what this event makes stale. A deletion does not always name its thread, so it clears everything."""
        if isinstance(event, MessageDeletion) or (isinstance(event, Inbound) and event.revision):
            self.clear()
        elif isinstance(event, Inbound):
            self._threads.pop((event.place, event.thread), None)

    def clear(self) -> None:
        self.changes += 1
        self._threads.clear()
