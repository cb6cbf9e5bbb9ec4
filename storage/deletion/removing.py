"""The whole of a deletion in the database: the message itself, its recorded copies, and what was made of them."""

from functools import partial
from urllib.parse import quote

from sqlalchemy import Connection

from storage import copies, inbox
from storage.blobs import Blobs
from storage.deletion.changes import Change, Exposures, FolderSearch, Leftovers
from storage.deletion.kept import remove_kept
from storage.deletion.originals import Originals
from storage.deletion.posts import PostCleaner
from storage.deletion.quotes import Quotes, marked
from storage.deletion.telltales import Telltales
from storage.deletion.threads import ThreadCleaner
from storage.records import Thread

LONGEST_TURN_SECONDS = 86400
"""An unrecorded copy has the time at which its turn began, which can be before the message was written."""


class Remover:
    """Works within the caller's transaction. `apply` each change, and then `finish`."""

    def __init__(self, conn: Connection, blobs: Blobs, now: float, *, on_platform: bool = False) -> None:
        """With `on_platform`, the bot's posts that repeat the content are edited there too."""
        self.exposures = Exposures()
        self.quotes = Quotes(conn, self.exposures)
        self.posts = PostCleaner(conn, blobs, on_platform)
        self.cleaned: list[ThreadCleaner] = []
        self.lost: dict[Thread, list[str]] = {}
        """Words for the memories and jobs that had to go, by the thread that made them."""
        self.leftovers = Leftovers()
        self._conn = conn
        self._originals = Originals(conn, blobs, self.exposures)
        self._now = now

    def apply(self, change: Change) -> None:
        self.leftovers.changes.append(change)
        self._originals.apply(change)
        if not change.files:
            recorded = copies.of_message(self._conn, change.account, change.place, change.message)
            self.quotes.remove(recorded, change.edited_to or "")
            self._search_unrecorded(change)

    def finish(self) -> None:
        followed: set[Thread] = set()
        while self.exposures.waiting:
            thread, exposure = self.exposures.waiting.popitem()
            cleaner = ThreadCleaner(self._conn, exposure, self._now)
            cleaner.run()
            self.posts.clean(cleaner)
            self.posts.clean_elsewhere(cleaner, self.exposures)
            self.cleaned.append(cleaner)
            self.leftovers.blobs |= cleaner.blobs
            families = dict.fromkeys(each.family for each in cleaner.sessions)
            self.leftovers.folders += [
                FolderSearch(each, exposure.since, cleaner.telltales.quotes) for each in families
            ]
            if lost := list(remove_kept(self._conn, cleaner, self.exposures)):
                self.lost.setdefault(thread, []).extend(lost)
            if thread not in followed:
                followed.add(thread)
                self._follow_answers(cleaner)

    def _follow_answers(self, cleaner: ThreadCleaner) -> None:
        """Another thread may have read an answer of this thread's that repeated the content."""
        exposure, telltales = cleaner.exposure, cleaner.telltales
        for each in copies.of_answers(self._conn, exposure.thread, exposure.since):
            self.quotes.remove_lines(each, partial(_repeats, each.copy.mark, telltales))
        for each in copies.unrecorded(self._conn, exposure.since):
            self.quotes.remove_lines(each, telltales.is_quoted_in)

    def _search_unrecorded(self, change: Change) -> None:
        """A result from before copies were recorded has the message's id in a link, as Slack or Matrix spells that."""
        key = inbox.Key(change.account, change.place, change.message, "message")
        links = marked([f"/p{change.message.replace('.', '')}", f"/{change.message}", f"/{quote(change.message)}"])
        for each in copies.unrecorded(self._conn, inbox.received_at(self._conn, key) - LONGEST_TURN_SECONDS):
            self.quotes.remove_lines(each, links, change.edited_to or "")


def _repeats(mark: str, telltales: Telltales, line: str) -> bool:
    return telltales.is_quoted_in(line.partition(mark)[2])
