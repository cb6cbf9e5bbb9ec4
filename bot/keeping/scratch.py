"""Clears out the folders that each family of sessions has: whole, or of what was deleted."""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from agent.permissions.credential_files import DEPENDENCIES
from agent.projects.attachments import Attachments
from agent.projects.folder import Folder
from agent.tools.contract import ToolError
from storage.deletion.changes import FolderSearch

ROOTS = ("scratch", "runners")
"""In `data_dir`."""
MAX_SEARCHED_BYTES = 20_000_000


def families(root: Path) -> set[str]:
    return {each.name.removesuffix(".json") for each in root.glob("[0-9a-f]*")}


def remove(root: Path, gone: Iterable[str]) -> list[Path]:
    """Gives the folders that would not go."""
    left = []
    for family in gone:
        (root / f"{family}.json").unlink(missing_ok=True)
        shutil.rmtree(folder := root / family, ignore_errors=True)
        if folder.exists():
            left.append(folder)
    return left


def withdraw(conn: Connection, root: Path, of: Collection[str] | None = None) -> None:
    """Take the attachments that their messages no longer have out of these families' folders, or out of all."""
    for family in families(root) if of is None else of:
        attachments = Attachments(root, family)
        attachments.withdraw(attachments.deleted(conn))


def remove_copies(root: Path, search: FolderSearch, blobs: Collection[str]) -> None:
    """Clean what commands have written since the content came. A text loses its words, and any other file goes."""
    folder, attached = Folder(root / search.family), set(Attachments(root, search.family).placed().values())
    if not folder.root.is_dir():
        return
    for entry in list(folder.walk(".", skipped=DEPENDENCIES)):
        if stat.S_ISREG(entry.mode) and entry.path not in attached:
            with suppress(ToolError):
                _clean(folder, entry.path, search, blobs)


def _clean(folder: Folder, path: str, search: FolderSearch, blobs: Collection[str]) -> None:
    with folder.opened(path, follow=False) as file:
        if (found := os.fstat(file.fileno())).st_ctime < search.since:
            return
        digest = hashlib.sha256()
        while blobs and (chunk := file.read(1 << 20)):
            digest.update(chunk)
    data, size = folder.read(path, MAX_SEARCHED_BYTES, follow=False)
    text = data.decode(errors="replace")
    if digest.hexdigest() in blobs or search.telltales.is_quoted_in(path):
        folder.remove(path)
    elif search.telltales.is_quoted_in(text):
        if size > len(data) or text.encode() != data:
            folder.remove(path)
        else:
            with folder.replacing(path, found.st_mtime) as file:  # The file's origin goes by that time.
                file.write(search.telltales.removed_from(text).encode())
