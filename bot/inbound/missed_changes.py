"""Finds the edits and deletions that a platform never reported, because the bot was not connected at the time."""

import asyncio
import random
import time
from dataclasses import dataclass, field

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from bot.inbound.stored_inbox import decode_event, inbox_key
from channels.base import ChannelError, ChannelEvent, FindsMissedChanges, Inbound, MessageDeletion, RateLimited, Refused
from storage.engine.database import Database, StorageError
from storage.queries import inbox, stored_messages
from storage.records import Thread
from storage.schema.columns import to_json

log = structlog.get_logger()

RECENT_SECONDS = 7 * 86400
"""Threads that were active this recently are checked first."""
BURST = 4
"""How many threads the background check goes through without a pause."""
PACE_SECONDS = 6.0
"""The pause after each further thread, which leaves most of the platform's rate limit to other work."""
WAIT_SECONDS = 10
"""How long a request waits for the check of its thread."""


@dataclass
class MissedChangeDetector:
    """Compares stored messages with the platform's, and puts each difference into the inbox as an edit or a deletion.

    After each connection, every thread is checked once: before its next request, or else in the background.
    """

    account: str
    channel: FindsMissedChanges
    db: Database
    dispatcher: Dispatcher
    _checked: dict[Thread, float] = field(default_factory=dict)
    """For each thread, the time of the connection after which it was checked."""
    _changed: set[Thread] = field(default_factory=set)
    """The threads whose missed events may still be in the inbox."""
    _swept_connection: float = 0
    """The time of the last connection after which all threads have been checked."""

    async def find_changes_before(self, event: Inbound) -> list[tuple[int, ChannelEvent]]:
        """Check the message's thread. Return its missed events with their inbox ids, which must be handled first."""
        if event.slash or event.revision or event.thread == event.message:
            return []
        thread = Thread(self.account, event.place, event.thread)
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await self._check_thread(thread)
        except (ChannelError, TimeoutError) as error:
            log.warning("can't check a thread for deleted messages yet", place=event.place, cause=str(error))
        waiting = await self.db.read(self._unhandled_changes, thread) if thread in self._changed else []
        self._changed.discard(thread)
        return waiting

    async def run(self) -> None:
        """Check all threads in the background after each new connection."""
        while True:
            connected_at = self.channel.connected_at()
            if connected_at > self._swept_connection:
                try:
                    await self._check_all_threads(connected_at)
                except (ChannelError, StorageError) as error:
                    log.warning("checking for deleted messages has to wait", account=self.account, cause=str(error))
                    await asyncio.sleep(error.seconds if isinstance(error, RateLimited) else 5 * PACE_SECONDS)
            await asyncio.sleep(0.5)

    async def _check_all_threads(self, connected_at: float) -> None:
        """Check recent threads first. Shuffle the rest, so that frequent reconnections leave none out for ever."""
        found = await self.db.read(stored_messages.threads, self.account, connected_at)
        recent = [thread for thread, at in found if at > time.time() - RECENT_SECONDS]
        older = [thread for thread, _ in found[len(recent) :]]
        random.shuffle(older)
        unchecked = [thread for thread in (*recent, *older) if self._checked.get(thread) != connected_at]
        for number, thread in enumerate(unchecked):
            if self.channel.connected_at() != connected_at:
                return
            await self._check_thread(thread)
            await asyncio.sleep(PACE_SECONDS if number >= BURST else 0)
        self._swept_connection = connected_at

    async def _check_thread(self, thread: Thread) -> None:
        connected_at = self.channel.connected_at()
        stored = {}
        if connected_at not in (self._swept_connection, self._checked.get(thread)):
            stored = await self.db.read(stored_messages.of_thread, thread, connected_at)
        found = []
        try:
            if stored:
                found = await self.channel.missed_changes(thread.place, thread.root, stored)
        except Refused as refusal:  # For example, the bot has left the place.
            log.info("can't check a thread for deleted messages", place=thread.place, cause=str(refusal))
        if found:
            await self.db.write(self._store, found)
            self._changed.add(thread)
        if stored:
            self._checked[thread] = connected_at

    def _store(self, conn: Connection, found: list[MessageDeletion | Inbound]) -> None:
        for event in found:
            inbox.add(conn, inbox_key(self.account, event), to_json(event), time.time())
        self.dispatcher.signal(conn, WakeupTopic.INBOX, self.account)

    def _unhandled_changes(self, conn: Connection, thread: Thread) -> list[tuple[int, ChannelEvent]]:
        """Return the thread's unhandled missed events, including those that the background check has just found."""
        events = ((row.id, decode_event(row)) for row in inbox.unhandled(conn, self.account))
        return [
            (inbox_id, event)
            for inbox_id, event in events
            if event and (event.place, event.thread) == (thread.place, thread.root) and _is_missed(event)
        ]


def _is_missed(event: ChannelEvent) -> bool:
    """Whether the event is a deletion, or an edit that was found after an outage."""
    if isinstance(event, Inbound):
        return event.overtaken and bool(event.revision)
    return isinstance(event, MessageDeletion)
