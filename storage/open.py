"""Opens the configured database, after migrating it to this release's schema."""

import asyncio
from pathlib import Path

import sqlalchemy as sa
import structlog
from filelock import FileLock
from sqlalchemy.exc import DBAPIError

from storage.engine import direct, migrate
from storage.engine.database import Database, StorageError
from storage.engine.postgres import PostgresDatabase
from storage.engine.sqlite import SqliteDatabase
from storage.files import owner_only

log = structlog.get_logger()

UNFINISHED_RESTORE_FILE = "restore.unfinished"
"""A file that exists during a restore, for as long as the database and the files may not belong together."""


async def open_database(data_dir: Path, url: str | None = None) -> Database:
    """Open the PostgreSQL that `url` names, or else the SQLite file in `data_dir`.

    An older schema is backed up and migrated.
    """
    target = direct.database_url(data_dir, url)
    await asyncio.to_thread(_migrate, target, data_dir)
    try:
        return PostgresDatabase(target) if url else SqliteDatabase(data_dir / direct.SQLITE_FILE)
    except DBAPIError as error:
        raise StorageError(f"{target.database}: {error.orig}") from error


def migration_lock(data_dir: Path) -> FileLock:
    return owner_only.lock(data_dir / "migration.lock")


def check_restore_finished(data_dir: Path) -> None:
    """Raise `StorageError` if a restore was interrupted."""
    if (data_dir / UNFINISHED_RESTORE_FILE).exists():
        raise StorageError("a restore was cut off: run `threadhand restore FILE --replace` again")


def _migrate(target: sa.URL, data_dir: Path) -> None:
    with migration_lock(data_dir):
        check_restore_finished(data_dir)
        revision = migrate.current_revision(target)
        if revision == max(migrate.revisions()):
            return
        if revision:
            _back_up(target, data_dir / "backups" / f"schema-{revision}.zip")
        with direct.transaction(target) as conn:
            migrate.upgrade(conn)


def _back_up(target: sa.URL, file: Path) -> None:
    from storage.lifecycle import archive

    try:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with archive.create(file, target, with_files=False):
            pass
    except OSError as error:
        raise StorageError(f"it was not migrated, because {file} can't be written first: {error.strerror}") from None
    log.warning("backed the database up, and now migrating it", backup=str(file))
