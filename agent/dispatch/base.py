"""The `Dispatcher` interface, which links a committed change to the code that must act on it.

Wake-ups carry no data. They only tell a listener to read its rows again, so a lost wake-up delays work and never
loses it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import StrEnum, auto
from typing import Protocol

import structlog
from sqlalchemy import Connection

from agent.dispatch.telemetry import TelemetryEvent, TelemetryObserver
from storage.engine.database import after_commit
from storage.records import Session

SWEEP_SECONDS = 5.0
"""How often a listener reads its rows without a wake-up, to find changes that another process made."""

AdvanceSession = Callable[[str, int | None], Awaitable[None]]
"""Runs a session until it must wait. It takes the session's id and, in a cluster, the queue job that owns it."""


class WakeupTopic(StrEnum):
    """What a wake-up is about. A listener subscribes to a topic together with a key, such as an account's name."""

    INBOX = auto()
    """An account has a new event in its inbox."""
    HANDLED = auto()
    """One of an account's inbox events has been handled."""
    SESSION = auto()
    """Something happened that may interrupt a session's running step."""
    WORK = auto()
    """One of an account's sessions has started or stopped working."""
    OUTBOX = auto()
    """An account has a post to send or to edit."""
    DUE = auto()
    """The background worker that the key names has work: runs, jobs, callbacks, chores or warnings."""
    RUN = auto()
    """A run has ended."""
    REFERRAL = auto()
    """Another replica has sent a request for an account, or has answered such a request."""


class Wakeup:
    """A signal without data, which tells one listener to read its rows again.

    A notification is remembered until the next `wait` consumes it.
    """

    def __init__(self) -> None:
        self._notified = asyncio.Event()

    def notify(self, *_: object) -> None:
        """Wake the listener. Arguments are ignored, so that this can serve as a callback."""
        self._notified.set()

    async def wait(self, seconds: float | None) -> bool:
        """Wait for a notification. Return False if the time ran out first."""
        try:
            async with asyncio.timeout(seconds):
                await self._notified.wait()
        except TimeoutError:
            return False
        self._notified.clear()
        return True


class Dispatcher(Protocol):
    """Runs sessions, and delivers wake-ups and telemetry after a commit.

    `LocalDispatcher` implements it for one process, and `ClusterDispatcher` for replicas on PostgreSQL.
    """

    draining: bool
    """Whether the process is shutting down."""

    def wake(self, conn: Connection, session: Session, at: float | None = None) -> None:
        """Have the session advanced after this transaction commits, or at the later time `at`."""

    def signal(self, conn: Connection, topic: WakeupTopic, key: str) -> None:
        """Wake the listeners of this topic and key after this transaction commits."""

    def report(self, conn: Connection, event: TelemetryEvent) -> None:
        """Pass the event to this process's telemetry observers after this transaction commits."""

    def listen(self, key: str, *topics: WakeupTopic) -> AbstractContextManager[Wakeup]:
        """Subscribe to the signals for this key, for the length of a `with` block."""

    async def run(self, advance: AdvanceSession) -> None:
        """Advance woken sessions until cancelled, beginning with those that an earlier process left unfinished."""

    async def drain(self, seconds: float) -> None:
        """Start no more sessions, and wait this long for the running ones."""


log = structlog.get_logger()


class EventBus:
    """Delivers wake-ups and telemetry events inside one process. Both dispatchers build on it."""

    def __init__(self, observers: Sequence[TelemetryObserver]) -> None:
        self._observers = observers
        self._listeners: dict[tuple[str, str], set[Wakeup]] = {}

    def signal(self, conn: Connection, topic: WakeupTopic, key: str) -> None:
        after_commit(conn, lambda: self._notify(topic, key))

    def report(self, conn: Connection, event: TelemetryEvent) -> None:
        def call_observers() -> None:
            for observer in self._observers:
                try:
                    observer(event)
                except Exception:  # An exception would keep the commit's other callbacks from running.
                    log.exception("an observer crashed", fact=type(event).__name__)

        after_commit(conn, call_observers)

    @contextmanager
    def listen(self, key: str, *topics: WakeupTopic) -> Iterator[Wakeup]:
        wakeup = Wakeup()
        for topic in topics:
            self._listeners.setdefault((topic, key), set()).add(wakeup)
        try:
            yield wakeup
        finally:
            for topic in topics:
                self._listeners[topic, key].remove(wakeup)
                if not self._listeners[topic, key]:
                    del self._listeners[topic, key]

    def _notify(self, topic: str, key: str) -> None:
        for wakeup in self._listeners.get((topic, key), ()):
            wakeup.notify()
