"""Erases a person from the database, from the data folder, and from the older copies of both."""

import time
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from mcp.client.oauth import StoreKey

from agent.worktrees.worktree import all_in
from bot.config import Config
from bot.keeping import older_copies, scratch
from bot.keeping.backing_up import database_of
from bot.keeping.older_copies import Store
from bot.keeping.purging import purge_files
from bot.locks import files_lock
from storage import audit, removal, retention, upgrading
from storage.blobs import Blobs
from storage.erasure import Erasure
from storage.records import Deed


def erase(config: Config, identities: Sequence[str], *, for_real: bool) -> Erasure:
    """Erase a person.

    A dry run does the same work and rolls it back. For a real run, the caller ensures that no turn runs.
    """
    live = Store(database_of(config), config.data_dir)
    with files_lock(config.data_dir):
        if for_real:
            purge_files(config, live.database)
            # An older copy may quote the person under a name that only the current database links to them.
            with upgrading.transaction(live.database, snapshot=True) as conn:
                names = Erasure(conn, identities, time.time(), Blobs(live.folder / "files")).find_names()
            # The older copies go first, so that a second attempt after a crash still finds the person's names.
            older_copies.apply_to_each(live, partial(_erase_from, identities=identities, for_real=True, names=names))
        return _erase_from(live, identities, for_real=for_real)


def _erase_from(store: Store, identities: Sequence[str], *, for_real: bool, names: Collection[str] = ()) -> Erasure:
    blobs = Blobs(store.folder / "files")
    with upgrading.transaction(store.database) as conn:
        referenced = removal.named_blobs(conn)
        checked_out = retention.worktrees(conn)
        erasure = Erasure(conn, identities, time.time(), blobs, names=set(names))
        erasure.run(map(StoreKey.user_prefix, identities))
        still_referenced = removal.named_blobs(conn)
        erasure.counts["files"] = len(referenced - still_referenced - {""})
        theirs = checked_out - retention.worktrees(conn)
        if worktrees := [worktree for worktree in all_in(store.folder / "worktrees") if worktree.name in theirs]:
            erasure.counts["worktrees, pushed or not"] = len(worktrees)
        if not for_real:
            conn.rollback()
            return erasure
        audit.add(conn, Deed(erasure.now, "person erased", None, "", ""))
        if store.owns_folder:
            # Files go before the commit, so that after a crash the rows still say which files to remove. Every
            # unreferenced blob goes, since nothing records who owned a file once its message has been deleted.
            blobs.remove(blobs.keys() - still_referenced, before=float("inf"))
            scratch.withdraw(conn, store.folder / "scratch")
            for worktree in worktrees:
                worktree.remove()
            for name in scratch.ROOTS:
                _clean_family_folders(store.folder / name, erasure)
    upgrading.compact(store.database)
    return erasure


def _clean_family_folders(root: Path, erasure: Erasure) -> None:
    for search in erasure.leftovers.folders:
        scratch.remove_copies(root, search, erasure.leftovers.blobs)
    if left := scratch.remove(root, erasure.families):
        raise PermissionError(None, "a scratch folder can't be removed", str(left[0]))
