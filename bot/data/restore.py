"""Restores a backup. It is unpacked and loaded before any existing data is moved, and nothing is deleted."""

import json
import os
import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from sqlalchemy import Connection

from bot.config import data_folder, sealed_variables
from bot.config.base import KEY_FILE, Config, StartError
from bot.config.process_locks import files_lock, lock_everything
from bot.config.sealed_variables import SealedVariables
from bot.data import after_restore
from bot.data.backup import BACKED_UP, MATRIX_FOLDER, database_of
from bot.data.hooks import data_hooks_of
from storage.engine import direct, migrate
from storage.files.atomic import sync
from storage.files.keyring import Keyring
from storage.lifecycle import archive, table_dump
from storage.open import UNFINISHED_RESTORE_FILE, migration_lock
from storage.queries import credentials

_SQLITE_FILES = tuple(direct.SQLITE_FILE + end for end in ("-wal", "-shm", "-journal", ""))


@dataclass(frozen=True)
class UndecryptableCredentials:
    """The credentials in a backup that no key opens."""

    matrix: bool
    sign_ins: int
    variables: list[str]
    """The names under which the config refers to credentials of MCP servers."""


@dataclass(frozen=True, kw_only=True)
class RestoreResult:
    """What a restore did, for the command's report."""

    taken_at: float
    resumed: after_restore.WorkNeedingAttention
    set_aside: list[str]
    """Where the data that was there before is now."""
    kept_keys: bool
    """Whether the existing Matrix store was kept, because it belongs to the same device as the backup's."""
    locked: UndecryptableCredentials


def restore_backup(config: Config, file: Path, *, replace: bool) -> RestoreResult:
    """Restore a backup. With `replace`, existing data is set aside; without it, existing data is an error."""
    data_dir = config.data_dir
    staging = data_dir / "restoring"
    aside = name_for_replaced()
    with ExitStack() as stack:
        lock_everything(stack, data_dir)
        stack.enter_context(migration_lock(data_dir))
        stack.enter_context(files_lock(data_dir))
        source, manifest = stack.enter_context(archive.open_verified(file))
        keys = config.keyring
        kept_keys = _has_same_device(data_dir, source, keys)
        matrix_locked = not archive.can_unseal(source, keys)
        names = _names_to_restore(config, manifest, keep_matrix=kept_keys or matrix_locked)
        in_the_way = [name for name in names if os.path.lexists(data_dir / name)]

        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        with direct.transaction(database_of(config, staging)) as conn:
            in_use = migrate.revision_of(conn) is not None
            if (in_the_way or in_use) and not replace:
                where = "the database" if in_use else f"{data_dir} ({', '.join(in_the_way)})"
                raise StartError(f"there is data in {where}. With --replace it is set aside, and none is deleted")
            archive.extract(source, staging, (*BACKED_UP, KEY_FILE))  # The first release's backups contain their key.
            archive.extract_sealed(source, staging, [MATRIX_FOLDER], keys)
            if in_use:
                table_dump.set_aside(conn, aside)
            _load_tables(conn, source, manifest.revision)
            resumed = after_restore.prepare_to_resume(conn, manifest.taken_at, time.time(), data_hooks_of(config))
            locked_variables = _merge_secrets(config, staging)
            locked = UndecryptableCredentials(
                matrix_locked, credentials.count_locked_tokens(conn, keys), locked_variables
            )
            (data_dir / UNFINISHED_RESTORE_FILE).touch()
            os.sync()

        _move_entries(in_the_way, data_dir, data_dir / aside)
        _move_entries([name for name in names if os.path.lexists(staging / name)], staging, data_dir)
        data_folder.make_private(data_dir)
        sync(data_dir)
        (data_dir / UNFINISHED_RESTORE_FILE).unlink()
    set_aside = [str(data_dir / aside)] if in_the_way else []
    if in_use:
        set_aside.append(f"the database's schema {aside}")
    return RestoreResult(
        taken_at=manifest.taken_at, resumed=resumed, set_aside=set_aside, kept_keys=kept_keys, locked=locked
    )


def _names_to_restore(config: Config, manifest: archive.BackupManifest, *, keep_matrix: bool) -> list[str]:
    """Return the entries of the data folder that the backup replaces."""
    left_in_place = (sealed_variables.FILE, MATRIX_FOLDER) if keep_matrix else (sealed_variables.FILE,)
    names = [name for name in BACKED_UP if name not in left_in_place] if manifest.with_files else []
    if config.settings.database is None:
        names += _SQLITE_FILES
    return names


def _load_tables(conn: Connection, source: ZipFile, revision: str) -> None:
    """Load the backup's rows into the schema that it was taken with, and migrate them to this release's."""
    migrate.upgrade(conn, revision)
    try:
        table_dump.load(conn, source)
    except (KeyError, ValueError, TypeError):
        raise archive.BadArchiveError("has tables that were changed after it was written") from None
    migrate.upgrade(conn)


def _merge_secrets(config: Config, staging: Path) -> list[str]:
    """Add the backup's keys and sealed variables to the existing ones. Return the variables that no key opens."""
    config.keyring.add_keys_from(staging / KEY_FILE)
    config.sealed_variables.add_missing_from(SealedVariables(staging, config.keyring))
    return [name for name, value in config.sealed_variables.decrypt_all().items() if value is None]


def _move_entries(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        target.mkdir(mode=0o700, exist_ok=True)
        (source / name).rename(target / name)


def name_for_replaced() -> str:
    """Return a new name for the folder or the schema that takes data which is set aside."""
    return f"replaced_{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(2).hex()}"


def _has_same_device(data_dir: Path, source: ZipFile, keys: Keyring) -> bool:
    """Return whether the data folder's Matrix logins are for the same devices as the backup's.

    The existing store then has every key that the backup has, and also the keys that have come since.
    """
    logins = list(data_dir.glob(f"{MATRIX_FOLDER}/*/credentials.json"))
    for login in logins:
        has_store = any(login.parent.glob("*.db"))
        device = _device_of(login.read_bytes()) if has_store else None
        if not device or device != _device_of(archive.content_of(source, login.relative_to(data_dir), keys)):
            return False
    return bool(logins)


def _device_of(login: bytes | None) -> str | None:
    """Return the device that a Matrix credentials file names.

    Its tokens cannot identify it, since each refresh changes them.
    """
    try:
        return str(json.loads(login or b"")["device_id"])
    except (ValueError, LookupError, TypeError):
        return None
