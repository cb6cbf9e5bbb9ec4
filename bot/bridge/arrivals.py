"""Stage 1: stores a channel's events in the inbox table. The channel acknowledges an event only after that."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from agent.permissions.directory import Directory
from channels.contract import Decision, Deletion, Event, Inbound, Rating, Sealed
from channels.web import Petition
from storage import inbox, sessions
from storage.columns import to_json
from storage.database import Database
from storage.records import Arrival, Person

PETITION = "petition"
_KINDS = {
    Inbound: "message",
    Decision: "decision",
    Deletion: "deletion",
    Sealed: "sealed",
    Rating: "rating",
    Petition: PETITION,
}
"""The name under which each type of event is stored."""
_DECODERS: dict[str, TypeAdapter[Event]] = {kind: TypeAdapter(event_type) for event_type, kind in _KINDS.items()}


def event_of(row: Arrival) -> Event | None:
    """Decode the event in an inbox row. Return None if the row cannot be read."""
    try:
        return _DECODERS[row.kind].validate_python(json.loads(row.payload))
    except (ValueError, TypeError, KeyError):
        return None


def key_of(account: str, event: Event) -> inbox.Key:
    """Return an event's unique key. A second delivery of the event has the same key, and so is not stored."""
    match event:
        case Inbound():
            revision = event.revision
        case Rating():
            revision = repr(event.at)
        case Deletion():
            revision = " ".join(event.files)
        case _:
            revision = ""
    return inbox.Key(account, event.place, event.message, _KINDS[type(event)], revision)


@dataclass(frozen=True)
class StoredInbox:
    """One account's inbox in the database, behind the `Inbox` protocol that its channel uses."""

    account: str
    db: Database
    dispatcher: Dispatcher
    directory: Callable[[], Directory]

    async def accept(self, events: Sequence[Event], cursor: str | None = None) -> None:
        """Commit the events together with the channel's sync cursor. This goes first, since an ack waits for it."""
        await self.db.write_with_priority(self._store, events, cursor)

    async def cursor(self) -> str | None:
        return await self.db.read(inbox.cursor, self.account)

    async def live_threads(self, since: float, most: int) -> list[tuple[str, str]]:
        threads = await self.db.read(sessions.live_threads, self.account, since, most)
        return [(thread.place, thread.root) for thread in threads]

    def admits(self, person: str) -> bool:
        return self.directory().admits(Person(person, person))

    def _store(self, conn: Connection, events: Sequence[Event], cursor: str | None) -> None:
        for event in events:
            key = key_of(self.account, event)
            if self._is_repeated_send(conn, event):
                inbox.add(conn, key, None, time.time())
            elif inbox.add(conn, key, to_json(event), time.time()):
                self.dispatcher.signal(conn, Topic.INBOX, self.account)
        if cursor is not None:
            inbox.move_cursor(conn, self.account, cursor)

    def _is_repeated_send(self, conn: Connection, event: Event) -> bool:
        """Record the message's `send_id`, and return True if a client has sent a message with that id before."""
        if not (isinstance(event, Inbound) and event.send_id) or event.revision:
            return False
        return not inbox.add(conn, inbox.Key(self.account, event.place, event.send_id, "send"), None, time.time())
