"""The inbox as a channel sees it, and events as the inbox holds them."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from agent.permissions.directory import Directory
from channels.contract import Decision, Event, Inbound
from storage import inbox
from storage.columns import values_of
from storage.database import Database
from storage.records import Arrival, Person

_TYPES: dict[str, type[Event]] = {"message": Inbound, "decision": Decision}
_KINDS = {event_type: kind for kind, event_type in _TYPES.items()}


def event_of(arrival: Arrival) -> Event | None:
    """None for a row that can't be read."""
    try:
        return _TYPES[arrival.kind](**json.loads(arrival.payload))
    except (ValueError, TypeError, KeyError):
        return None


@dataclass(frozen=True)
class StoredInbox:
    account: str
    db: Database
    dispatcher: Dispatcher
    directory: Directory

    async def accept(self, events: Sequence[Event], cursor: str | None = None) -> None:
        await self.db.write(self._store, events, cursor)

    async def cursor(self) -> str | None:
        return await self.db.read(inbox.cursor, self.account)

    def admits(self, person: str) -> bool:
        return self.directory.admits(Person(person, person))

    def _store(self, conn: Connection, events: Sequence[Event], cursor: str | None) -> None:
        for event in events:
            key = inbox.Key(self.account, event.place, event.message, _KINDS[type(event)])
            if inbox.add(conn, key, json.dumps(values_of(event)), time.time()):
                self.dispatcher.signal(conn, Topic.INBOX, self.account)
        if cursor is not None:
            inbox.move_cursor(conn, self.account, cursor)
