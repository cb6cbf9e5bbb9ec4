"""Lists the documents in a folder, each with a stamp that changes whenever the file does."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from agent.matching.credential_files import is_credential_file
from bot.features.knowledge.documents import document_kind

MAX_FILES = 20_000
FileStamp = tuple[int, ...]
# Sphinx and Jekyll keep copies of the pages and of their templates in the last three.
_IGNORED_FOLDERS = ("node_modules", "_sources", "_static", "_site")


@dataclass
class FolderScan:
    """The documents that a scan found. All paths are relative to the folder."""

    stamps: dict[str, FileStamp] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each path that was left out."""


def scan_folder(root: Path) -> FolderScan:
    """Walk the folder without following links.

    `root` was a real path when the config was checked. If a part of it has become a link since, nothing is read.
    """
    if Path(os.path.realpath(root)) != root:
        return FolderScan(skipped={".": "it has become a link"})
    scan = FolderScan()
    folders = [""]
    for folder in folders:  # The loop appends each subfolder that it finds.
        try:
            entries = _list_entries(root / folder)
        except OSError as error:
            scan.skipped[folder or "."] = str(error.strerror)
            continue
        for entry in entries:
            path = folder + entry.name
            try:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{path}/")
                elif entry.is_symlink() and (document_kind(path) or entry.is_dir()):
                    scan.skipped[path] = "it is a link"
                elif not document_kind(path):
                    continue
                elif is_credential_file(path):
                    scan.skipped[path] = "a file of this name usually holds credentials"
                elif len(scan.stamps) == MAX_FILES:
                    scan.skipped[path] = f"it and all after it are over the limit of {MAX_FILES:,} files"
                    return scan
                else:
                    scan.stamps[path] = _stamp_of(entry)
            except OSError as error:
                scan.skipped[path] = str(error.strerror)
    return scan


def _list_entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        wanted = [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _IGNORED_FOLDERS]
    return sorted(wanted, key=lambda entry: entry.name)


def _stamp_of(entry: os.DirEntry[str]) -> FileStamp:
    status = entry.stat(follow_symlinks=False)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
