"""Tells those who run the bot of a fault that only they can mend: in the log, and the admins by DM."""

from collections.abc import Mapping
from dataclasses import dataclass

import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from agent.permissions.directory import Directory
from agent.permissions.paging import MOST_PEOPLE
from storage import outbox, tallies
from storage.columns import new_id
from storage.records import Content, Person, Post, PostKind, Thread

log = structlog.get_logger()

QUIET_SECONDS = 900
"""One subject is posted about at most this often. The log has every time."""


@dataclass(frozen=True)
class Operators:
    dispatcher: Dispatcher
    directory: Directory
    accounts: Mapping[str, str]
    """For each platform that has DMs, an account on it."""

    def warn(self, conn: Connection, subject: str, text: str, now: float, also: Thread | None = None) -> None:
        """`text` is Markdown."""
        log.error(text.replace("\\", ""), subject=subject)
        unsaid, said_at = tallies.take(conn, tally := f"warning {subject}")
        if now < said_at + QUIET_SECONDS:
            return tallies.save(conn, tally, unsaid + 1, said_at)
        tallies.save(conn, tally, 0, now)
        content = Content(f"⚠️ {text}" + f" The log has {unsaid} more since I last said so." * bool(unsaid))
        reachable = (each for each in self.directory.named(self.directory.access.admins) if self._account(each))
        admins = list({self.directory.key(Person(each, "")): each for each in reachable}.values())[:MOST_PEOPLE]
        addresses: list[tuple[Thread, str | None]] = [(Thread(self._account(each), ""), each) for each in admins]
        for thread, person in [*addresses, *([(also, None)] if also and also.place else [])]:
            outbox.add(conn, Post(new_id(), thread, PostKind.NOTICE, content, now, private_to=person))
            self.dispatcher.signal(conn, Topic.OUTBOX, thread.account)
        return None

    def _account(self, person: str) -> str:
        return self.accounts.get(person.partition(":")[0], "")
