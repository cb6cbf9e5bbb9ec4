"""The data that a deletion works with: what changed, which threads had the content, and what is left to do on disk."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field

from storage.deletion.markers import DELETED_FILE
from storage.deletion.text_matcher import TextMatcher
from storage.records import StoredFile, Thread

DELETED_FILE_STUB = StoredFile("file", problem=DELETED_FILE)
"""What remains of a deleted file. The name goes too, since a name can reveal as much as the content."""


def quote_source(message: str) -> str:
    """Return the source under which a message's forwards and previews are stored, so that its deletion finds them."""
    return f"{message}/quoted"


@dataclass(frozen=True)
class MessageChange:
    """A deletion or an edit of a message on its platform. If no optional field is set, the message was deleted."""

    account: str
    place: str
    message: str
    """The platform's id for the message. Empty if the platform names only the deleted files."""
    _: KW_ONLY
    edited_to: str | None = None
    files: tuple[str, ...] = ()
    """The platform's ids of the files that were deleted."""
    files_left: tuple[str, ...] | None = None
    """The names of the message's remaining files.

    A file that was stored without an id is deleted unless it is listed.
    """
    quotes_left: tuple[str, ...] | None = None
    """The texts of the forwards and previews that the message still has, or None if unknown. All others are deleted."""

    @property
    def deletes_message(self) -> bool:
        return self.edited_to is None and not self.files

    def deletes_file(self, file: StoredFile) -> bool:
        if self.deletes_message or file.source in self.files:
            return True
        if not self.files or file.source or self.files_left is None:
            return False
        return file.name not in self.files_left


@dataclass
class ThreadExposure:
    """What one thread was given of the deleted content, and since when."""

    thread: Thread
    since: float
    _: KW_ONLY
    matcher: TextMatcher = field(default_factory=TextMatcher)
    turns: set[str] = field(default_factory=set)
    """The turns that worked on a deleted secret or file.

    Their calls may hold it in any encoding, so all are removed.
    """
    calls: set[int] = field(default_factory=set)
    """The calls whose whole results are copies."""
    blobs: set[str] = field(default_factory=set)


@dataclass
class ThreadCleanupQueue:
    """The threads that have had the deleted content, and are still to be cleaned."""

    waiting: dict[Thread, ThreadExposure] = field(default_factory=dict)

    def add(self, thread: Thread, since: float, matcher: TextMatcher | None = None) -> ThreadExposure:
        """Queue a thread, or widen what is already queued for it."""
        exposure = self.waiting.setdefault(thread, ThreadExposure(thread, since))
        exposure.since = min(exposure.since, since)
        exposure.matcher |= matcher or TextMatcher()
        return exposure


@dataclass(frozen=True)
class DeletedContentSearch:
    """A request to search the folders of one session family for copies of some deleted content."""

    family: str
    since: float
    telltales: TextMatcher
    """Recognises the content. The field's name is a key in stored purges."""


@dataclass
class PendingPurge:
    """What is still to be removed from the data folder after the rows have been changed. It is stored as JSON."""

    changes: list[MessageChange] = field(default_factory=list)
    blobs: set[str] = field(default_factory=set)
    folders: list[DeletedContentSearch] = field(default_factory=list)


def blobs_of(files: Iterable[StoredFile]) -> set[str]:
    """Return the keys of all blobs that these files refer to."""
    return {key for file in files for key in (file.blob, file.picture, file.transcript) if key}
