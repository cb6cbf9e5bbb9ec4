"""Removes what has outlived its retention."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import structlog
from filelock import Timeout

from bot.config import Config
from bot.keeping import scratch, worktrees
from bot.keeping.backing_up import database_of
from bot.locks import files_lock
from storage import removal, retention, upgrading
from storage.blobs import Blobs
from storage.database import Database, StorageError

log = structlog.get_logger()

EVERY_SECONDS = 3600
KEYS_SECONDS = 30 * 86400
"""The least for inbox keys, warnings and tallies. Slack delivers again for a day, and is caught up with for a week."""
SUMS_SECONDS = 62 * 86400
"""The least for the daily sums, which a month's budget is read from."""
UNNAMED_SECONDS = 86400
"""A file is stored before the row that names it, and that can have to wait."""


async def run(config: Config, db: Database) -> None:
    while True:
        try:
            if removed := await prune(config, db, time.time()):
                log.info("removed what has outlived its retention", **removed)
        except (StorageError, OSError) as error:
            log.warning("retention has to wait", cause=str(error))
        except Exception:
            log.exception("retention failed")
        await asyncio.sleep(EVERY_SECONDS)


async def prune(config: Config, db: Database, now: float) -> Counter[str]:
    """How many of each kind went."""
    ages, limit, removed = config.settings.retention, config.settings.access.rate_limit, Counter[str]()
    if ages.sessions:
        before = max(now - ages.sessions, 0)
        for head in await db.read(retention.old_heads, before):
            # A look first, so that one which stays costs the writer nothing.
            if await db.read(retention.can_go, head, before):
                removed["sessions"] += await db.write(retention.remove_if_idle, head, before)
    small = ages.sessions and max(ages.sessions, KEYS_SECONDS, limit.per if limit else 0)
    for name, delete_some, age in (
        ("posts", retention.old_posts, ages.sessions),
        ("keys", retention.old_keys, small),
        ("warnings", retention.old_warnings, small),
        ("tallies", retention.old_tallies, small),
        ("usage", retention.old_usage, ages.usage),
        ("sums", retention.old_sums, ages.usage and max(ages.usage, SUMS_SECONDS)),
        ("audit", retention.old_deeds, ages.audit),
    ):
        while age and (count := await db.write(delete_some, max(now - age, 0))):
            removed[name] += count
    with suppress(Timeout), files_lock(config.data_dir).acquire(timeout=0):
        removed["worktrees"] = await worktrees.prune(config.data_dir.resolve() / "worktrees", db, now - ages.worktrees)
        await asyncio.to_thread(_prune_files, config, now)
    return +removed


def _prune_files(config: Config, now: float) -> None:
    """It reads every row that names a file, which is too slow for the event loop."""
    snapshot = partial(upgrading.transaction, database_of(config), snapshot=True)
    # Each folder is listed before the rows are read, so that nothing new can pass for an orphan.
    blobs = Blobs(config.data_dir / "files")
    stored = blobs.keys()
    with snapshot() as conn:
        blobs.remove(stored - removal.named_blobs(conn), now - UNNAMED_SECONDS)
    for root in map(config.data_dir.joinpath, scratch.ROOTS):
        folders = scratch.families(root)
        with snapshot() as conn:
            orphans = folders - retention.existing(conn, folders)
        for folder in scratch.remove(root, orphans):
            log.warning("can't remove an old scratch folder", folder=str(folder))
    for family in scratch.families(root := config.data_dir / "scratch"):
        with snapshot() as conn:
            scratch.withdraw(conn, root, [family])
