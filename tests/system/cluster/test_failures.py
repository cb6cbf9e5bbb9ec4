"""Real processes that die, freeze and lose their database."""

import asyncio
import signal

import aiohttp
import psycopg
import pytest

from tests.support.fakes.model import Say, Use
from tests.support.waiting import until


async def start_worker(bot):
    bot.spawn("worker", "--port", str(bot.port))
    await until(bot.is_ready)


async def test_a_dead_replicas_turns_and_socket_move_and_its_write_is_not_repeated(processes, slack, model, settled):
    first, second, _ = processes
    writing = Say(Use("ledger__append", entry="pay Ben", linger=60))
    model.script = lambda heard: writing if "pay" in heard.said else Say("Half", asyncio.Event())
    await first.start()
    paying, talking = await slack.mention("pay"), await slack.mention("talk", channel="COPS")
    await until(lambda: first.entries and slack.posts(talking))
    await second.start()

    model.answers(Say("Whole."))
    await first.end()
    await settled()
    assert first.entries == ["pay Ben"] and slack.finals(talking) == ["Whole."]
    assert sorted(text[:20] for text in slack.finals(paying)) == ["Whole.", "⚠️ `ledger__append` "]
    await until(lambda: slack.courier.sockets)


async def test_a_replica_that_thaws_adds_nothing_and_serves_on(processes, slack, model, settled):
    first, second, _ = processes
    thawed = asyncio.Event()
    model.answers(Say(thawed, Use("ledger__append", entry="late")), Say("From the second."))
    await first.start()
    thread = await slack.mention("go")
    await until(lambda: model.streaming)
    await second.start()
    first.process.send_signal(signal.SIGSTOP)
    await until(lambda: slack.finals(thread))

    thawed.set()
    first.process.send_signal(signal.SIGCONT)
    await until(lambda: "has lost an account" in first.log and len(slack.courier.sockets) == 1)
    assert await second.end(signal.SIGTERM) == 0
    await until(lambda: slack.courier.sockets)
    later = await slack.mention("again")
    await settled()
    assert not first.entries and slack.finals(thread) == slack.finals(later) == ["From the second."]


async def test_a_send_that_a_frozen_holder_makes_late_is_taken_back(processes, slack, model, settled):
    first, second, _ = processes
    landing = asyncio.Event()

    async def freeze(_):
        del slack.after["chat.postMessage"]
        first.process.send_signal(signal.SIGSTOP)
        late = slack.messages.pop()  # As if it were still on its way.
        await landing.wait()
        slack.messages.append(late)

    await first.start()
    await second.start()
    slack.after["chat.postMessage"] = freeze
    thread = await slack.mention("hello")
    await until(lambda: slack.calls.count("chat.postMessage") == 2)
    await settled()
    landing.set()
    await until(lambda: len(slack.posts(thread)) == 2)

    first.process.send_signal(signal.SIGCONT)
    await until(lambda: len(slack.posts(thread)) == 1)
    await settled()
    assert slack.finals(thread) == ["You said: Ana: hello"]


async def test_a_restart_of_the_database_cuts_no_write_off(processes, slack, model, settled, new_postgres_database):
    server, worker, _ = processes
    model.answers(Say(Use("ledger__append", entry="pay Ben", linger=2)), Say("Paid."))
    await asyncio.gather(server.start(), start_worker(worker))
    thread = await slack.mention("pay")
    await until(lambda: server.entries)
    await asyncio.to_thread(new_postgres_database.restart, pause=5)
    await settled()
    assert server.entries == ["pay Ben"] and slack.finals(thread) == ["Paid."]
    await until(lambda: slack.courier.sockets)
    later = await slack.mention("again")
    await settled()
    assert slack.finals(later) == ["Paid."]


async def test_a_worker_serves_only_its_health_and_keeps_a_restore_out(processes):
    server, worker, _ = processes
    await asyncio.gather(server.start(), start_worker(worker))
    for path, status in (("healthz", 200), ("metrics", 401), ("", 404), ("api/v1/sessions", 404)):
        async with aiohttp.request("GET", f"{worker.url}/{path}") as response:
            assert response.status == status
    assert (await server.run("backup", "copy.zip")).returncode == 0
    assert await server.end(signal.SIGTERM) == 0
    assert "stop it first" in (await server.run("restore", "copy.zip", "--replace")).stderr
    assert await worker.end(signal.SIGTERM) == 0
    assert (await server.run("restore", "copy.zip", "--replace")).returncode == 0
    await server.start()


async def test_a_worker_without_postgresql_says_what_it_needs(bot):
    done = await bot.run("worker")
    assert done.returncode == 2 and "set `database`" in done.stderr


@pytest.mark.parametrize(
    ("fault", "mend"),
    [
        ("ALLOW_CONNECTIONS false", "ALLOW_CONNECTIONS true"),
        ("SET default_transaction_read_only = on", "RESET default_transaction_read_only"),
    ],
    ids=["out of reach", "read-only"],
)
async def test_an_outage_with_no_restart_takes_nobody_for_dead(processes, slack, model, settled, url, fault, mend):
    def alter(change):
        base, name = url.rsplit("/", 1)
        with psycopg.connect(f"{base}/postgres", autocommit=True) as conn:
            conn.execute(f"ALTER DATABASE {name} {change}")
            conn.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

    server, other, _ = processes
    model.script = lambda heard: Say("Paid." if heard.results else Use("ledger__append", entry=heard.last, linger=9))
    await asyncio.gather(server.start(), other.start())
    threads = [await slack.mention(f"pay {number}", channel=f"C{number}") for number in range(4)]
    await until(lambda: len(server.entries) == 4)
    alter(fault)
    await asyncio.sleep(5)
    alter(mend)
    await settled()
    assert [slack.finals(each) for each in threads] == [["Paid."]] * 4
