"""What a deletion is about, and what it has reached so far."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from storage.deletion.markers import DELETED_FILE
from storage.deletion.telltales import Telltales
from storage.records import File, Thread

GONE = File("file", problem=DELETED_FILE)
"""What stays of a deleted file. Its name goes too, since a name can tell as much as the content."""


def quoted_in(message: str) -> str:
    """The source under which a message's forwards and previews are stored, so that its deletion finds them."""
    return f"{message}/quoted"


@dataclass(frozen=True)
class Change:
    """What has happened to a message on its platform. With no other field set, the message was deleted."""

    account: str
    place: str
    message: str
    """Empty where the platform names only the deleted files."""
    edited_to: str | None = None
    files: tuple[str, ...] = ()
    """The platform's ids of the files that were deleted."""
    files_left: tuple[str, ...] | None = None
    """The names of the message's other files. A file that was stored with no id is gone if it is not among them."""
    quotes_left: tuple[str, ...] | None = None
    """The texts of the forwards and previews that the message still has. Any other is gone. None if unknown."""

    @property
    def deletes_message(self) -> bool:
        return self.edited_to is None and not self.files

    def deletes(self, file: File) -> bool:
        if self.deletes_message or file.source in self.files:
            return True
        return bool(self.files) and not file.source and self.files_left is not None and file.name not in self.files_left


@dataclass
class Exposure:
    """What one thread was given of the deleted content, and when."""

    thread: Thread
    since: float
    telltales: Telltales = field(default_factory=Telltales)
    turns: set[str] = field(default_factory=set)
    """The turns that worked on a secret or a file in it. Their calls may hold that in any encoding, so all go."""
    calls: set[int] = field(default_factory=set)
    """The calls whose whole results are copies."""
    blobs: set[str] = field(default_factory=set)


@dataclass
class Exposures:
    """The threads that are still to be cleaned."""

    waiting: dict[Thread, Exposure] = field(default_factory=dict)

    def add(self, thread: Thread, since: float, telltales: Telltales | None = None) -> Exposure:
        exposure = self.waiting.setdefault(thread, Exposure(thread, since))
        exposure.since = min(exposure.since, since)
        exposure.telltales |= telltales or Telltales()
        return exposure


@dataclass(frozen=True)
class FolderSearch:
    """A family of sessions whose own folders may hold a copy of some deleted content."""

    family: str
    since: float
    telltales: Telltales


@dataclass
class Leftovers:
    """What is still to be removed from the data folder, once the rows have been changed."""

    changes: list[Change] = field(default_factory=list)
    blobs: set[str] = field(default_factory=set)
    folders: list[FolderSearch] = field(default_factory=list)


def blobs_of(files: Iterable[File]) -> set[str]:
    return {key for file in files for key in (file.blob, file.picture, file.transcript) if key}
