"""Notices the edits and deletions that a platform did not tell of, because the bot was not connected."""

import asyncio
import random
import time
from dataclasses import dataclass, field

import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from bot.bridge.arrivals import event_of, key_of
from channels.contract import ChannelError, Deletion, Event, Inbound, MissesChanges, RateLimited, Refused
from storage import inbox, sources
from storage.columns import to_json
from storage.database import Database, StorageError
from storage.records import Thread

log = structlog.get_logger()

RECENT_SECONDS = 7 * 86400
BURST, PACE_SECONDS = 4, 6.0
"""After the first few threads one is checked every so often, which leaves most of the rate limit to others."""
WAIT_SECONDS = 10
"""How long a request waits for the check of its thread."""


@dataclass
class MissedChanges:
    """After each connection, every thread is checked once: before its next request, or else in the background."""

    account: str
    channel: MissesChanges
    db: Database
    dispatcher: Dispatcher
    _checked: dict[Thread, float] = field(default_factory=dict)
    """For each thread, the time of the connection after which it was checked."""
    _changed: set[Thread] = field(default_factory=set)
    """The threads whose missed events may still be in the inbox."""
    _swept: float = 0

    async def before(self, event: Inbound) -> list[tuple[int, Event]]:
        """The missed events of this message's thread, with their inbox rows, which have to be handled first."""
        if event.slash or event.revision or event.thread == event.message:
            return []
        thread = Thread(self.account, event.place, event.thread)
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await self._check(thread)
        except (ChannelError, TimeoutError) as error:
            log.warning("can't check a thread for deleted messages yet", place=event.place, cause=str(error))
        waiting = await self.db.read(self._waiting, thread) if thread in self._changed else []
        self._changed.discard(thread)
        return waiting

    async def run(self) -> None:
        while True:
            if (connected_at := self.channel.connected_at()) > self._swept:
                try:
                    await self._sweep(connected_at)
                except (ChannelError, StorageError) as error:
                    log.warning("checking for deleted messages has to wait", account=self.account, cause=str(error))
                    await asyncio.sleep(error.seconds if isinstance(error, RateLimited) else 5 * PACE_SECONDS)
            await asyncio.sleep(0.5)

    async def _sweep(self, connected_at: float) -> None:
        """Recent threads come first. The rest are shuffled, so that frequent reconnections leave none out for ever."""
        found = await self.db.read(sources.threads, self.account, connected_at)
        recent = [thread for thread, at in found if at > time.time() - RECENT_SECONDS]
        older = [thread for thread, _ in found[len(recent) :]]
        waiting = [
            each for each in (*recent, *random.sample(older, len(older))) if self._checked.get(each) != connected_at
        ]
        for number, thread in enumerate(waiting):
            if self.channel.connected_at() != connected_at:
                return
            await self._check(thread)
            await asyncio.sleep(PACE_SECONDS if number >= BURST else 0)
        self._swept = connected_at

    async def _check(self, thread: Thread) -> None:
        connected_at = self.channel.connected_at()
        stored = {}
        if connected_at not in (self._swept, self._checked.get(thread)):
            stored = await self.db.read(sources.of_thread, thread, connected_at)
        found = []
        try:
            if stored:
                found = await self.channel.changes(thread.place, thread.root, stored)
        except Refused as refusal:  # As for a place that the bot has left.
            log.info("can't check a thread for deleted messages", place=thread.place, cause=str(refusal))
        if found:
            await self.db.write(self._store, found)
            self._changed.add(thread)
        if stored:
            self._checked[thread] = connected_at

    def _store(self, conn: Connection, found: list[Deletion | Inbound]) -> None:
        for event in found:
            inbox.add(conn, key_of(self.account, event), to_json(event), time.time())
        self.dispatcher.signal(conn, Topic.INBOX, self.account)

    def _waiting(self, conn: Connection, thread: Thread) -> list[tuple[int, Event]]:
        """With those that the background check has found just now."""
        events = ((each.id, event_of(each)) for each in inbox.unhandled(conn, self.account))
        return [
            (key, event)
            for key, event in events
            if event and (event.place, event.thread) == (thread.place, thread.root) and _is_missed(event)
        ]


def _is_missed(event: Event) -> bool:
    return isinstance(event, Deletion) or (isinstance(event, Inbound) and event.overtaken and bool(event.revision))
