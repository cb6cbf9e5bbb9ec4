import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from storage.engine.database import StorageError, after_commit
from storage.engine.sqlite import READERS
from storage.open import open_database
from storage.queries import inbox, sessions
from storage.records import Thread
from storage.schema.tables import metadata
from storage.search import fulltext
from tests.support.waiting import until

pytestmark = pytest.mark.unmigrated
THREAD = Thread("slack", "C1", "1.0")


def store(conn, message, payload="{}"):
    return inbox.add(conn, inbox.InboxKey("slack", "C1", message, "message"), payload, 0)


async def test_the_migrations_make_the_schema_that_the_queries_expect(db):
    options = {"include_name": lambda name, *_: not (name or "").startswith(fulltext.TABLE_PREFIX)}
    assert await db.read(lambda conn: compare_metadata(MigrationContext.configure(conn, opts=options), metadata)) == []


async def test_500_read_then_write_transactions_lose_no_update(db):
    session = await db.write(sessions.create, THREAD, 0)

    def count(conn):
        sessions.change(conn, session.id, leaf_id=(sessions.lock(conn, session.id).leaf_id or 0) + 1)

    await asyncio.gather(*(db.write(count) for _ in range(500)))
    assert (await db.read(sessions.get, session.id)).leaf_id == 500


@pytest.mark.parametrize("method", ["write_with_priority", "write"])
async def test_a_failed_write_is_undone_alone_and_rings_no_bell(db, method):
    rung = []

    def write(conn, number):
        store(conn, str(number), str(number))
        after_commit(conn, lambda: rung.append(number))
        if number % 2:
            raise ValueError(number)

    results = await asyncio.gather(
        *(getattr(db, method)(write, number) for number in range(20)), return_exceptions=True
    )
    assert [isinstance(result, ValueError) for result in results] == [False, True] * 10
    stored = [int(arrival.payload) for arrival in await db.read(inbox.unhandled, "slack")]
    assert sorted(rung) == sorted(stored) == list(range(0, 20, 2))


async def test_each_of_a_flood_of_urgent_writes_gets_its_own_result_in_order(db):
    def write(conn, number):
        return number, store(conn, str(number // 2), str(number))

    results = await asyncio.gather(*(db.write_with_priority(write, n) for n in range(200)))
    assert results == [(n, n % 2 == 0) for n in range(200)]
    assert [int(each.payload) for each in await db.read(inbox.unhandled, "slack")] == list(range(0, 200, 2))


async def test_a_write_commits_and_rings_although_its_caller_is_cancelled(db):
    rung = asyncio.Event()
    caller = asyncio.create_task(db.write(lambda conn: (store(conn, "1"), after_commit(conn, rung.set))))
    await asyncio.sleep(0)
    caller.cancel()
    await rung.wait()
    assert len(await db.read(inbox.unhandled, "slack")) == 1


async def test_data_is_there_after_reopening_and_a_newer_schema_is_refused(db, tmp_path, database_url):
    await db.write(store, "1")
    again = await open_database(tmp_path, database_url)
    assert len(await again.read(inbox.unhandled, "slack")) == 1
    await again.close()

    await db.write(lambda conn: conn.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(StorageError, match="newer than this release"):
        await open_database(tmp_path, database_url)


async def test_a_full_sqlite_acknowledges_nothing_and_recovers(tmp_path):
    db = await open_database(tmp_path)
    await db.write(lambda conn: conn.exec_driver_sql("PRAGMA max_page_count = 60").all())
    results = await asyncio.gather(*(db.write(store, str(n), "x" * 40_000) for n in range(9)), return_exceptions=True)
    assert {type(result) for result in results if result is not True} == {StorageError}
    assert len(await db.read(inbox.unhandled, "slack")) == results.count(True)

    await db.write(lambda conn: conn.exec_driver_sql("PRAGMA max_page_count = 100000").all())
    assert await db.write(store, "later", "x" * 400_000)
    await db.close()


async def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "threadhand.db").write_text("my shopping list " * 100)
    with pytest.raises(StorageError, match=r"threadhand\.db: file is not a database"):
        await open_database(tmp_path)
    assert (tmp_path / "threadhand.db").read_text().startswith("my shopping")


async def test_a_migration_that_fails_leaves_nothing_behind(tmp_path):
    conn = sqlite3.connect(tmp_path / "threadhand.db")
    conn.execute("CREATE TABLE prompts (in_the_way)")
    with pytest.raises(StorageError, match="already exists"):
        await open_database(tmp_path)
    assert conn.execute("SELECT name FROM sqlite_master").fetchall() == [("prompts",)]
    conn.close()


async def test_a_write_with_priority_goes_ahead_of_those_that_wait(tmp_path):
    db, order, begun, free = await open_database(tmp_path), [], threading.Event(), threading.Event()
    writes = [asyncio.create_task(db.write(lambda _: (begun.set(), free.wait())))]
    await asyncio.to_thread(begun.wait)
    for write, name in ((db.write, "first"), (db.write, "second"), (db.write_with_priority, "ack")):
        writes.append(asyncio.create_task(write(lambda _, name: order.append(name), name)))
    await asyncio.sleep(0)
    free.set()
    await asyncio.gather(*writes)
    await db.close()
    assert order == ["ack", "first", "second"]


async def test_a_sqlite_read_goes_through_aiosqlite_sees_each_commit_and_waits_for_no_writer(tmp_path):
    db = await open_database(tmp_path)
    assert await db.read(lambda conn: conn.dialect.driver) == "aiosqlite"
    for number in range(1, 4):
        await db.write(store, str(number))
        assert len(await db.read(inbox.unhandled, "slack")) == number
    with closing(sqlite3.connect(tmp_path / "threadhand.db")) as other:
        other.execute("DELETE FROM inbox")
        assert len(await db.read(inbox.unhandled, "slack")) == 3
    await db.close()
    with pytest.raises(StorageError, match="closed"):
        await db.read(inbox.unhandled, "slack")


async def test_cancelled_reads_run_to_their_end_keep_their_connections_and_leave_no_thread(tmp_path):
    before, connections = set(threading.enumerate()), []
    db = await open_database(tmp_path)

    def read(conn):
        inbox.unhandled(conn, "slack")
        connections.append(conn.connection.dbapi_connection)

    for _ in range(50):
        task = asyncio.create_task(db.read(read))
        for _ in range(3):
            await asyncio.sleep(0)
        task.cancel()
    await db.close()
    assert len(connections) == 50 and len(set(connections)) <= READERS
    await until(lambda: all(each.name.startswith("asyncio") for each in set(threading.enumerate()) - before))


async def test_databases_can_be_migrated_side_by_side(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
    for db in await asyncio.gather(*(open_database(tmp_path / name) for name in "abc")):
        assert await db.write(store, "1")
        await db.close()
