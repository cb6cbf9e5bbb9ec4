"""Writes the database and the data folder to one backup file, while the bot runs."""

import os
import sqlite3
import stat
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import sqlalchemy as sa

from bot.config import sealed_variables
from bot.config.base import KEY_FILE, Config, StartError
from bot.config.process_locks import files_lock
from bot.data.purge import purge_files
from storage.engine import direct, migrate
from storage.engine.database import StorageError
from storage.lifecycle import archive
from storage.open import check_restore_finished
from storage.queries import backups

MATRIX_FOLDER = "matrix"
TOOL_FOLDERS = ("projects", "scratch", "worktrees")
"""The folders in which tools create files."""
BACKED_UP = (sealed_variables.FILE, MATRIX_FOLDER, "files", *TOOL_FOLDERS)
"""The entries of the data folder that go into a backup. The key file is left out, and Matrix's files are encrypted."""


def database_of(config: Config, data_dir: Path | None = None) -> sa.URL:
    """Return the URL of the configured database.

    `data_dir` overrides the folder in which a SQLite file is looked for.
    """
    url = config.settings.database
    return direct.database_url(data_dir or config.data_dir, url.get_secret_value() if url else None)


def back_up(config: Config, file: Path) -> list[str]:
    """Write a backup to `file`. Return a sentence for each problem that was not worth failing for."""
    data_dir = config.data_dir.resolve()
    database = database_of(config)
    began = time.time()
    if any(file.resolve().is_relative_to((data_dir / name).resolve()) for name in (*BACKED_UP, KEY_FILE)):
        raise StartError(f"{file} would be part of its own backup; choose a place outside {data_dir}")
    if file.exists() and not (file.is_file() and (archive.is_backup(file) or not file.stat().st_size)):
        raise StartError(f"{file} exists and is no earlier backup; name another file")
    check_restore_finished(data_dir)
    revision = migrate.current_revision(database)
    if not revision:
        raise StartError(f"there is no database to back up for {data_dir}; is this the bot's folder, or its --config?")

    caveats: list[str] = []
    # The rows are written first, so that the files and the keys are at least as new as the rows that refer to them.
    with files_lock(data_dir):
        if revision == max(migrate.revisions()):
            # Finish pending deletions, or a file that was deleted a moment ago would be in the backup.
            purge_files(config, database)
        with archive.create(file, database, with_files=True) as into:
            for name in BACKED_UP:
                if name == MATRIX_FOLDER:
                    _add_matrix(into, config)
                else:
                    _add_tree(into, data_dir, name, caveats)
    try:
        with direct.transaction(database) as conn:
            backups.record_backup(conn, began)
    except StorageError as error:
        caveats.append(f"The backup is whole, but its time can't be recorded in {error}.")
    return caveats


def _add_tree(into: ZipFile, data_dir: Path, top: str, caveats: list[str]) -> None:
    """Add a file or a folder tree.

    `top` may be a link that the operator made, but no link below it is followed, since tools can make links.
    """
    root = (data_dir / top).resolve()

    def on_error(error: OSError) -> None:
        if top in TOOL_FOLDERS and isinstance(error, PermissionError):
            caveats.append(f"Left out {error.filename!r} in {top}, which this user may not read.")
        elif not isinstance(error, FileNotFoundError):
            raise error

    if not root.is_dir():
        _add_entry(into, Path(top), str(root), None, on_error)
        return
    for path, folders, files, handle in os.fwalk(root, onerror=on_error):
        relative = top / Path(path).relative_to(root)
        archive.add(into, relative, os.fstat(handle), BytesIO())
        for name in (*folders, *files):
            if top in TOOL_FOLDERS or not name.startswith("partial-"):
                _add_entry(into, relative / name, name, handle, on_error)


def _add_entry(
    into: ZipFile, as_name: Path, name: str, folder: int | None, on_error: Callable[[OSError], None]
) -> None:
    """Add a regular file or a symbolic link, and skip anything else.

    `folder` is the descriptor of its parent folder.
    """
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            target = os.fsencode(os.readlink(name, dir_fd=folder))
            archive.add(into, as_name, status, BytesIO(target))
            return
        if not stat.S_ISREG(status.st_mode):
            return
        handle = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError as error:
        on_error(error)
        return
    with os.fdopen(handle, "rb") as content:
        archive.add(into, as_name, status, content)


def _add_matrix(into: ZipFile, config: Config) -> None:
    """Add Matrix's files in encrypted form, because they hold the access token, the identity and the room keys."""

    def on_error(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    root = (config.data_dir / MATRIX_FOLDER).resolve()
    for path, _, files in os.walk(root, onerror=on_error):
        relative = MATRIX_FOLDER / Path(path).relative_to(root)
        archive.add(into, relative, Path(path).stat(), BytesIO())
        for file in (Path(path, name) for name in files if not name.endswith(("-journal", "-wal", "-shm"))):
            with suppress(FileNotFoundError):
                content = _copy_of_database(file) if file.suffix == ".db" else file.read_bytes()
                archive.add_sealed(into, relative / file.name, content, config.keyring)


def _copy_of_database(file: Path) -> bytes:
    """Return the bytes of a SQLite file. SQLite itself makes the copy, because the file is in use."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, file.name)
        try:
            with closing(sqlite3.connect(file)) as live, closing(sqlite3.connect(copy)) as snapshot:
                live.backup(snapshot)
        except sqlite3.Error as error:
            raise StartError(f"{file} can't be copied: {error}") from None
        return copy.read_bytes()
