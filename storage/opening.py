"""Opens the configured database, after migrating it to this release's schema."""

import asyncio
from pathlib import Path

import sqlalchemy as sa
import structlog
from filelock import FileLock
from sqlalchemy.exc import DBAPIError

from storage import private, upgrading
from storage.database import Database, StorageError
from storage.postgres import Postgres
from storage.sqlite import Sqlite

log = structlog.get_logger()

HALF_RESTORED = "restore.unfinished"
"""A file that exists during a restore, for as long as the database and the files may not belong together."""


async def open_database(data_dir: Path, url: str | None = None) -> Database:
    """Open the PostgreSQL that `url` names, or else the SQLite file in `data_dir`.

    An older schema is backed up and migrated.
    """
    target = upgrading.address(data_dir, url)
    await asyncio.to_thread(_migrate, target, data_dir)
    try:
        return Postgres(target) if url else Sqlite(data_dir / upgrading.SQLITE_FILE)
    except DBAPIError as error:
        raise StorageError(f"{target.database}: {error.orig}") from error


def migration_lock(data_dir: Path) -> FileLock:
    return private.lock(data_dir / "migration.lock")


def check_whole(data_dir: Path) -> None:
    """Raise `StorageError` if a restore was interrupted."""
    if (data_dir / HALF_RESTORED).exists():
        raise StorageError("a restore was cut off: run `threadhand restore FILE --replace` again")


def _migrate(target: sa.URL, data_dir: Path) -> None:
    with migration_lock(data_dir):
        check_whole(data_dir)
        revision = upgrading.current(target)
        if revision == max(upgrading.revisions()):
            return
        if revision:
            _back_up(target, data_dir / "backups" / f"schema-{revision}.zip")
        with upgrading.transaction(target) as conn:
            upgrading.upgrade(conn)


def _back_up(target: sa.URL, file: Path) -> None:
    from storage import archive

    try:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with archive.writing(file, target, with_files=False):
            pass
    except OSError as error:
        raise StorageError(f"it was not migrated, because {file} can't be written first: {error.strerror}") from None
    log.warning("backed the database up, and now migrating it", backup=str(file))
