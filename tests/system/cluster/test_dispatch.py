"""The turn under Procrastinate, where a job or its worker goes astray."""

import asyncio
import time

import pytest
import sqlalchemy as sa

from agent.dispatch.cluster import ClusterDispatcher
from agent.dispatch.settings import ClusterSettings
from storage.cluster import queue
from storage.engine.database import StorageError
from storage.engine.postgres import PostgresDatabase
from storage.open import open_database
from storage.queries import sessions
from storage.records import Thread
from tests.support.fakes.model import Say, Use
from tests.support.turn_rig import Rig, chat_model
from tests.support.waiting import until

ALLOW = {"action": "allow"}


@pytest.fixture
async def db(tmp_path, url):
    database = await open_database(tmp_path, url)
    yield database
    await database.close()


@pytest.fixture
async def rig(db, model):
    async with chat_model(model) as client:
        yield (rig := Rig(db, client))
        await rig.crash()


async def test_a_burst_after_the_empty_queue_was_analysed_is_run_once_each_and_leaves_no_job(db, sql):
    dispatcher, advanced = ClusterDispatcher(db, ["test"], ClusterSettings()), []

    async def advance(session_id, job):
        await db.write(sessions.set_wake, session_id, None)
        advanced.append(session_id)

    def burst(conn, count):
        for _ in range(count):
            dispatcher.wake(conn, sessions.create(conn, Thread("test", "place"), 0))

    await dispatcher.install()
    running = asyncio.create_task(dispatcher.run(advance))
    for count in (1, 1, 1, 1, 1, 1, 300):
        sql("ANALYZE procrastinate_jobs")
        await db.write(burst, count)
        await until(lambda: not sql("SELECT 1 FROM procrastinate_jobs"))
    running.cancel()
    await asyncio.wait([running])
    assert len(advanced) == len(set(advanced)) == 306
    assert not sql("SELECT 1 FROM procrastinate_workers UNION SELECT 1 FROM sessions WHERE job IS NOT NULL")


async def test_a_job_that_was_replaced_can_neither_claim_nor_release(rig, db, sql, model):
    model.answers(Say(asyncio.Event()), Say("Done."))
    await rig.start()
    await rig.say("go")
    await until(lambda: model.streaming)
    [(old,)] = sql("DELETE FROM procrastinate_jobs RETURNING id")
    assert await rig.replies() == ["Done."]
    await until(lambda: not model.streaming)  # The old owner was told, and has hung up.

    await rig.crash()
    await rig.say("again")
    assert await db.write(sessions.claim, rig.session, old) is None
    await db.write(queue.release, rig.session, old, time.time() - 60)
    assert sql("SELECT job > %s FROM sessions", old) == [(True,)]


async def test_a_job_whose_fetch_went_unheard_is_not_left_for_running(rig, monkeypatch):
    await rig.start()
    aside, lost = rig.dispatcher._queue_db, []
    write = aside.write

    async def losing(fn, *arguments):
        result = await write(fn, *arguments)
        if not lost and isinstance(result, list) and result and result[0].get("task_name"):
            lost.append(result)
            raise StorageError("the connection was lost")
        return result

    monkeypatch.setattr(aside, "write", losing)
    await rig.say("hello")
    assert await rig.replies() == ["You said: Ana: hello"] and lost


async def test_a_worker_whose_row_was_pruned_signs_on_again(rig, sql):
    await rig.start()
    await until(lambda: sql("DELETE FROM procrastinate_workers RETURNING id"))
    await rig.say("hello")
    assert await rig.replies() == ["You said: Ana: hello"]


async def test_a_draining_worker_keeps_its_heartbeat_and_takes_nothing_new(rig, sql, model):
    model.answers(Say(Use("pay", to="ben", hold=True)), Say("Paid."))
    await rig.start(ALLOW)
    await rig.say("go")
    await until(lambda: rig.paid)
    draining = asyncio.create_task(rig.dispatcher.drain(60))
    paying, _ = rig.session, await rig.new_session()
    await rig.say("new")
    [(began,)] = sql("SELECT now()")
    await until(lambda: sql("SELECT 1 FROM procrastinate_workers WHERE last_heartbeat > %s + interval '1 s'", began))
    rig.release.set()
    await draining
    assert sql("SELECT session_id, state FROM turns") == [(paying, "done")]


async def test_a_write_is_not_begun_by_a_process_that_stood_still_and_was_replaced(rig, sql, model, monkeypatch):
    model.answers(Say(Use("pay", to="ben")), Say("It is not known."))
    await rig.start(ALLOW)
    monkeypatch.setattr("agent.turn.executor.OWNERSHIP_CHECK_SECONDS", 0.2)
    write = rig.db.write

    async def freezing(fn, *arguments):
        result = await write(fn, *arguments)
        if sql("SELECT 1 FROM calls WHERE state = 'started'"):
            sql("UPDATE sessions SET epoch = epoch + 1")  # With no wake-up, which might come late.
            time.sleep(0.3)
        return result

    monkeypatch.setattr(rig.db, "write", freezing)
    await rig.say("go")
    assert await rig.replies() == ["It is not known."] and not rig.paid


async def test_two_writes_that_deadlock_both_commit(db):
    first, second = [(await db.write(sessions.create, Thread("test", "place"), 0)).id for _ in range(2)]

    def lock_both(conn, one, other):
        sessions.claim(conn, one)
        time.sleep(0.2)
        sessions.claim(conn, other)

    await asyncio.gather(db.write(lock_both, first, second), db.write(lock_both, second, first))
    assert [(await db.read(sessions.get, each)).epoch for each in (first, second)] == [2, 2]


async def test_a_write_that_stands_still_loses_its_locks(db, monkeypatch):
    monkeypatch.setattr("storage.engine.postgres.FROZEN_SECONDS", 0.2)
    session = (await db.write(sessions.create, Thread("test", "place"), 0)).id
    frozen = db.with_own_connections(1)
    with pytest.raises(StorageError):
        await frozen.write(lambda conn: (sessions.claim(conn, session), time.sleep(0.6)))
    await frozen.close()
    assert (await db.write(sessions.claim, session)).epoch == 1


async def test_queued_writes_share_one_wait_for_a_silent_server(monkeypatch):
    monkeypatch.setattr("storage.engine.connection_threads._SLOW_SECONDS", 0)
    callers = []
    async with await asyncio.start_server(lambda _, writer: callers.append(writer), "127.0.0.1") as silent:
        url = f"postgresql+psycopg://127.0.0.1:{silent.sockets[0].getsockname()[1]}/x?connect_timeout=2"
        db = PostgresDatabase(sa.make_url(url), writers=1)
        failures = await asyncio.gather(*(db.write(print) for _ in range(20)), return_exceptions=True)
        await db.close()
    assert all(isinstance(each, StorageError) for each in failures) and len(callers) == 1
