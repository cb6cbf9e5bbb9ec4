"""The rewrite that removes the copies which SQLite leaves when it moves rows between pages."""

import random
import sqlite3
from contextlib import closing

import sqlalchemy as sa

from storage.engine import vacuum


def test_a_rewrite_removes_what_secure_delete_leaves_but_only_of_a_small_database(tmp_path, monkeypatch):
    file = tmp_path / "test.db"
    generator = random.Random(1)
    with closing(sqlite3.connect(file)) as conn, conn:
        conn.execute("PRAGMA secure_delete=ON")
        conn.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT)")
        for _ in range(3000):
            text = "secret " * generator.randrange(1, 60)
            conn.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (generator.randrange(3000), text))
        conn.execute("UPDATE notes SET text = printf('%.*c', length(text), 'x')")
    url = sa.make_url(f"sqlite:///{file}")

    with monkeypatch.context() as patch:
        patch.setattr(vacuum, "QUICK_REWRITE_BYTES", file.stat().st_size - 1)
        vacuum.rewrite_if_small(url)
    assert b"secret" in file.read_bytes()

    vacuum.rewrite_if_small(url)
    assert b"secret" not in file.read_bytes()
