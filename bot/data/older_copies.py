"""Changes the copies of its data that the bot sets aside before a restore and before a migration.

Deletions and erasures must reach these copies too.
"""

import json
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import sqlalchemy as sa

from storage.engine import direct, migrate
from storage.files import atomic
from storage.lifecycle import archive, set_aside, table_dump

_TABLES_WITH_MESSAGE_IDS = ("messages", "inputs", "runs", "calls", "copies")


@dataclass(frozen=True)
class DatabaseWithFiles:
    """A database, together with the folder that holds its files."""

    database: sa.URL
    folder: Path
    owns_folder: bool = True
    """False if only the database was set aside, so that its files are those of the running bot."""


def apply_to_each(
    live: DatabaseWithFiles, work: Callable[[DatabaseWithFiles], object], mentioning: Collection[str] | None = None
) -> None:
    """Run `work` on each older copy, migrated to this release's schema.

    With `mentioning`, a backup archive is skipped unless it contains one of those ids.
    """
    stores = [(direct.database_url(path, None), path) for path in set_aside.replaced_folders(live.folder)]
    with direct.transaction(live.database, snapshot=True) as conn:
        for schema in set_aside.replaced_schemas(conn):
            options = f"{live.database.query.get('options', '')} -csearch_path={schema}".strip()
            stores.append((live.database.update_query_dict({"options": options}), live.folder / schema))
    for database, folder in stores:
        revision = migrate.current_revision(database)
        if not revision:
            continue
        if revision != max(migrate.revisions()):
            with direct.transaction(database) as conn:
                migrate.upgrade(conn)
        has_files = any((folder / name).exists() for name in ("files", "scratch"))
        work(
            DatabaseWithFiles(database, folder)
            if has_files
            else DatabaseWithFiles(database, live.folder, owns_folder=False)
        )
    for file in set_aside.migration_backups(live.folder):
        with archive.open_verified(file) as (source, manifest):
            if mentioning is None or _mentions_any(source, mentioning):
                _rewrite(file, source, manifest.revision, live.folder, work)


def _mentions_any(source: ZipFile, ids: Collection[str]) -> bool:
    """Return whether an archive contains any of these ids."""
    # Slack's links spell a message's id without its dot.
    wanted = {spelling.encode() for key in ids for spelling in (key, key.replace(".", ""), key.lstrip("$"))}
    for member in {f"tables/{table}.jsonl" for table in _TABLES_WITH_MESSAGE_IDS} & set(source.namelist()):
        with source.open(member) as lines:
            if any(spelling in line for line in lines for spelling in wanted):
                return True
    return False


def _rewrite(
    file: Path, source: ZipFile, revision: str, data_dir: Path, work: Callable[[DatabaseWithFiles], object]
) -> None:
    """Apply `work` to an archive.

    The archive keeps its schema, so that the release that wrote it can still restore it.
    """
    with tempfile.TemporaryDirectory(prefix="rewriting-", dir=file.parent) as folder:
        database = direct.database_url(Path(folder), None)
        dumped = Path(folder, "tables.zip")
        with direct.transaction(database) as conn:
            migrate.upgrade(conn, revision)
            table_dump.load(conn, source)
            migrate.upgrade(conn)
        work(DatabaseWithFiles(database, data_dir, owns_folder=False))
        with direct.transaction(database, snapshot=True) as conn, ZipFile(dumped, "w") as into:
            table_dump.dump(conn, into)
        with ZipFile(dumped) as changed, atomic.replace_file(file) as raw, ZipFile(raw, "w", ZIP_DEFLATED) as into:
            for name in source.namelist():
                if name in changed.namelist():
                    _copy_rows(name, source, changed, into)
                else:
                    into.writestr(name, source.read(name))


def _copy_rows(name: str, source: ZipFile, changed: ZipFile, into: ZipFile) -> None:
    """Write a table's changed rows, with only the columns that the original archive had."""
    with source.open(name) as old, changed.open(name) as new, into.open(name, "w", force_zip64=True) as lines:
        if first := old.readline():
            columns = list(json.loads(first))
            for row in map(json.loads, new):
                lines.write(json.dumps({column: row[column] for column in columns}).encode() + b"\n")
