"""Puts a backup in place. It is unpacked and loaded before anything that exists is moved, and nothing is deleted."""

import json
import os
import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from bot import data_folder, sealed_variables
from bot.config import KEY_FILE, Config, StartError
from bot.keeping import resuming
from bot.keeping.backing_up import KEPT, MATRIX, database_of
from bot.locks import files_lock, lock_everything
from bot.sealed_variables import SealedVariables
from storage import archive, credentials, dumping, opening, upgrading
from storage.durable import sync
from storage.keyring import Keyring

_SQLITE = tuple(upgrading.SQLITE_FILE + end for end in ("-wal", "-shm", "-journal", ""))


@dataclass(frozen=True)
class Locked:
    """The credentials of a backup that no key opens."""

    matrix: bool
    sign_ins: int
    variables: list[str]
    """The names under which the config refers to credentials of MCP servers."""


@dataclass(frozen=True)
class Restored:
    taken_at: float
    resumed: resuming.Resumed
    set_aside: list[str]
    """Where that which was there before is now."""
    kept_keys: bool
    locked: Locked


def restore(config: Config, file: Path, *, replace: bool) -> Restored:
    data_dir, on_sqlite = config.data_dir, config.settings.database is None
    staging, aside = data_dir / "restoring", name_for_replaced()
    with ExitStack() as stack:
        lock_everything(stack, data_dir)
        stack.enter_context(opening.migration_lock(data_dir))
        stack.enter_context(files_lock(data_dir))
        source, manifest = stack.enter_context(archive.reading(file))
        keys = config.keyring
        kept_keys, matrix_locked = _has_same_device(data_dir, source, keys), not archive.can_unseal(source, keys)
        left_in_place = (sealed_variables.FILE, MATRIX) if kept_keys or matrix_locked else (sealed_variables.FILE,)
        names = [name for name in KEPT if manifest.with_files and name not in left_in_place]
        if on_sqlite:
            names += _SQLITE
        in_the_way = [name for name in names if os.path.lexists(data_dir / name)]

        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        with upgrading.transaction(database_of(config, staging)) as conn:
            in_use = upgrading.revision_of(conn) is not None
            if (in_the_way or in_use) and not replace:
                there = "the database" if in_use else f"{data_dir} ({', '.join(in_the_way)})"
                raise StartError(f"there is data in {there}. With --replace it is set aside, and none is deleted")
            archive.extract(source, staging, (*KEPT, KEY_FILE))  # The first release's backups hold their key.
            archive.extract_sealed(source, staging, [MATRIX], keys)
            if in_use:
                dumping.set_aside(conn, aside)
            upgrading.upgrade(conn, manifest.revision)
            try:
                dumping.load(conn, source)
            except (KeyError, ValueError, TypeError):
                raise archive.BadArchive("has tables that were changed after it was written") from None
            upgrading.upgrade(conn)
            resumed = resuming.prepare(conn, manifest.taken_at, time.time())
            keys.add_keys_from(staging / KEY_FILE)
            config.sealed_variables.add_missing_from(SealedVariables(staging, keys))
            variables = [name for name, value in config.sealed_variables.opened().items() if value is None]
            locked = Locked(matrix_locked, credentials.count_locked_tokens(conn, keys), variables)
            (data_dir / opening.HALF_RESTORED).touch()
            os.sync()

        for name in in_the_way:
            (data_dir / aside).mkdir(mode=0o700, exist_ok=True)
            (data_dir / name).rename(data_dir / aside / name)
        for name in (name for name in names if os.path.lexists(staging / name)):
            (staging / name).rename(data_dir / name)
        data_folder.make_private(data_dir)
        sync(data_dir)
        (data_dir / opening.HALF_RESTORED).unlink()
    set_aside = [str(data_dir / aside)] if in_the_way else []
    if in_use:
        set_aside.append(f"the database's schema {aside}")
    return Restored(manifest.taken_at, resumed, set_aside, kept_keys, locked)


def name_for_replaced() -> str:
    return f"replaced_{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(2).hex()}"


def _has_same_device(data_dir: Path, source: ZipFile, keys: Keyring) -> bool:
    """Its store then has every key of the backup's, and those that came since."""
    logins = list(data_dir.glob(f"{MATRIX}/*/credentials.json"))
    return bool(logins) and all(
        any(each.parent.glob("*.db"))
        and (device := _device_of(each.read_bytes()))
        and device == _device_of(archive.content_of(source, each.relative_to(data_dir), keys))
        for each in logins
    )


def _device_of(login: bytes | None) -> str | None:
    """The device that a Matrix credentials file names. The file's tokens change with every refresh."""
    try:
        return str(json.loads(login or b"")["device_id"])
    except (ValueError, LookupError, TypeError):
        return None
