"""The copies of its data that the bot has set aside by itself: before a restore, and before a migration."""

import json
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import sqlalchemy as sa
from sqlalchemy import Connection

from storage import archive, dumping, durable, upgrading

REPLACED = "replaced_"
_WITH_IDS = ("messages", "inputs", "runs", "calls", "copies")


@dataclass(frozen=True)
class Store:
    """A database, with the folder that has its files."""

    database: sa.URL
    folder: Path
    owns_folder: bool = True
    """False if only the database was set aside, so that its files are those of the running bot."""


def has_older_copies(conn: Connection, data_dir: Path) -> bool:
    return any(data_dir.glob(f"{REPLACED}*")) or any(_archives(data_dir)) or any(_schemas(conn))


def apply_to_each(live: Store, work: Callable[[Store], object], naming: Collection[str] | None = None) -> None:
    """Run `work` on each copy, with this release's schema. An archive is skipped if it has none of the ids `naming`."""
    stores = [(upgrading.address(each, None), each) for each in sorted(live.folder.glob(f"{REPLACED}*"))]
    with upgrading.transaction(live.database, snapshot=True) as conn:
        for schema in _schemas(conn):
            options = f"{live.database.query.get('options', '')} -csearch_path={schema}".strip()
            stores.append((live.database.update_query_dict({"options": options}), live.folder / schema))
    for database, folder in stores:
        if revision := upgrading.current(database):
            if revision != max(upgrading.revisions()):
                with upgrading.transaction(database) as conn:
                    upgrading.upgrade(conn)
            has_files = any((folder / name).exists() for name in ("files", "scratch"))
            work(Store(database, folder) if has_files else Store(database, live.folder, owns_folder=False))
    for file in _archives(live.folder):
        with archive.reading(file) as (source, manifest):
            if naming is None or _names_any(source, naming):
                _rewrite(file, source, manifest.revision, live.folder, work)


def _archives(data_dir: Path) -> list[Path]:
    return sorted(data_dir.glob("backups/schema-*.zip"))


def _schemas(conn: Connection) -> Iterator[str]:
    if conn.dialect.name == "postgresql":
        yield from (each for each in sa.inspect(conn).get_schema_names() if each.startswith(REPLACED))


def _names_any(source: ZipFile, ids: Collection[str]) -> bool:
    """Slack's links spell a message's id without its dot."""
    wanted = {spelling.encode() for each in ids for spelling in (each, each.replace(".", ""), each.lstrip("$"))}
    for member in {f"tables/{table}.jsonl" for table in _WITH_IDS} & set(source.namelist()):
        with source.open(member) as lines:
            if any(each in line for line in lines for each in wanted):
                return True
    return False


def _rewrite(file: Path, source: ZipFile, revision: str, data_dir: Path, work: Callable[[Store], object]) -> None:
    """The archive keeps its own schema, so that the release that wrote it can still restore it."""
    with tempfile.TemporaryDirectory(prefix="rewriting-", dir=file.parent) as folder:
        database, dumped = upgrading.address(Path(folder), None), Path(folder, "tables.zip")
        with upgrading.transaction(database) as conn:
            upgrading.upgrade(conn, revision)
            dumping.load(conn, source)
            upgrading.upgrade(conn)
        work(Store(database, data_dir, owns_folder=False))
        with upgrading.transaction(database, snapshot=True) as conn, ZipFile(dumped, "w") as into:
            dumping.dump(conn, into)
        with ZipFile(dumped) as changed, durable.replacing(file) as raw, ZipFile(raw, "w", ZIP_DEFLATED) as into:
            for name in source.namelist():
                if name in changed.namelist():
                    _copy_rows(name, source, changed, into)
                else:
                    into.writestr(name, source.read(name))


def _copy_rows(name: str, source: ZipFile, changed: ZipFile, into: ZipFile) -> None:
    """A table's rows as they are now, with the columns that it had before."""
    with source.open(name) as old, changed.open(name) as new, into.open(name, "w", force_zip64=True) as lines:
        if first := old.readline():
            columns = list(json.loads(first))
            for row in map(json.loads, new):
                lines.write(json.dumps({column: row[column] for column in columns}).encode() + b"\n")
