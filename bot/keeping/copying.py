"""Moves an installation from SQLite to PostgreSQL. Nothing runs meanwhile, so no work is in doubt afterwards."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from bot.config import Config, StartError
from bot.keeping.backing_up import database_of
from bot.keeping.restoring import name_for_replaced
from bot.locks import lock_everything
from storage import dumping, opening, sessions, upgrading
from storage.durable import sync


@dataclass(frozen=True)
class Copied:
    """The result of moving to PostgreSQL."""

    sessions: int
    old_file: Path
    """Where the SQLite file is now."""
    set_aside: str | None
    """The schema to which PostgreSQL's earlier data was moved, if there was any."""


def copy_sqlite(config: Config, *, replace: bool) -> Copied:
    """Copy the SQLite database into the configured PostgreSQL, and move the SQLite file out of the way."""
    data_dir = config.data_dir
    source = upgrading.address(data_dir, None)
    if not config.settings.database:
        raise StartError("set `database` in the config to the PostgreSQL that is to take the data")
    with ExitStack() as stack:
        lock_everything(stack, data_dir)
        stack.enter_context(opening.migration_lock(data_dir))
        opening.check_whole(data_dir)
        revision = upgrading.current(source)
        if not revision:
            raise StartError(f"there is no SQLite database in {data_dir}")
        spool = stack.enter_context(tempfile.TemporaryFile(dir=data_dir))
        with upgrading.transaction(database_of(config)) as conn:
            aside = name_for_replaced() if upgrading.revision_of(conn) else None
            if aside and not replace:
                raise StartError("PostgreSQL has been used already. With --replace its data is set aside, not deleted")
            with upgrading.transaction(source, snapshot=True) as old, ZipFile(spool, "w", ZIP_DEFLATED) as rows:
                dumping.dump(old, rows)
            if aside:
                dumping.set_aside(conn, aside)
            upgrading.upgrade(conn, revision)
            dumping.load(conn, ZipFile(spool))
            upgrading.upgrade(conn)
            session_count = sessions.count(conn)
        return Copied(session_count, _retire(data_dir), aside)


def _retire(data_dir: Path) -> Path:
    """Move the SQLite file aside, because a server that started on it by mistake would repeat its unfinished work."""
    folder = data_dir / name_for_replaced()
    folder.mkdir(mode=0o700)
    for file in sorted(data_dir.glob(f"{upgrading.SQLITE_FILE}*")):
        if file.suffix in (".db", ".db-wal", ".db-shm"):
            file.rename(folder / file.name)
    sync(data_dir)
    return folder / upgrading.SQLITE_FILE
