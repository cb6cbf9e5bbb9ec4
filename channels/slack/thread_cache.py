"""The threads that catching up has just read. Answering a missed message needs its thread again, a moment later."""

import time

from channels.base import ChannelEvent, Inbound, MessageDeletion
from channels.slack.api import Json

KEEP_SECONDS = 60.0


class SlackThreadCache:
    def __init__(self) -> None:
        self.changes = 0
        """Counts the edits, deletions and reconnections, each of which may make a thread stale."""
        self._threads: dict[tuple[str, str], tuple[list[Json], float]] = {}

    def put(self, place: str, thread: str, messages: list[Json], changes: int) -> None:
        """`changes` is the count from before the thread was read."""
        if changes != self.changes:
            return
        now = time.monotonic()
        self._threads = {key: kept for key, kept in self._threads.items() if now < kept[1]}
        self._threads[place, thread] = messages, now + KEEP_SECONDS

    def get(self, place: str, thread: str) -> list[Json] | None:
        messages, until = self._threads.get((place, thread), (None, 0))
        return messages if time.monotonic() < until else None

    def on_event(self, event: ChannelEvent) -> None:
        """Forgets what this event makes stale. A deletion does not always say in which thread it was."""
        if isinstance(event, MessageDeletion) or (isinstance(event, Inbound) and event.revision):
            self.clear()
        elif isinstance(event, Inbound):
            self._threads.pop((event.place, event.thread), None)

    def clear(self) -> None:
        self.changes += 1
        self._threads.clear()
