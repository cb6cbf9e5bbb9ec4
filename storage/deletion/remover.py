"""Carries out a deletion in the database: the message itself, its recorded copies, and whatever was made from them."""

from functools import partial
from urllib.parse import quote

from sqlalchemy import Connection

from storage.deletion.changes import DeletedContentSearch, MessageChange, PendingPurge, ThreadCleanupQueue
from storage.deletion.memories_and_jobs import remove_memories_and_jobs
from storage.deletion.originals import SourceMessageCleaner
from storage.deletion.posts import PostCleaner
from storage.deletion.quotes import QuoteCleaner, contains_any
from storage.deletion.text_matcher import TextMatcher
from storage.deletion.threads import ThreadCleaner
from storage.files.blobs import BlobStore
from storage.queries import copies, inbox
from storage.records import Thread

LONGEST_TURN_SECONDS = 86400
"""An unrecorded copy carries the time at which its turn started, which can be before the message was written."""


class ContentRemover:
    """Removes deleted content within the caller's transaction. Call `apply` for each change, and then `finish`."""

    def __init__(self, conn: Connection, blobs: BlobStore, now: float, *, on_platform: bool = False) -> None:
        """With `on_platform`, the bot's posts that repeat the content are also edited on the platform."""
        self.exposures = ThreadCleanupQueue()
        self.quotes = QuoteCleaner(conn, self.exposures)
        self.posts = PostCleaner(conn, blobs, on_platform)
        self.cleaned: list[ThreadCleaner] = []
        self.lost: dict[Thread, list[str]] = {}
        """Descriptions of the memories and jobs that were deleted, by the thread that made them."""
        self.leftovers = PendingPurge()
        self._conn = conn
        self._originals = SourceMessageCleaner(conn, blobs, self.exposures)
        self._now = now

    def apply(self, change: MessageChange) -> None:
        """Change the message and its recorded copies, and queue the threads that had its content."""
        self.leftovers.changes.append(change)
        self._originals.apply(change)
        if not change.files:
            recorded = copies.of_message(self._conn, change.account, change.place, change.message)
            self.quotes.remove(recorded, change.edited_to or "")
            self._search_unrecorded(change)

    def finish(self) -> None:
        """Clean every queued thread. Cleaning a thread may queue others, to which the content has spread."""
        followed: set[Thread] = set()
        while self.exposures.waiting:
            thread, exposure = self.exposures.waiting.popitem()
            cleaner = ThreadCleaner(self._conn, exposure, self._now)
            cleaner.run()
            self.posts.clean(cleaner)
            self.posts.clean_elsewhere(cleaner, self.exposures)
            self.cleaned.append(cleaner)
            self.leftovers.blobs |= cleaner.blobs
            for family in dict.fromkeys(session.family for session in cleaner.sessions):
                self.leftovers.folders.append(
                    DeletedContentSearch(family, exposure.since, cleaner.matcher.without_plain_words)
                )
            if lost := list(remove_memories_and_jobs(self._conn, cleaner, self.exposures)):
                self.lost.setdefault(thread, []).extend(lost)
            if thread not in followed:
                followed.add(thread)
                self._follow_answers(cleaner)

    def _follow_answers(self, cleaner: ThreadCleaner) -> None:
        """Clean the other threads that have read an answer of this thread's which repeated the content."""
        exposure = cleaner.exposure
        matcher = cleaner.matcher
        for stored in copies.of_answers(self._conn, exposure.thread, exposure.since):
            self.quotes.remove_lines(stored, partial(_repeats, stored.copy.mark, matcher))
        for stored in copies.unrecorded(self._conn, exposure.since):
            self.quotes.remove_lines(stored, matcher.is_quoted_in)

    def _search_unrecorded(self, change: MessageChange) -> None:
        """Search the results from before copies were recorded. They have the message's id in a Slack or Matrix link."""
        key = inbox.InboxKey(change.account, change.place, change.message, "message")
        links = contains_any(
            [f"/p{change.message.replace('.', '')}", f"/{change.message}", f"/{quote(change.message)}"]
        )
        for stored in copies.unrecorded(self._conn, inbox.received_at(self._conn, key) - LONGEST_TURN_SECONDS):
            self.quotes.remove_lines(stored, links, change.edited_to or "")


def _repeats(mark: str, matcher: TextMatcher, line: str) -> bool:
    return matcher.is_quoted_in(line.partition(mark)[2])
