"""Removes the folders that belong to a family of sessions, or removes deleted content from them."""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection

from agent.matching.credential_files import DEPENDENCY_FOLDERS
from agent.projects.scratch_attachments import ScratchAttachments
from agent.sandbox.confined_folder import ConfinedFolder
from agent.tools.base import ToolError
from storage.deletion.changes import DeletedContentSearch

ROOTS = ("scratch", "runners")
"""The folders in `data_dir` that hold one subfolder for each family."""
MAX_SEARCHED_BYTES = 20_000_000


def list_families(root: Path) -> set[str]:
    """Return the ids of the families that have a folder or an index file under `root`."""
    return {path.name.removesuffix(".json") for path in root.glob("[0-9a-f]*")}


def remove_folders(root: Path, family_ids: Iterable[str]) -> list[Path]:
    """Remove the folders of these families. Return the folders that could not be removed."""
    left = []
    for family in family_ids:
        (root / f"{family}.json").unlink(missing_ok=True)
        shutil.rmtree(folder := root / family, ignore_errors=True)
        if folder.exists():
            left.append(folder)
    return left


def withdraw_deleted_attachments(conn: Connection, root: Path, family_ids: Collection[str] | None = None) -> None:
    """Remove the attachments that their messages no longer have, from the folders of these families or of all."""
    for family in list_families(root) if family_ids is None else family_ids:
        attachments = ScratchAttachments(root, family)
        attachments.remove_copies(attachments.deleted_keys(conn))


def remove_copies(root: Path, search: DeletedContentSearch, blobs: Collection[str]) -> None:
    """Clean the files that commands have written since the content arrived.

    A text file is edited, and any other copy is removed.
    """
    folder = ConfinedFolder(root / search.family)
    attached = set(ScratchAttachments(root, search.family).load_index().values())
    if not folder.root.is_dir():
        return
    for entry in list(folder.walk(".", skipped=DEPENDENCY_FOLDERS)):
        if stat.S_ISREG(entry.mode) and entry.path not in attached:
            with suppress(ToolError):
                _clean(folder, entry.path, search, blobs)


def _clean(folder: ConfinedFolder, path: str, search: DeletedContentSearch, blobs: Collection[str]) -> None:
    with folder.open(path, follow=False) as file:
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
            with folder.write_atomically(path, status.st_mtime) as file:
                file.write(search.telltales.blank_out(text).encode())
