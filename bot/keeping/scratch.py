"""Cleans the folders that belong to each family of sessions: it removes them whole, or removes deleted content from
them.
"""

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
"""The folders in `data_dir` that hold one subfolder for each family."""
MAX_SEARCHED_BYTES = 20_000_000


def families(root: Path) -> set[str]:
    """Return the ids of the families that have a folder or an index file under `root`."""
    return {path.name.removesuffix(".json") for path in root.glob("[0-9a-f]*")}


def remove(root: Path, family_ids: Iterable[str]) -> list[Path]:
    """Remove the folders of these families. Return the folders that could not be removed."""
    left = []
    for family in family_ids:
        (root / f"{family}.json").unlink(missing_ok=True)
        shutil.rmtree(folder := root / family, ignore_errors=True)
        if folder.exists():
            left.append(folder)
    return left


def withdraw(conn: Connection, root: Path, family_ids: Collection[str] | None = None) -> None:
    """Remove the attachments that their messages no longer have, from the folders of these families or of all."""
    for family in families(root) if family_ids is None else family_ids:
        attachments = Attachments(root, family)
        attachments.withdraw(attachments.deleted(conn))


def remove_copies(root: Path, search: FolderSearch, blobs: Collection[str]) -> None:
    """Clean the files that commands have written since the content arrived.

    A text file is edited, and any other copy is removed.
    """
    folder = Folder(root / search.family)
    attached = set(Attachments(root, search.family).placed().values())
    if not folder.root.is_dir():
        return
    for entry in list(folder.walk(".", skipped=DEPENDENCIES)):
        if stat.S_ISREG(entry.mode) and entry.path not in attached:
            with suppress(ToolError):
                _clean(folder, entry.path, search, blobs)


def _clean(folder: Folder, path: str, search: FolderSearch, blobs: Collection[str]) -> None:
    with folder.opened(path, follow=False) as file:
        status = os.fstat(file.fileno())
        if status.st_ctime < search.since:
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
            # Keep the modification time, because the file's origin is derived from it.
            with folder.replacing(path, status.st_mtime) as file:
                file.write(search.telltales.removed_from(text).encode())
