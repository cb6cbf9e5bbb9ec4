"""The messages that have reached a session and that no turn has read yet."""

from collections.abc import Iterator
from dataclasses import replace

from sqlalchemy import Connection

from storage.queries import inputs
from storage.records import InputMode, PendingMessage, Person


class PendingInputs:
    """A session's unread messages, oldest first, for the length of one transaction. Changes are stored at once."""

    def __init__(self, conn: Connection, session_id: str) -> None:
        self._conn = conn
        self._session_id = session_id
        self._unread = inputs.unread(conn, session_id)

    def __iter__(self) -> Iterator[PendingMessage]:
        """Iterate over a copy, so that the loop may remove messages."""
        return iter(list(self._unread))

    @property
    def needing_response(self) -> list[PendingMessage]:
        """The messages that are more than context."""
        return [message for message in self._unread if message.mode is not InputMode.CONTEXT]

    @property
    def steers(self) -> list[PendingMessage]:
        """The messages that steer a running turn."""
        return [message for message in self._unread if message.steers]

    @property
    def reports(self) -> list[PendingMessage]:
        """The reports of subagents."""
        return [message for message in self._unread if message.mode is InputMode.REPORT]

    def joining_turn_of(self, requester: Person) -> list[PendingMessage]:
        """Return the messages that a running turn takes on: steers, reports, and its own requester's further events."""
        return [
            message
            for message in self._unread
            if message.steers
            or message.mode is InputMode.REPORT
            or (message.mode is InputMode.EVENT and message.author == requester)
        ]

    def before(self, message: PendingMessage) -> list[PendingMessage]:
        return self._unread[: self._unread.index(message)]

    def add(self, message: PendingMessage) -> None:
        inputs.add(self._conn, self._session_id, message)
        self._unread = inputs.unread(self._conn, self._session_id)

    def remove(self, message: PendingMessage) -> None:
        inputs.remove(self._conn, message.id)
        self._unread.remove(message)

    def take_urgent_steers(self) -> list[PendingMessage]:
        """Return the steers sent with `!now`. Each interrupts the turn once, and is a plain steer from then on."""
        urgent = [message for message in self._unread if message.mode is InputMode.NOW]
        for message in urgent:
            self._set_mode(message, InputMode.PLAIN)
        return urgent

    def keep_reports_as_context(self) -> None:
        """Keep the subagents' reports for the next turn to read, but let none of them begin a turn."""
        for report in self.reports:
            self._set_mode(report, InputMode.CONTEXT)

    def _set_mode(self, message: PendingMessage, mode: InputMode) -> None:
        inputs.set_mode(self._conn, message.id, mode)
        self._unread[self._unread.index(message)] = replace(message, mode=mode)
