"""A backup holds no usable credential, and a restore never loses a key."""

from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest

from bot.config.base import Config
from bot.data.backup import back_up, database_of
from bot.data.restore import UndecryptableCredentials, restore_backup
from storage.engine import direct, migrate
from storage.lifecycle import archive
from storage.queries import credentials
from tests.support.config import Settings

pytestmark = pytest.mark.unmigrated

SIGN_IN, LOGIN, VARIABLE = "ana/tokens/wiki", Path("matrix/@hand/credentials.json"), "SEALED_MCP_WIKI_KEY"
NOTHING = UndecryptableCredentials(matrix=False, sign_ins=0, variables=[])


def installed(folder, **settings):
    folder.mkdir(exist_ok=True)
    return Config(Settings.model_validate({"data_dir": folder} | settings), folder, {})


def fill(config, word):
    with direct.transaction(database_of(config)) as conn:
        migrate.upgrade(conn)
        credentials.put(conn, config.keyring, SIGN_IN, f"{word} token", 0)
    config.sealed_variables.store({VARIABLE: f"{word} key"})
    for name, text in ((LOGIN, f"{word} login"), ("files/00", f"{word} attachment")):
        (config.data_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (config.data_dir / name).write_text(text)
    return config


def usable(config):
    with direct.transaction(database_of(config)) as conn:
        token = credentials.get(conn, config.keyring, SIGN_IN, 0)
    login = config.data_dir / LOGIN
    return [token, config.sealed_variables.decrypt_all()[VARIABLE], login.read_text() if login.exists() else None]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


def test_the_file_alone_gives_no_credential_and_restores_the_rest(tmp_path, file, database_url):
    back_up(old := fill(installed(tmp_path / "old"), "old"), file)
    with ZipFile(file) as backup:
        everything = b"".join(map(backup.read, backup.namelist()))
    for secret in (b"old token", b"old key", b"old login", old.keyring.file.read_bytes().strip()):
        assert secret not in everything

    new = installed(tmp_path / "new", database=database_url)
    assert restore_backup(new, file, replace=False).locked == UndecryptableCredentials(
        matrix=True, sign_ins=1, variables=[VARIABLE]
    )
    assert usable(new) == [None] * 3 and (new.data_dir / "files/00").read_text() == "old attachment"

    new.keyring.file.write_bytes(old.keyring.file.read_bytes())
    assert restore_backup(new, file, replace=True).locked == NOTHING
    assert usable(new) == ["old token", "old key", "old login"]


def test_a_key_in_the_config_restores_everything(tmp_path, file):
    back_up(fill(installed(tmp_path / "old", secret_keys=["k" * 32]), "old"), file)
    assert (
        restore_backup(new := installed(tmp_path / "new", secret_keys=["k" * 32]), file, replace=False).locked
        == NOTHING
    )
    assert usable(new) == ["old token", "old key", "old login"]


def test_a_backup_still_opens_after_several_rotations(tmp_path, file):
    back_up(config := fill(installed(tmp_path / "data"), "old"), file)
    for _ in range(3):
        config.keyring.rotate()
    assert restore_backup(config, file, replace=True).locked == NOTHING
    assert usable(config) == ["old token", "old key", "old login"]


def test_a_backup_under_another_key_leaves_the_key_and_the_working_credentials_in_place(tmp_path, file):
    back_up(fill(installed(tmp_path / "old"), "old"), file)
    key = (new := fill(installed(tmp_path / "new"), "new")).keyring.file.read_bytes()
    assert restore_backup(new, file, replace=True).locked == UndecryptableCredentials(
        matrix=True, sign_ins=1, variables=[]
    )
    assert new.keyring.file.read_bytes() == key and usable(new) == [None, "new key", "new login"]


def test_a_backup_of_the_first_release_brings_its_key_and_its_matrix_login(tmp_path, file):
    old = fill(installed(tmp_path / "old"), "old")
    with archive.create(file, database_of(old), with_files=True) as into:
        for name in (Path("secret.key"), LOGIN.parent.parent, LOGIN.parent, LOGIN):
            path = old.data_dir / name
            archive.add(into, name, path.stat(), BytesIO(path.read_bytes() if path.is_file() else b""))
    assert restore_backup(new := fill(installed(tmp_path / "new"), "new"), file, replace=True).locked == NOTHING
    assert usable(new) == ["old token", "new key", "old login"]
    assert (new.data_dir / LOGIN).stat().st_mode & 0o777 == 0o600
