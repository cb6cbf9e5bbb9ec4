"""Stores a channel's events in the inbox table. The channel acknowledges an event only after that."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.permissions.directory import UserDirectory
from channels.base import ChannelEvent, Decision, Inbound, MessageDeletion, Rating, UndecryptableMessage
from channels.web import GatewayMessage
from storage.engine.database import Database
from storage.queries import inbox, sessions
from storage.records import InboxRow, Person
from storage.schema.columns import to_json

GATEWAY_MESSAGE_KIND = "petition"
_KINDS = {
    Inbound: "message",
    Decision: "decision",
    MessageDeletion: "deletion",
    UndecryptableMessage: "sealed",
    Rating: "rating",
    GatewayMessage: GATEWAY_MESSAGE_KIND,
}
"""The name under which each type of event is stored. Rows and backups hold these names, so they never change."""
_DECODERS: dict[str, TypeAdapter[ChannelEvent]] = {kind: TypeAdapter(event_type) for event_type, kind in _KINDS.items()}


def decode_event(row: InboxRow) -> ChannelEvent | None:
    """Decode the event in an inbox row. Return None if the row cannot be read."""
    try:
        return _DECODERS[row.kind].validate_python(json.loads(row.payload))
    except (ValueError, TypeError, KeyError):
        return None


def inbox_key(account: str, event: ChannelEvent) -> inbox.InboxKey:
    """Return an event's unique key. A second delivery of the event has the same key, and so is not stored."""
    match event:
        case Inbound():
            revision = event.revision
        case Rating():
            revision = repr(event.at)
        case MessageDeletion():
            revision = " ".join(event.files)
        case _:
            revision = ""
    return inbox.InboxKey(account, event.place, event.message, _KINDS[type(event)], revision)


@dataclass(frozen=True)
class StoredInbox:
    """One account's inbox in the database, behind the `Inbox` protocol that its channel uses."""

    account: str
    db: Database
    dispatcher: Dispatcher
    directory: Callable[[], UserDirectory]

    async def accept(self, events: Sequence[ChannelEvent], cursor: str | None = None) -> None:
        """Commit the events together with the channel's sync cursor.

        This write has priority, because the acknowledgement waits for it.
        """
        await self.db.write_with_priority(self._store, events, cursor)

    async def cursor(self) -> str | None:
        return await self.db.read(inbox.cursor, self.account)

    async def live_threads(self, since: float, most: int) -> list[tuple[str, str]]:
        threads = await self.db.read(sessions.recent_threads, self.account, since, most)
        return [(thread.place, thread.root) for thread in threads]

    def admits(self, person: str) -> bool:
        return self.directory().admits(Person(person, person))

    def _store(self, conn: Connection, events: Sequence[ChannelEvent], cursor: str | None) -> None:
        for event in events:
            key = inbox_key(self.account, event)
            if self._is_repeated_send(conn, event):
                inbox.add(conn, key, None, time.time())
            elif inbox.add(conn, key, to_json(event), time.time()):
                self.dispatcher.signal(conn, WakeupTopic.INBOX, self.account)
        if cursor is not None:
            inbox.move_cursor(conn, self.account, cursor)

    def _is_repeated_send(self, conn: Connection, event: ChannelEvent) -> bool:
        """Record the message's `send_id`, and return True if a client has sent a message with that id before."""
        if not (isinstance(event, Inbound) and event.send_id) or event.revision:
            return False
        return not inbox.add(conn, inbox.InboxKey(self.account, event.place, event.send_id, "send"), None, time.time())
