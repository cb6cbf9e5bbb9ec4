"""Lists the documents in a folder, each with a stamp that changes whenever the file does."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from agent.knowledge.reading import kind_of
from agent.permissions.credential_files import holds_credentials

MAX_FILES = 20_000
Stamp = tuple[int, ...]
# Sphinx and Jekyll keep copies of the pages and their templates in these.
_NO_DOCUMENTS = ("node_modules", "_sources", "_static", "_site")


@dataclass
class Listing:
    """By paths within the folder."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def scan(root: Path) -> Listing:
    """`root` held no link when it was checked, and is not read if it has come to."""
    if Path(os.path.realpath(root)) != root:
        return Listing(skipped={".": "it has become a link"})
    listing, folders = Listing(), [""]
    for folder in folders:
        try:
            with os.scandir(root / folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            listing.skipped[folder or "."] = str(error.strerror)
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _NO_DOCUMENTS:
                continue
            path = folder + entry.name
            try:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{path}/")
                elif entry.is_symlink() and (kind_of(path) or entry.is_dir()):
                    listing.skipped[path] = "it is a link"
                elif kind_of(path) and holds_credentials(path):
                    listing.skipped[path] = "a file of this name usually holds credentials"
                elif kind_of(path):
                    if len(listing.stamps) == MAX_FILES:
                        listing.skipped[path] = f"it and all after it are over the limit of {MAX_FILES:,} files"
                        return listing
                    facts = entry.stat(follow_symlinks=False)
                    listing.stamps[path] = facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
            except OSError as error:
                listing.skipped[path] = str(error.strerror)
    return listing
