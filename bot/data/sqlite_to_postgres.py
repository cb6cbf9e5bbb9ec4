"""Moves an installation from SQLite to PostgreSQL. Nothing runs meanwhile, so no work is in doubt afterwards."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from bot.config.base import Config, StartError
from bot.config.process_locks import lock_everything
from bot.data.backup import database_of
from bot.data.restore import name_for_replaced
from storage.engine import direct, migrate
from storage.files.atomic import sync
from storage.lifecycle import table_dump
from storage.open import check_restore_finished, migration_lock
from storage.queries import sessions


@dataclass(frozen=True)
class CopyResult:
    """The result of moving to PostgreSQL."""

    sessions: int
    old_file: Path
    """Where the SQLite file is now."""
    set_aside: str | None
    """The schema to which PostgreSQL's earlier data was moved, if there was any."""


def copy_sqlite(config: Config, *, replace: bool) -> CopyResult:
    """Copy the SQLite database into the configured PostgreSQL, and move the SQLite file out of the way."""
    data_dir = config.data_dir
    source = direct.database_url(data_dir, None)
    if not config.settings.database:
        raise StartError("set `database` in the config to the PostgreSQL that is to take the data")
    with ExitStack() as stack:
        lock_everything(stack, data_dir)
        stack.enter_context(migration_lock(data_dir))
        check_restore_finished(data_dir)
        revision = migrate.current_revision(source)
        if not revision:
            raise StartError(f"there is no SQLite database in {data_dir}")
        spool = stack.enter_context(tempfile.TemporaryFile(dir=data_dir))
        with direct.transaction(database_of(config)) as conn:
            aside = name_for_replaced() if migrate.revision_of(conn) else None
            if aside and not replace:
                raise StartError("PostgreSQL has been used already. With --replace its data is set aside, not deleted")
            with direct.transaction(source, snapshot=True) as old, ZipFile(spool, "w", ZIP_DEFLATED) as rows:
                table_dump.dump(old, rows)
            if aside:
                table_dump.set_aside(conn, aside)
            migrate.upgrade(conn, revision)
            table_dump.load(conn, ZipFile(spool))
            migrate.upgrade(conn)
            session_count = sessions.count(conn)
        return CopyResult(session_count, _retire(data_dir), aside)


def _retire(data_dir: Path) -> Path:
    """Move the SQLite file aside, because a server that started on it by mistake would repeat its unfinished work."""
    folder = data_dir / name_for_replaced()
    folder.mkdir(mode=0o700)
    for file in sorted(data_dir.glob(f"{direct.SQLITE_FILE}*")):
        if file.suffix in (".db", ".db-wal", ".db-shm"):
            file.rename(folder / file.name)
    sync(data_dir)
    return folder / direct.SQLITE_FILE
