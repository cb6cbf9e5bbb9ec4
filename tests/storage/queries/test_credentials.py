import asyncio

from storage.files.keyring import Keyring
from storage.queries import credentials


def test_a_sealed_value_opens_only_under_its_name_and_unchanged(tmp_path):
    keys = Keyring(tmp_path / "secret.key")
    sealed = keys.seal("ana", "token")
    assert keys.open("ana", sealed) == "token" and sealed != keys.seal("ana", "token")
    assert keys.open("ben", sealed) is keys.open("ana", sealed[:-1]) is keys.open("ana", b"") is None
    assert keys.file.stat().st_mode & 0o777 == 0o600


async def test_of_many_who_swap_a_value_one_wins_and_it_expires(db, tmp_path):
    keys = Keyring(tmp_path / "secret.key", ["a" * 32])
    for old in (None, "first"):
        swaps = (
            db.write(credentials.compare_and_swap, keys, "name", old, "second" if old else "first", 0, 10)
            for _ in range(8)
        )
        assert sum(await asyncio.gather(*swaps)) == 1
    assert [await db.read(credentials.get, keys, "name", now) for now in (9, 10)] == ["second", None]


async def test_a_value_that_no_key_opens_is_counted_and_kept(db, tmp_path):
    old, new, both = (Keyring(tmp_path / "secret.key", keys) for keys in (["old"], ["new"], ["new", "old"]))
    await db.write(credentials.compare_and_swap, old, "name", None, "token", 0)
    assert [await db.write(credentials.reseal, keys) for keys in (new, both)] == [(0, 1), (1, 0)]
    assert [await db.read(credentials.get, keys, "name", 0) for keys in (old, new)] == [None, "token"]
