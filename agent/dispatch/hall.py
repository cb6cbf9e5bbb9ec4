"""Delivers wake-ups and telemetry inside one process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import Bell, Topic
from agent.dispatch.facts import Fact, Observer
from storage.database import after_commit

log = structlog.get_logger()


class Hall:
    """Delivers wake-ups and telemetry events inside one process. Both dispatchers build on it."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        self._listeners: dict[tuple[str, str], set[Bell]] = {}

    def signal(self, conn: Connection, topic: Topic, key: str) -> None:
        after_commit(conn, lambda: self._notify(topic, key))

    def report(self, conn: Connection, event: Fact) -> None:
        def call_observers() -> None:
            for observer in self._observers:
                try:
                    observer(event)
                except Exception:  # An exception would keep the commit's other callbacks from running.
                    log.exception("an observer crashed", fact=type(event).__name__)

        after_commit(conn, call_observers)

    @contextmanager
    def listen(self, key: str, *topics: Topic) -> Iterator[Bell]:
        bell = Bell()
        for topic in topics:
            self._listeners.setdefault((topic, key), set()).add(bell)
        try:
            yield bell
        finally:
            for topic in topics:
                self._listeners[topic, key].remove(bell)
                if not self._listeners[topic, key]:
                    del self._listeners[topic, key]

    def _notify(self, topic: str, key: str) -> None:
        for bell in self._listeners.get((topic, key), ()):
            bell.ring()
