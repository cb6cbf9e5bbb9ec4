"""Deletes the rows and files that are older than the retention settings allow."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import structlog
from filelock import Timeout

from bot.config.base import Config
from bot.config.process_locks import files_lock
from bot.data import scratch
from bot.data.backup import database_of
from bot.data.hooks import data_hooks_of
from storage.engine import direct
from storage.engine.database import Database, StorageError
from storage.files.blobs import BlobStore
from storage.lifecycle import retention
from storage.queries import session_removal

log = structlog.get_logger()

INTERVAL_SECONDS = 3600
MIN_KEY_AGE_SECONDS = 30 * 86400
"""Inbox keys, warnings and counters are kept at least this long.

Slack redelivers for a day, and backfill covers a week.
"""
MIN_SPENDING_AGE_SECONDS = 62 * 86400
"""Daily spending totals are kept at least this long, because a month's budget is read from them."""
MIN_ORPHAN_AGE_SECONDS = 86400
"""An unreferenced blob is kept this long.

A file is stored before the row that refers to it, and the row can be delayed.
"""


async def prune_periodically(config: Config, db: Database) -> None:
    """Prune once an hour, until cancelled."""
    while True:
        try:
            if removed := await prune(config, db, time.time()):
                log.info("removed what has outlived its retention", **removed)
        except (StorageError, OSError) as error:
            log.warning("retention has to wait", cause=str(error))
        except Exception:
            log.exception("retention failed")
        await asyncio.sleep(INTERVAL_SECONDS)


async def prune(config: Config, db: Database, now: float) -> Counter[str]:
    """Delete everything that has outlived its retention, and return how many of each kind were deleted."""
    ages = config.settings.retention
    rate_limit = config.settings.access.rate_limit
    removed = Counter[str]()
    if ages.sessions:
        before = max(now - ages.sessions, 0)
        for head in await db.read(retention.old_families, before):
            # Check with a read first, so that a family that stays costs the writer nothing.
            if await db.read(retention.is_removable, head, before):
                removed["sessions"] += await db.write(retention.remove_if_idle, head, before)
    key_age = ages.sessions and max(ages.sessions, MIN_KEY_AGE_SECONDS, rate_limit.per if rate_limit else 0)
    for name, delete_some, age in (
        ("posts", retention.delete_old_posts, ages.sessions),
        ("keys", retention.delete_old_inbox_keys, key_age),
        ("warnings", retention.delete_old_warnings, key_age),
        ("tallies", retention.delete_old_counters, key_age),
        ("usage", retention.delete_old_usage, ages.usage),
        ("sums", retention.delete_old_spending, ages.usage and max(ages.usage, MIN_SPENDING_AGE_SECONDS)),
        ("audit", retention.delete_old_audit_events, ages.audit),
    ):
        while age and (count := await db.write(delete_some, max(now - age, 0))):
            removed[name] += count
    with suppress(Timeout), files_lock(config.data_dir).acquire(timeout=0):
        for feature in data_hooks_of(config):
            removed.update(await feature.prune_files(config, db, now))
        await asyncio.to_thread(_prune_files, config, now)
    return +removed


def _prune_files(config: Config, now: float) -> None:
    """Delete orphaned blobs and folders.

    This reads every row that refers to a file, which is too slow for the event loop.
    """
    snapshot = partial(direct.transaction, database_of(config), snapshot=True)
    # Each folder is listed before the rows are read, so that nothing new is mistaken for an orphan.
    blobs = BlobStore(config.data_dir / "files")
    stored = blobs.keys()
    with snapshot() as conn:
        blobs.remove(stored - session_removal.referenced_blobs(conn), now - MIN_ORPHAN_AGE_SECONDS)
    for root in map(config.data_dir.joinpath, scratch.ROOTS):
        folders = scratch.list_families(root)
        with snapshot() as conn:
            orphans = folders - retention.existing_sessions(conn, folders)
        for folder in scratch.remove_folders(root, orphans):
            log.warning("can't remove an old scratch folder", folder=str(folder))
    root = config.data_dir / "scratch"
    for family in scratch.list_families(root):
        with snapshot() as conn:
            scratch.withdraw_deleted_attachments(conn, root, [family])
