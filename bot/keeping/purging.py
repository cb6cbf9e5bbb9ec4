"""Finishes deletions in the data folder: blobs, scratch folders, older copies, and the database's own files."""

import asyncio
import base64
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa
import structlog
from pydantic import TypeAdapter
from sqlalchemy import Connection

from agent.dispatch.contract import Dispatcher, Topic
from bot.config import Config
from bot.keeping import older_copies, scratch
from bot.keeping.older_copies import Store
from bot.locks import files_lock
from storage import purges, removal, upgrading, wiping, words
from storage.archive import BadArchive
from storage.blobs import Blobs
from storage.database import Database, StorageError
from storage.deletion.changes import Change, Leftovers
from storage.deletion.removing import Remover
from storage.keyring import Keyring

log = structlog.get_logger()

PURGES = "purges"
LOOK_SECONDS = 60
REST = 20
"""After a purge that was not quick it rests this many times as long, so that a large database is not kept busy."""
QUICK_SECONDS, LONGEST_REST = 1, 600
MERGED_PAGES = 200

_LEFTOVERS = TypeAdapter(Leftovers)


def leave(conn: Connection, dispatcher: Dispatcher, keyring: Keyring, leftovers: Leftovers) -> None:
    """Store the work, in the transaction of its deletion."""
    sealed = keyring.seal(PURGES, _LEFTOVERS.dump_json(leftovers).decode())
    purges.add(conn, base64.b64encode(sealed).decode())
    dispatcher.signal(conn, Topic.DUE, PURGES)


def purge_files(config: Config, database: sa.URL) -> list[int]:
    """Do the stored work on files, and give the ids of its rows. The caller holds the lock on the files."""
    live = Store(database, config.data_dir)
    with upgrading.transaction(live.database, snapshot=True) as conn:
        waiting = purges.waiting(conn)
    opened = (config.keyring.open(PURGES, base64.b64decode(each)) for each in waiting.values())
    # Work that no key opens is lost, as after a restore elsewhere. Retention still finds its blobs and attachments.
    work = [_LEFTOVERS.validate_json(each) for each in opened if each]
    if changes := [change for each in work for change in each.changes]:
        # The older copies come first, since they may need the words of a file that is about to go.
        ids = {each for change in changes for each in (change.message, *change.files) if each}
        try:
            older_copies.apply_to_each(live, partial(_repeat, changes), ids)
        except (BadArchive, StorageError) as error:
            log.error("a deletion can't reach an older copy in the data folder; delete that copy", cause=str(error))
        clear_folder(live, work)
    return list(waiting)


def clear_folder(store: Store, work: Sequence[Leftovers]) -> None:
    """Remove from a data folder the files that these deletions have left."""
    if not store.owns_folder:
        return
    blobs, began, gone = Blobs(store.folder / "files"), time.time(), {key for each in work for key in each.blobs}
    searches = [search for each in work for search in each.folders]
    stored = blobs.keys()
    with upgrading.transaction(store.database, snapshot=True) as conn:
        # While nothing is under way, no row is yet to come for a blob, so every unnamed one can go.
        candidates = stored & gone if removal.anything_under_way(conn) else stored
        unnamed = candidates - removal.named_blobs(conn) if candidates else set()
        scratch.withdraw(conn, store.folder / "scratch", {each.family for each in searches})
    for search in searches:
        for root in scratch.ROOTS:
            scratch.remove_copies(store.folder / root, search, gone)
    blobs.remove(unnamed, before=began)


def _repeat(changes: Sequence[Change], store: Store) -> None:
    with upgrading.transaction(store.database) as conn:
        remover = Remover(conn, Blobs(store.folder / "files"), time.time())
        for change in changes:
            remover.apply(change)
        remover.finish()
        for index in words.INDEXES if remover.cleaned else ():
            index.purge(conn)
    if remover.cleaned:
        clear_folder(store, [remover.leftovers])
        upgrading.compact(store.database)


@dataclass(frozen=True)
class Purger:
    """Does the stored work as soon as there is some."""

    config: Config
    database: sa.URL
    db: Database
    dispatcher: Dispatcher

    async def run(self) -> None:
        with self.dispatcher.listen(PURGES, Topic.DUE) as bell:
            while True:
                began = time.monotonic()
                try:
                    while await self.db.read(purges.any_waiting):
                        await self._purge()
                        await asyncio.sleep(min(REST * max(time.monotonic() - began - QUICK_SECONDS, 0), LONGEST_REST))
                        began = time.monotonic()
                except (StorageError, OSError) as error:
                    log.warning("removing deleted files has to wait", cause=str(error))
                await bell.wait(LOOK_SECONDS)

    async def _purge(self) -> None:
        done = await asyncio.to_thread(self._purge_files)
        for index in words.INDEXES:
            begin = True
            while not await self.db.write(index.purge, begin=begin, pages=MERGED_PAGES):
                begin = False
        while not await asyncio.to_thread(wiping.empty_log, self.database):
            await asyncio.sleep(1)
        await self.db.write(purges.remove, done)

    def _purge_files(self) -> list[int]:
        with files_lock(self.config.data_dir):
            return purge_files(self.config, self.database)
