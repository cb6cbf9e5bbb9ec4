"""Warns the people who run the bot of faults that only they can fix."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import structlog
from sqlalchemy import Connection

from agent.declared.scrubbing import Scrubber
from agent.dispatch.contract import Dispatcher, Topic
from agent.dispatch.facts import Warned
from agent.permissions.directory import Directory
from agent.permissions.paging import MOST_PEOPLE
from agent.wording import escape, one_line
from bot.observing.settings import WarningSettings
from storage import outbox, warnings
from storage.columns import new_id
from storage.records import Content, Person, Post, PostKind, Thread

log = structlog.get_logger()

WARNINGS = "warnings"
"""The key of the signal that wakes the forwarder of warnings."""
PLACE = "warnings.place"
"""The subject of a warning that the configured place for warnings does not work."""
WEBHOOK = "warnings.webhook_url"
"""The subject of a warning that the configured webhook for warnings does not work."""
_DIRECT_PREFIX = "warned"
"""Begins the marker of a warning's post to an admin, or to a thread that the fault concerns."""
_PLACE_PREFIX = "relayed"
"""Begins the marker of a warning's post to the place for warnings."""


@dataclass(frozen=True)
class Operators:
    """Logs and stores warnings, and sends them to the admins by DM.

    `bot.monitoring` forwards the stored warnings to the configured place and webhook.
    """

    dispatcher: Dispatcher
    directory: Directory
    accounts: Mapping[str, str]
    """For each platform that has DMs, an account on it."""
    settings: WarningSettings
    scrub: Scrubber

    def warn(self, conn: Connection, subject: str, text: str, now: float, also: Thread | None = None) -> None:
        """Raise a warning in Markdown, and post it in the thread `also` too.

        Warnings with the same subject are sent once in each `quiet_for` period, but logged and counted every time.
        """
        text = self.scrub(text)
        log.error(plain(text), subject=subject)
        warning = warnings.note(conn, subject, text, now)
        self.dispatcher.report(conn, Warned(subject))
        if warning.told_at is not None and now < warning.told_at + self.settings.quiet_for:
            return
        warnings.mark_told(conn, subject, now)
        self.dispatcher.signal(conn, Topic.DUE, WARNINGS)
        if self.settings.dm_admins or subject in (PLACE, WEBHOOK):
            for admin in self.admins():
                self._post(conn, _DIRECT_PREFIX, Thread(self.account_of(admin), ""), warning, now, admin)
        if also and also.place:
            self._post(conn, _DIRECT_PREFIX, also, warning, now)

    def has_unsent_warning(self, conn: Connection) -> bool:
        waiting = (post for account in self.accounts.values() for post in outbox.due(conn, account))
        return any(post.marker.startswith((_DIRECT_PREFIX, _PLACE_PREFIX)) for post in waiting)

    def post_in_place(self, conn: Connection, place: Thread, warning: warnings.Warned, now: float) -> None:
        """Post a stored warning in the configured place for warnings."""
        self._post(conn, _PLACE_PREFIX, place, warning, now)

    def post_refused(self, conn: Connection, post: Post, cause: str, now: float) -> None:
        """Warn that a post was given up. A failed warning never causes another warning that would go the same way."""
        where = post.thread.place or post.private_to or ""
        cause = escape(one_line(self.scrub(cause), 200))
        if post.marker.startswith(_PLACE_PREFIX):
            self.warn(conn, PLACE, f"I can't post in the place for warnings: {cause}.", now)
        elif not post.marker.startswith(_DIRECT_PREFIX):
            self.warn(conn, f"post {where}", f"I gave up on a post to {escape(where)}: {cause}.", now)

    def _post(
        self, conn: Connection, prefix: str, to: Thread, warning: warnings.Warned, now: float, person: str | None = None
    ) -> None:
        repeats = f" That makes {warning.count:,} times." if warning.count > 1 else ""
        content = Content(f"⚠️ {warning.text}{repeats}")
        outbox.add(conn, Post(prefix + new_id(), to, PostKind.NOTICE, content, now, private_to=person))
        self.dispatcher.signal(conn, Topic.OUTBOX, to.account)

    def admins(self) -> list[str]:
        """Return the ids of the admins who can be sent a DM. Someone with several identities is listed once."""
        admin_ids = self.directory.named(self.directory.access.admins)
        by_person = {self.directory.key(Person(admin, "")): admin for admin in admin_ids if self.account_of(admin)}
        return list(by_person.values())[:MOST_PEOPLE]

    def account_of(self, person: str) -> str:
        """Return the account that can send this person a DM, or an empty string."""
        return self.accounts.get(person.partition(":")[0], "")


def plain(markdown: str) -> str:
    return re.sub(r"\\(.)", r"\1", markdown)
