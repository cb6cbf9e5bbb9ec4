"""Tells those who run the bot of a fault that only they can mend: in the log, by DM, and through the relay."""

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
"""The key of the relay's bell."""
PLACE, WEBHOOK = "warnings.place", "warnings.webhook_url"
"""The ways out, and the subjects of the warnings about them."""
_DIRECT, _IN_PLACE = "warned", "relayed"
"""A warning's post is known by how its marker begins."""


@dataclass(frozen=True)
class Operators:
    dispatcher: Dispatcher
    directory: Directory
    accounts: Mapping[str, str]
    """For each platform that has DMs, an account on it."""
    settings: WarningSettings
    scrub: Scrubber

    def warn(self, conn: Connection, subject: str, text: str, now: float, also: Thread | None = None) -> None:
        """`text` is Markdown. A subject is sent out once in `quiet_for`, and logged and counted every time."""
        text = self.scrub(text)
        log.error(plain(text), subject=subject)
        warning = warnings.note(conn, subject, text, now)
        self.dispatcher.report(conn, Warned(subject))
        if warning.told_at is not None and now < warning.told_at + self.settings.quiet_for:
            return
        warnings.mark_told(conn, subject, now)
        self.dispatcher.signal(conn, Topic.DUE, WARNINGS)
        for admin in self.admins() if self.settings.dm_admins or subject in (PLACE, WEBHOOK) else ():
            self._post(conn, _DIRECT, Thread(self.account_of(admin), ""), warning, now, admin)
        if also and also.place:
            self._post(conn, _DIRECT, also, warning, now)

    def has_unsent_warning(self, conn: Connection) -> bool:
        waiting = (post for account in self.accounts.values() for post in outbox.due(conn, account))
        return any(post.marker.startswith((_DIRECT, _IN_PLACE)) for post in waiting)

    def post_in_place(self, conn: Connection, place: Thread, warning: warnings.Warned, now: float) -> None:
        self._post(conn, _IN_PLACE, place, warning, now)

    def post_refused(self, conn: Connection, post: Post, cause: str, now: float) -> None:
        """A warning's own post never leads to another that goes the same way."""
        where, cause = post.thread.place or post.private_to or "", escape(one_line(self.scrub(cause), 200))
        if post.marker.startswith(_IN_PLACE):
            self.warn(conn, PLACE, f"I can't post in the place for warnings: {cause}.", now)
        elif not post.marker.startswith(_DIRECT):
            self.warn(conn, f"post {where}", f"I gave up on a post to {escape(where)}: {cause}.", now)

    def _post(
        self, conn: Connection, kind: str, to: Thread, warning: warnings.Warned, now: float, person: str | None = None
    ) -> None:
        often = f" That makes {warning.count:,} times." if warning.count > 1 else ""
        content = Content(f"⚠️ {warning.text}{often}")
        outbox.add(conn, Post(kind + new_id(), to, PostKind.NOTICE, content, now, private_to=person))
        self.dispatcher.signal(conn, Topic.OUTBOX, to.account)

    def admins(self) -> list[str]:
        reachable = (each for each in self.directory.named(self.directory.access.admins) if self.account_of(each))
        return list({self.directory.key(Person(each, "")): each for each in reachable}.values())[:MOST_PEOPLE]

    def account_of(self, person: str) -> str:
        return self.accounts.get(person.partition(":")[0], "")


def plain(markdown: str) -> str:
    return re.sub(r"\\(.)", r"\1", markdown)
