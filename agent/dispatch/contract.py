"""The `Dispatcher` interface, which links a committed change to the code that must act on it.

Wake-ups carry no data. They only tell a listener to read its rows again, so a lost wake-up delays work and never
loses it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from enum import StrEnum, auto
from typing import Protocol

from sqlalchemy import Connection

from agent.dispatch.facts import Fact
from storage.records import Session

SWEEP_SECONDS = 5.0
"""How often a listener reads its rows without a wake-up, to find changes that another process made."""

Advance = Callable[[str, int | None], Awaitable[None]]
"""Runs a session until it must wait. It takes the session's id and, in a cluster, the queue job that owns it."""


class Topic(StrEnum):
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


class Bell:
    """A signal without data, which tells one listener to read its rows again.

    A notification is remembered until the next `wait` consumes it.
    """

    def __init__(self) -> None:
        self._notified = asyncio.Event()

    def ring(self, *_: object) -> None:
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

    def signal(self, conn: Connection, topic: Topic, key: str) -> None:
        """Wake the listeners of this topic and key after this transaction commits."""

    def report(self, conn: Connection, event: Fact) -> None:
        """Pass the event to this process's telemetry observers after this transaction commits."""

    def listen(self, key: str, *topics: Topic) -> AbstractContextManager[Bell]:
        """Subscribe to the signals for this key, for the length of a `with` block."""

    async def run(self, advance: Advance) -> None:
        """Advance woken sessions until cancelled, beginning with those that an earlier process left unfinished."""

    async def drain(self, seconds: float) -> None:
        """Start no more sessions, and wait this long for the running ones."""
