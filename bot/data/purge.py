"""Finishes deletions on disk: in blobs, scratch folders, older copies, and the database's own files."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa
import structlog

from agent.dispatch.base import Dispatcher, WakeupTopic
from bot.config.base import Config
from bot.config.process_locks import files_lock
from bot.data import older_copies, scratch
from bot.data.older_copies import DatabaseWithFiles
from bot.runtime.purge_queue import PURGES, decrypt_purge
from storage.deletion.changes import MessageChange, PendingPurge
from storage.deletion.remover import ContentRemover
from storage.engine import direct, vacuum
from storage.engine.database import Database, StorageError
from storage.files.blobs import BlobStore
from storage.lifecycle.archive import BadArchiveError
from storage.queries import purges, session_removal
from storage.search import fulltext

log = structlog.get_logger()

POLL_SECONDS = 60
PAUSE_FACTOR = 20
"""After a slow purge, the worker pauses this many times as long, so that a large database is not kept busy."""
QUICK_SECONDS = 1
"""A purge that takes no longer than this needs no pause."""
MAX_PAUSE_SECONDS = 600
MERGED_PAGES = 200
"""How many pages of a search index one write merges."""


def purge_files(config: Config, database: sa.URL) -> list[int]:
    """Do the stored work on files, and return the ids of its rows. The caller holds the lock on the files."""
    live = DatabaseWithFiles(database, config.data_dir)
    with direct.transaction(live.database, snapshot=True) as conn:
        waiting = purges.waiting(conn)
    opened = (decrypt_purge(config.keyring, sealed) for sealed in waiting.values())
    # Work that no key opens is lost, as after a restore elsewhere. Retention still finds its blobs and attachments.
    work = [pending for pending in opened if pending is not None]
    if changes := [change for pending in work for change in pending.changes]:
        # The older copies go first, since cleaning them may need the text of a file that is about to be removed.
        ids = {key for change in changes for key in (change.message, *change.files) if key}
        try:
            older_copies.apply_to_each(live, partial(_apply_to_older_copy, changes), ids)
        except (BadArchiveError, StorageError) as error:
            log.error("a deletion can't reach an older copy in the data folder; delete that copy", cause=str(error))
        clear_folder(live, work)
    return list(waiting)


def clear_folder(store: DatabaseWithFiles, work: Sequence[PendingPurge]) -> None:
    """Remove the files that these deletions have left in a data folder."""
    if not store.owns_folder:
        return
    blobs = BlobStore(store.folder / "files")
    began = time.time()
    gone = {key for pending in work for key in pending.blobs}
    searches = [search for pending in work for search in pending.folders]
    stored = blobs.keys()
    with direct.transaction(store.database, snapshot=True) as conn:
        # While no work is unfinished, no blob is waiting for its row, so every unreferenced blob can go.
        candidates = stored & gone if session_removal.has_unfinished_work(conn) else stored
        unreferenced = candidates - session_removal.referenced_blobs(conn) if candidates else set()
        scratch.withdraw_deleted_attachments(conn, store.folder / "scratch", {search.family for search in searches})
    for search in searches:
        for root in scratch.ROOTS:
            scratch.remove_copies(store.folder / root, search, gone)
    blobs.remove(unreferenced, before=began)


def _apply_to_older_copy(changes: Sequence[MessageChange], store: DatabaseWithFiles) -> None:
    """Apply the deletions to an older copy."""
    with direct.transaction(store.database) as conn:
        remover = ContentRemover(conn, BlobStore(store.folder / "files"), time.time())
        for change in changes:
            remover.apply(change)
        remover.finish()
        if remover.cleaned:
            for index in fulltext.INDEXES:
                index.purge(conn)
    if remover.cleaned:
        clear_folder(store, [remover.leftovers])
        vacuum.compact(store.database)


@dataclass(frozen=True)
class PurgeWorker:
    """The background task that does the stored work of deletions as soon as there is any."""

    config: Config
    database: sa.URL
    db: Database
    dispatcher: Dispatcher

    async def run(self) -> None:
        with self.dispatcher.listen(PURGES, WakeupTopic.DUE) as wakeup:
            while True:
                began = time.monotonic()
                try:
                    while await self.db.read(purges.any_waiting):
                        await self._purge()
                        overrun = max(time.monotonic() - began - QUICK_SECONDS, 0)
                        await asyncio.sleep(min(PAUSE_FACTOR * overrun, MAX_PAUSE_SECONDS))
                        began = time.monotonic()
                except (StorageError, OSError) as error:
                    log.warning("removing deleted files has to wait", cause=str(error))
                await wakeup.wait(POLL_SECONDS)

    async def _purge(self) -> None:
        done = await asyncio.to_thread(self._purge_files)
        for index in fulltext.INDEXES:
            begin = True
            while not await self.db.write(index.purge, begin=begin, pages=MERGED_PAGES):
                begin = False
        # The log is emptied before the rewrite too, since a rewrite fails on a full disk.
        await self._empty_write_ahead_log()
        await asyncio.to_thread(vacuum.rewrite_if_small, self.database)
        await self._empty_write_ahead_log()
        await self.db.write(purges.remove, done)

    async def _empty_write_ahead_log(self) -> None:
        while not await asyncio.to_thread(vacuum.truncate_write_ahead_log, self.database):
            await asyncio.sleep(1)

    def _purge_files(self) -> list[int]:
        with files_lock(self.config.data_dir):
            return purge_files(self.config, self.database)
