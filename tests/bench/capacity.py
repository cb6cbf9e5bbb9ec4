"""`make capacity`: what one replica and two get through, how soon a word reaches a turn, and how long a takeover is."""

import asyncio
import os
import resource
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from statistics import median

import psycopg

from tests.bench.contenders import cpu_seconds
from tests.bench.load import LoadSlack
from tests.bench.model import Work, running_model
from tests.support.fakes.model import FakeModel, Say, Use
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import Bot, model_config, slack_config
from tests.support.real.postgres import postgres
from tests.support.real.programs import CACHE

INSTANT, STREAMED = Work(8), Work(400, 50)
TURNS, AT_ONCE, STREAMS, SIGNALS, KILLS = 1500, 50, 500, 30, 3
SETUPS = {
    "One process on SQLite": None,
    "One replica": [500],
    "Two replicas": [500, 500],
    "A server that runs no turns, and a worker": [0, 500],
}


@asynccontextmanager
async def replicas(model, slack, url, shares):
    """The first holds every account. Each runs so many turns at once."""
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE) as folder:
        bots, config = [Bot(Path(folder), f"replica{n}") for n in range(len(shares))], model_config(model)
        config["upstreams"]["main"]["slots"] = STREAMS
        config |= {"database": url, "cluster": {"turns": "${TURNS}"}} if url else {}
        bots[0].configure(**config, slack=slack_config(slack))
        try:
            for bot, turns in zip(bots, shares, strict=True):
                bot.env["TURNS"] = str(turns)
                await bot.start()
            yield bots
        finally:
            for bot in bots:
                await bot.end()


def database_cpu(url):
    if not url:
        return 0
    used = 0
    with psycopg.connect(url) as conn:
        for (pid,) in conn.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()"):
            with suppress(OSError):
                used += cpu_seconds(pid)
    return used


async def throughput(name, model, url, shares):
    async with LoadSlack().running() as slack, replicas(model, slack, url, shares) as bots:

        def used():
            return [*(cpu_seconds(bot.process.pid) for bot in bots), database_cpu(url)]

        await slack.burst(INSTANT, 200, AT_ONCE)
        alone = []
        for _ in range(40):
            await asyncio.sleep(0.1)
            alone.append((await slack.ask(INSTANT)).seconds * 1000)
        before = used()
        seconds, _ = await slack.burst(INSTANT, TURNS, AT_ONCE)
        *own, database = [f"{(after - was) * 1000 / TURNS:.1f}" for was, after in zip(before, used(), strict=True)]
        slack.acks.clear()
        streamed, _ = await slack.burst(STREAMED, STREAMS)
        await asyncio.sleep(2)
        slack.check()
    figures = [
        f"{median(alone):.0f} ms",
        f"{TURNS / seconds:.0f}",
        f"{' + '.join(own)} ms",
        f"{database} ms" * bool(url),
    ]
    print(f"| {' | '.join([name, *figures, f'{streamed:.1f} s', f'{max(slack.acks):.2f} s'])} |", flush=True)


async def timed(action, condition):
    began = time.perf_counter()
    await action
    while not condition():
        assert time.perf_counter() < began + 60
        await asyncio.sleep(0.001)
    return time.perf_counter() - began


async def signals(model, slack, url):
    """From Slack's sending the event to what the model's server sees of it, with the turn in another process."""
    times = {"A decision": [], "A steer with `!now`": [], "A stop": []}
    model.script = lambda heard: Say(asyncio.Event() if heard.results else Use("remember", text=heard.last))

    async def one_round(number):
        calls, thread = len(model.heard), await slack.mention(f"number {number}")
        await timed(asyncio.sleep(0.2), lambda: slack.prompt(thread))
        yield await timed(slack.click(slack.prompt(thread), "Approve"), lambda: len(model.heard) == calls + 2)
        await asyncio.sleep(0.2)
        yield await timed(slack.mention("!now no", thread=thread), lambda: len(model.heard) == calls + 3)
        await asyncio.sleep(0.2)
        yield await timed(slack.mention("!stop", thread=thread), lambda: not model.streaming)

    async with replicas(model, slack, url, [0, 500]):
        for number in range(SIGNALS):
            for taken, seconds in zip(times.values(), [each async for each in one_round(number)], strict=True):
                taken.append(seconds * 1000)
    for what, taken in times.items():
        print(f"{what} reaches the turn in {median(taken):.0f} ms, and in {max(taken):.0f} ms at worst")


async def takeover(model, slack, url):
    model.answers(Say(asyncio.Event()))
    async with replicas(model, slack, url, [500, 500]) as (first, second):
        await second.end()
        await timed(slack.mention("go"), lambda: model.streaming)
        turns, sockets = [], []

        async def kill(dying, heir):
            await heir.start()
            calls, opened = len(model.heard), slack.calls.count("apps.connections.open")
            return await asyncio.gather(
                timed(dying.end(), lambda: len(model.heard) > calls),
                timed(asyncio.sleep(1), lambda: slack.calls.count("apps.connections.open") > opened),
            )

        for _ in range(KILLS):
            turn, socket = await kill(first, second)
            turns, sockets, first, second = [*turns, turn], [*sockets, socket], second, first
    print(f"After SIGKILL the turn goes on within {max(turns):.1f} s, and the socket opens within {max(sockets):.1f} s")


async def main():
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    heads = ["One turn alone", "Turns a second", "CPU for a turn", "PostgreSQL's", f"{STREAMS} streams", "Slowest ack"]
    print(f"| | {' | '.join(heads)} |\n{'|---' * 7}|")
    with postgres(durable=True) as new_database:
        with running_model() as model:
            for name, shares in SETUPS.items():
                await throughput(name, model, shares and new_database(), shares or [500])
        print()
        for measure in (signals, takeover):
            async with FakeModel().running() as model, FakeSlack().running() as slack:
                slack.tiers.seconds_to_wait = lambda *_: 0
                await measure(model, slack, new_database())
    print(f"\n{os.cpu_count()} cores")


if __name__ == "__main__":
    asyncio.run(main())
