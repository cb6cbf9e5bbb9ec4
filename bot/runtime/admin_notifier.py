"""Warns the people who run the bot of faults that only they can fix."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import Dispatcher, WakeupTopic
from agent.dispatch.telemetry import WarningRaised
from agent.permissions.approvals.notifier import MAX_NOTIFIED_PEOPLE
from agent.permissions.directory import UserDirectory
from agent.util.formatting import escape_markdown, one_line
from agent.util.secret_redactor import SecretRedactor
from bot.config.monitoring import WarningSettings
from storage.queries import outbox, warnings
from storage.records import OutboxEntry, Person, PostContent, PostKind, Thread
from storage.schema.columns import new_id

log = structlog.get_logger()

WARNINGS_KEY = "warnings"
"""The key of the signal that wakes the forwarder of warnings."""
PLACE_SUBJECT = "warnings.place"
"""The subject of a warning that the configured place for warnings does not work."""
WEBHOOK_SUBJECT = "warnings.webhook_url"
"""The subject of a warning that the configured webhook for warnings does not work."""
_DIRECT_PREFIX = "warned"
"""Begins the marker of a warning's post to an admin, or to a thread that the fault concerns."""
_PLACE_PREFIX = "relayed"
"""Begins the marker of a warning's post to the place for warnings."""


@dataclass(frozen=True)
class AdminNotifier:
    """Logs and stores warnings, and sends them to the admins by DM.

    `bot.monitoring` forwards the stored warnings to the configured place and webhook.
    """

    dispatcher: Dispatcher
    directory: UserDirectory
    accounts: Mapping[str, str]
    """For each platform that has DMs, an account on it."""
    settings: WarningSettings
    scrub: SecretRedactor

    def warn(self, conn: Connection, subject: str, text: str, now: float, also: Thread | None = None) -> None:
        """Raise a warning in Markdown, and post it in the thread `also` too.

        Warnings with the same subject are sent once in each `quiet_for` period, but logged and counted every time.
        """
        text = self.scrub(text)
        log.error(unescape_markdown(text), subject=subject)
        warning = warnings.record(conn, subject, text, now)
        self.dispatcher.report(conn, WarningRaised(subject))
        if warning.told_at is not None and now < warning.told_at + self.settings.quiet_for:
            return
        warnings.mark_sent(conn, subject, now)
        self.dispatcher.signal(conn, WakeupTopic.DUE, WARNINGS_KEY)
        if self.settings.dm_admins or subject in (PLACE_SUBJECT, WEBHOOK_SUBJECT):
            for admin in self.reachable_admins():
                self._post(conn, _DIRECT_PREFIX, Thread(self.dm_account_for(admin), ""), warning, now, admin)
        if also and also.place:
            self._post(conn, _DIRECT_PREFIX, also, warning, now)

    def has_unsent_warning(self, conn: Connection) -> bool:
        waiting = (post for account in self.accounts.values() for post in outbox.due(conn, account))
        return any(post.marker.startswith((_DIRECT_PREFIX, _PLACE_PREFIX)) for post in waiting)

    def post_in_place(self, conn: Connection, place: Thread, warning: warnings.StoredWarning, now: float) -> None:
        """Post a stored warning in the configured place for warnings."""
        self._post(conn, _PLACE_PREFIX, place, warning, now)

    def warn_of_refused_post(self, conn: Connection, post: OutboxEntry, cause: str, now: float) -> None:
        """Warn that a post was given up. A failed warning never causes another warning that would go the same way."""
        where = post.thread.place or post.private_to or ""
        cause = escape_markdown(one_line(self.scrub(cause), 200))
        if post.marker.startswith(_PLACE_PREFIX):
            self.warn(conn, PLACE_SUBJECT, f"I can't post in the place for warnings: {cause}.", now)
        elif not post.marker.startswith(_DIRECT_PREFIX):
            self.warn(conn, f"post {where}", f"I gave up on a post to {escape_markdown(where)}: {cause}.", now)

    def _post(
        self,
        conn: Connection,
        prefix: str,
        to: Thread,
        warning: warnings.StoredWarning,
        now: float,
        person: str | None = None,
    ) -> None:
        repeats = f" That makes {warning.count:,} times." if warning.count > 1 else ""
        content = PostContent(f"⚠️ {warning.text}{repeats}")
        outbox.add(conn, OutboxEntry(prefix + new_id(), to, PostKind.NOTICE, content, now, private_to=person))
        self.dispatcher.signal(conn, WakeupTopic.OUTBOX, to.account)

    def reachable_admins(self) -> list[str]:
        """Return the ids of the admins who can be sent a DM. Someone with several identities is listed once."""
        admin_ids = self.directory.listed_people(self.directory.access.admins)
        by_person = {
            self.directory.person_key(Person(admin, "")): admin for admin in admin_ids if self.dm_account_for(admin)
        }
        return list(by_person.values())[:MAX_NOTIFIED_PEOPLE]

    def dm_account_for(self, person: str) -> str:
        """Return the account that can send this person a DM, or an empty string."""
        return self.accounts.get(person.partition(":")[0], "")


def unescape_markdown(markdown: str) -> str:
    return re.sub(r"\\(.)", r"\1", markdown)
