"""A backup's file, the refusals of `restore`, and the backup before a migration."""

import os
import shutil
import sqlite3
import stat
from contextlib import ExitStack, closing
from zipfile import ZipFile

import pytest
import sqlalchemy as sa

from bot.config.base import Config, StartError
from bot.config.process_locks import lock_server, lock_terminal
from bot.data.backup import back_up, database_of
from bot.data.restore import restore_backup
from storage.engine import direct, migrate
from storage.engine.database import StorageError
from storage.lifecycle.archive import BadArchiveError
from storage.open import UNFINISHED_RESTORE_FILE, open_database
from storage.queries import credentials, inbox
from tests.support.config import Settings

pytestmark = pytest.mark.unmigrated

SECOND = '''"""Give cursors a colour."""
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9000", "{after}"
def upgrade():
    op.add_column("cursors", sa.Column("colour", sa.Text()))
'''


def installed(folder, url=None):
    folder.mkdir(exist_ok=True)
    return Config(Settings.model_validate({"data_dir": folder, "database": url}), folder, {})


def store(config, message):
    with direct.transaction(database_of(config)) as conn:
        if not migrate.revision_of(conn):
            migrate.upgrade(conn)
        inbox.add(conn, inbox.InboxKey("slack", "C1", message, "message"), None, 0)


def stored(config, table="inbox"):
    with direct.transaction(database_of(config)) as conn:
        return list(conn.scalars(sa.text(f"SELECT message FROM {table} ORDER BY id")))


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.suffix != ".lock")
    return {each: each.read_bytes() for each in files}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


@pytest.fixture
def old(tmp_path):
    store(config := installed(tmp_path / "old"), "first")
    return config


@pytest.fixture
def new(tmp_path):
    return installed(tmp_path / "new")


def test_keys_and_files_come_back_as_they_were(old, new, file):
    site, device = old.data_dir / "projects/site", old.data_dir / "matrix/@hand%3Aexample.org"
    for folder in (site / "empty", device, old.data_dir / "cache", old.data_dir / "scratch/ab", old.data_dir / "files"):
        folder.mkdir(parents=True)
    odd = os.fsdecode(b"caf\xe9 100%41\\.sh")
    (site / odd).write_text("exit")
    (site / odd).chmod(0o750)
    (site / "key").symlink_to(old.data_dir / "secret.key")
    (site / "up").symlink_to("..")
    os.mkfifo(site / "pipe")
    for name in ("cache/index", "scratch/ab/notes", "files/00", "files/partial-1"):
        (old.data_dir / name).write_text(name)
    with direct.transaction(database_of(old)) as conn:
        credentials.compare_and_swap(conn, old.keyring, "token", None, "sesame", 0)
    with closing(sqlite3.connect(device / "store.db", isolation_level=None)) as keys:
        keys.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE k AS SELECT 'kept' AS v; BEGIN; UPDATE k SET v = 'half'"
        )
        assert back_up(old, file) == []
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    shutil.copy(old.keyring.file, new.keyring.file)
    restore_backup(new, file, replace=False)
    site = new.data_dir / "projects/site"
    assert {each.name for each in site.iterdir()} == {odd, "empty", "key", "up"}
    assert ((site / odd).stat().st_mode & 0o777, str((site / "up").readlink())) == (0o750, "..")
    assert (site / "key").is_symlink()
    assert (new.data_dir / "secret.key").stat().st_mode & 0o777 == 0o600
    assert (new.data_dir / "scratch/ab/notes").exists() and not (new.data_dir / "cache").exists()
    assert [each.name for each in (new.data_dir / "files").iterdir()] == ["00"]
    with closing(sqlite3.connect(new.data_dir / "matrix" / device.name / "store.db")) as keys:
        assert keys.execute("SELECT v FROM k").fetchall() == [("kept",)]
    with direct.transaction(database_of(new)) as conn:
        assert credentials.get(conn, new.keyring, "token", 0) == "sesame"


def test_data_that_is_there_is_set_aside_only_when_asked(tmp_path, file, database_url):
    store(config := installed(tmp_path / "data", database_url), "first")
    back_up(config, file)
    store(config, "second")
    with pytest.raises(StartError, match="--replace"):
        restore_backup(config, file, replace=False)
    assert stored(config) == ["first", "second"]

    [aside] = restore_backup(config, file, replace=True).set_aside
    store(config, "third")
    assert stored(config) == ["first", "third"]
    before = stored(config, f"{aside.split()[-1]}.inbox") if database_url else stored(installed(tmp_path / aside))
    assert before == ["first", "second"]


def test_no_cut_or_flipped_byte_passes_for_other_data_or_changes_anything(old, file):
    (old.data_dir / "files").mkdir()
    (old.data_dir / "files/00").write_text("content")
    back_up(old, file)
    whole, before = file.read_bytes(), contents(old.data_dir)
    in_file = whole.index(b"data/files/00") + len("data/files/00") + 21
    flipped = whole[:in_file] + bytes([whole[in_file] ^ 1]) + whole[in_file + 1 :]
    for damaged in (b"", b"my shopping list", flipped, *(whole[:end] for end in range(1, len(whole), 97))):
        file.write_bytes(damaged)
        with pytest.raises(BadArchiveError, match="damaged"):
            restore_backup(old, file, replace=True)
    assert contents(old.data_dir) == before


@pytest.mark.parametrize("name", ["data/../out", "data/projects/../../out", "data/%2Fout", "data/threadhand.db"])
def test_a_member_that_would_land_elsewhere_is_refused(old, new, file, name):
    back_up(old, file)
    with ZipFile(file) as source:
        members = {each: source.read(each) for each in source.namelist()}
    del members["tables/pauses.jsonl"]
    with ZipFile(file, "w") as changed:
        for each, content in (members | {name: b"x"}).items():
            changed.writestr(each, content)
    with pytest.raises(BadArchiveError, match="no backup does"):
        restore_backup(new, file, replace=False)
    assert not contents(new.data_dir)


@pytest.mark.parametrize("lock", [lock_server, lock_terminal])
def test_a_restore_refuses_a_bot_that_runs(old, file, lock):
    back_up(old, file)
    with ExitStack() as held, pytest.raises(StartError, match="stop it first"):
        lock(held, old.data_dir)
        restore_backup(old, file, replace=True)


async def test_nothing_starts_on_a_restore_that_was_cut_off(old, file):
    back_up(old, file)
    (old.data_dir / UNFINISHED_RESTORE_FILE).touch()
    with pytest.raises(StorageError, match="restore was cut off"):
        await open_database(old.data_dir)
    restore_backup(old, file, replace=True)
    await (await open_database(old.data_dir)).close()


def test_the_same_matrix_devices_newer_keys_stay_and_anothers_are_replaced(old, file):
    (device := old.data_dir / "matrix/@hand").mkdir(parents=True)
    (device / "credentials.json").write_text('{"device_id": "ONE", "token": "first"}')
    (device / "store.db").touch()
    back_up(old, file)
    (device / "credentials.json").write_text('{"device_id": "ONE", "token": "refreshed"}')
    assert restore_backup(old, file, replace=True).kept_keys
    (device / "credentials.json").write_text('{"device_id": "ANOTHER"}')
    assert not restore_backup(old, file, replace=True).kept_keys
    assert "ONE" in (device / "credentials.json").read_text()


async def test_a_migration_backs_up_first_and_that_backup_is_the_way_back(tmp_path, file, database_url, monkeypatch):
    config, first = installed(tmp_path / "data", database_url), max(migrate.revisions())
    assert migrate.pending_migrations(config.data_dir, database_url) == [] and not contents(config.data_dir)
    store(config, "first")
    (config.data_dir / "secret.key").write_text("key")
    later = shutil.copytree(migrate.MIGRATIONS, tmp_path / "migrations")
    (later / "versions/9000_colour.py").write_text(SECOND.format(after=first))
    way_back = config.data_dir / f"backups/schema-{first}.zip"

    with monkeypatch.context() as upgraded:
        upgraded.setattr(migrate, "MIGRATIONS", later)
        way_back.parent.touch()
        with pytest.raises(StorageError, match="not migrated"):
            await open_database(config.data_dir, database_url)
        assert migrate.pending_migrations(config.data_dir, database_url) == ["9000: Give cursors a colour."]
        way_back.parent.unlink()
        await (await open_database(config.data_dir, database_url)).close()
        assert migrate.pending_migrations(config.data_dir, database_url) == []
        store(config, "second")
        back_up(config, file)
        restore_backup(other := installed(tmp_path / "other"), way_back, replace=False)
        assert migrate.current_revision(database_of(other)) == "9000"

    before = contents(config.data_dir)
    with pytest.raises(StorageError, match="newer"):
        migrate.pending_migrations(config.data_dir, database_url)
    with pytest.raises(StorageError, match="newer"):
        await open_database(config.data_dir, database_url)
    with pytest.raises(BadArchiveError, match="newer release"):
        restore_backup(config, file, replace=True)
    assert contents(config.data_dir) == before
    restore_backup(config, way_back, replace=True)
    assert (stored(config), (config.data_dir / "secret.key").read_text()) == (["first"], "key")


def test_a_backup_that_fails_says_why_and_leaves_the_earlier_one(old, file):
    back_up(old, file)
    (old.data_dir / "matrix").mkdir()
    (old.data_dir / "matrix/store.db").write_text("my shopping list " * 100)
    before = contents(file.parent)
    with pytest.raises(StartError, match=r"store\.db can't be copied"):
        back_up(old, file)
    assert contents(file.parent) == before


def test_a_backup_overwrites_nothing_else_and_is_never_of_nothing(old, new, file):
    with ZipFile(photos := file.with_name("photos.zip"), "w") as album:
        album.writestr("beach.jpg", "sand")
    for config, to, cause in (
        (old, photos, "no earlier backup"),
        (old, old.data_dir / "threadhand.db", "no earlier backup"),
        (old, old.data_dir / "projects/backup.zip", "part of its own backup"),
        (new, file, "no database"),
    ):
        with pytest.raises(StartError, match=cause):
            back_up(config, to)
    assert ZipFile(photos).read("beach.jpg") == b"sand"
