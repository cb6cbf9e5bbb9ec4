"""Erases a person from the database, from the data folder, and from the older copies of both."""

import time
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from mcp.client.oauth import StoreKey

from bot.config.base import Config
from bot.config.process_locks import files_lock
from bot.data import older_copies, scratch
from bot.data.backup import database_of
from bot.data.hooks import DataHooks, FileRemoval, data_hooks_of
from bot.data.older_copies import DatabaseWithFiles
from bot.data.purge import purge_files
from storage.engine import direct, vacuum
from storage.files.blobs import BlobStore
from storage.lifecycle.erasure import PersonErasure
from storage.queries import audit, session_removal
from storage.records import AuditEvent


def erase_person(config: Config, identities: Sequence[str], *, for_real: bool) -> PersonErasure:
    """Erase a person.

    A dry run does the same work and rolls it back. For a real run, the caller ensures that no turn runs.
    """
    live = DatabaseWithFiles(database_of(config), config.data_dir)
    erase_from = partial(_erase_from, identities=identities, hooks=data_hooks_of(config), for_real=for_real)
    with files_lock(config.data_dir):
        if for_real:
            purge_files(config, live.database)
            # An older copy may quote the person under a name that only the current database links to them.
            with direct.transaction(live.database, snapshot=True) as conn:
                names = PersonErasure(conn, identities, time.time(), BlobStore(live.folder / "files")).find_names()
            # The older copies go first, so that a second attempt after a crash still finds the person's names.
            older_copies.apply_to_each(live, partial(erase_from, names=names))
        return erase_from(live)


def _erase_from(
    store: DatabaseWithFiles,
    *,
    identities: Sequence[str],
    hooks: Sequence[DataHooks],
    for_real: bool,
    names: Collection[str] = (),
) -> PersonErasure:
    """Erase the person from one database and its folder."""
    blobs = BlobStore(store.folder / "files")
    with direct.transaction(store.database) as conn:
        referenced = session_removal.referenced_blobs(conn)
        erasure = PersonErasure(conn, identities, time.time(), blobs, names=set(names))
        erasure.run(map(StoreKey.user_prefix, identities))
        still_referenced = session_removal.referenced_blobs(conn)
        erasure.counts["files"] = len(referenced - still_referenced - {""})
        removals: list[FileRemoval] = []
        for feature in hooks:
            for label, found in feature.files_to_erase(store.folder, erasure).items():
                erasure.counts[label] += len(found)
                removals += found
        if not for_real:
            conn.rollback()
            return erasure
        audit.add(conn, AuditEvent(at=erasure.now, what="person erased", person=None, account="", place=""))
        if store.owns_folder:
            # Files go before the commit, so that after a crash the rows still say which files to remove. Every
            # unreferenced blob goes, since nothing records who owned a file once its message has been deleted.
            blobs.remove(blobs.keys() - still_referenced, before=float("inf"))
            scratch.withdraw_deleted_attachments(conn, store.folder / "scratch")
            for remove in removals:
                remove()
            for name in scratch.ROOTS:
                _clean_family_folders(store.folder / name, erasure)
    vacuum.compact(store.database)
    return erasure


def _clean_family_folders(root: Path, erasure: PersonErasure) -> None:
    for search in erasure.leftovers.folders:
        scratch.remove_copies(root, search, erasure.leftovers.blobs)
    if left := scratch.remove_folders(root, erasure.families):
        raise PermissionError(None, "a scratch folder can't be removed", str(left[0]))
