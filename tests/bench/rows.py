"""The measurements. Each is given the model and the contenders, and yields the lines of the table."""

import asyncio
import re
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from statistics import median

import aiohttp

from tests.bench.ageing import age
from tests.bench.contenders import TOKEN, Relay, Threadhand, cpu_seconds, megabytes, open_files
from tests.bench.model import Work

INSTANT, STREAMED, SLOW, ASKING = Work(8), Work(168, 20), Work(400, 50), Work(2, calls=True)
BURST = 50
"""nanobot drops requests beyond 64 at once."""
WARM_UP = 20
"""Turns that are not timed."""
IDLE_SECONDS = 15
"""Three rounds of every loop that looks at its rows unasked."""


@dataclass(frozen=True)
class Line:
    what: str
    form: str
    figures: dict
    """For each contender's name."""
    target: str = ""
    limit: object = None
    """The most that the product's figure may be, as a function of the figures."""


def ours(what, form, figure, target="", limit=None):
    return Line(what, form, {Threadhand.name: figure}, target, None if limit is None else lambda _: limit)


@asynccontextmanager
async def warm(model, kinds, **options):
    """Each has loaded what it needs, and has its MCP server's tools."""
    async with AsyncExitStack() as stack:
        running = []
        for kind in kinds:
            running.append(each := await stack.enter_async_context(kind.running(model, **options)))
            await each.at_rest()
            await each.slack.ask(INSTANT)
            await each.at_rest()
        yield running


async def in_turn(running, rounds):
    """Each one's median milliseconds. They take turns, so whatever else the machine does weighs on all alike."""
    times = [[] for _ in running]
    for _ in range(WARM_UP + rounds):
        for each, taken in zip(running, times, strict=True):
            taken.append((await each.slack.ask(INSTANT, "U0000")).seconds * 1000)
            await each.at_rest(0.06)
    return [median(taken[WARM_UP:]) for taken in times]


async def latency(model, kinds):
    async with warm(model, kinds) as running:
        figures = dict(zip((each.name for each in running), await in_turn(running, 40), strict=True))
    what = "Mention to posted answer, instant model"
    yield Line(what, "{:.1f} ms", figures)


async def burst(model, kinds):
    seconds, cpu, peak = {}, {}, {}
    async with warm(model, kinds) as running:
        for each in running * 3:
            before = cpu_seconds(each.pid)
            seconds.setdefault(each.name, []).append((await each.slack.burst(STREAMED, BURST))[0])
            await each.at_rest()
            cpu.setdefault(each.name, []).append((cpu_seconds(each.pid) - before) * 1000 / BURST)
            peak[each.name] = megabytes(each.pid, peak=True)
    seconds, cpu = _medians(seconds), _medians(cpu)
    yield Line("CPU for a streamed turn", "{:.1f} ms", cpu)
    what = f"{BURST} threads at once: all answered in"
    yield Line(what, "{:.2f} s", seconds)
    yield Line(f"{BURST} threads at once: peak memory", "{:.0f} MB", peak)


async def start(model, kinds):
    held, answered, memory = {}, {}, {}
    async with warm(model, kinds) as running:
        for each in running * 9:
            await each.end()
            await asyncio.sleep(0.5)  # For its MCP server to end too.
            held.setdefault(each.name, []).append(seconds := await each.start())
            answered.setdefault(each.name, []).append(seconds + (await each.slack.ask(INSTANT)).seconds)
            await each.at_rest()
            memory.setdefault(each.name, []).append(megabytes(each.pid))
    yield Line("Memory after one turn", "{:.0f} MB", _medians(memory))
    yield Line("Start until the socket is held", "{:.2f} s", _medians(held))
    yield Line("Start until the first answer", "{:.2f} s", _medians(answered))


async def thousand(model, _):
    seconds, slowdown, acks, peak, cpu = {}, {}, {}, {}, {}
    for kind, options in ((Threadhand, {"slots": 1000}), (Relay, {})):
        async with warm(model, [kind], **options) as [each]:
            before, load = cpu_seconds(each.pid), asyncio.create_task(each.slack.burst(SLOW, 1000))
            while not (await asyncio.wait([load], timeout=0.1))[0]:
                await each.slack.chatter()
            await each.at_rest()
            seconds[each.name], exchanges = load.result()
            slowdown[each.name] = median(one.seconds for one in exchanges) / SLOW.seconds
            acks[each.name], peak[each.name] = max(each.slack.acks), megabytes(each.pid, peak=True)
            cpu[each.name] = (cpu_seconds(each.pid) - before) / seconds[each.name] * 100
    yield Line(f"1,000 threads streaming for {SLOW.seconds:g} s: all answered in", "{:.1f} s", seconds)
    yield Line("1,000 threads: the median turn against the model's own time", "{:.2f} times", slowdown)
    yield Line("1,000 threads: slowest ack", "{:.2f} s", acks, "1 s", lambda _: 1)
    yield Line("1,000 threads: peak memory", "{:.0f} MB", peak, "400 MB", lambda _: 400)
    yield Line("1,000 threads: share of a core", "{:.0f}%", cpu)


async def prompts(model, _):
    async def idle():
        await each.at_rest()
        before = cpu_seconds(each.pid)
        await asyncio.sleep(IDLE_SECONDS)
        return (cpu_seconds(each.pid) - before) / IDLE_SECONDS * 100, megabytes(each.pid)

    async with warm(model, [Threadhand]) as [each]:
        cpu_before, memory_before = await idle()
        await each.slack.burst(ASKING, 10_000, at_once=20)
        cpu, memory = await idle()
        assert each.bot.query("SELECT count(*) FROM prompts WHERE state = 'open'") == [(10_000,)]
        [milliseconds] = await in_turn([each], 40)
    yield ours("No open prompt: idle share of a core", "{:.2f}%", cpu_before)
    yield ours("10,000 open prompts: idle share of a core", "{:.2f}%", cpu, "no more, to 0.1%", cpu_before + 0.1)
    yield ours("10,000 open prompts: more memory", "{:.1f} MB", memory - memory_before, "20 MB", 20)
    yield ours("10,000 open prompts: mention to answer", "{:.1f} ms", milliseconds)


async def stored(model, _):
    async with warm(model, [Threadhand] * 2) as running:
        for each, messages in zip(running, (100_000, 1_000_000), strict=True):
            await each.end()
            await asyncio.to_thread(age, each.bot.folder / "data/threadhand.db", messages)
            await each.start()
            await each.slack.ask(INSTANT)
            await each.at_rest()
        few, many = await in_turn(running, 60)
    yield ours("100,000 stored messages: mention to answer", "{:.1f} ms", few)
    yield ours("1,000,000 stored messages: mention to answer", "{:.1f} ms", many, "1.2 times that", few * 1.2)


async def endurance(model, _):
    async def after(turns):
        await each.slack.burst(INSTANT, turns, at_once=1)
        await each.at_rest()
        files = open_files(each.pid)
        async with aiohttp.request(
            "GET", f"{each.bot.url}/metrics", headers={"Authorization": f"Bearer {TOKEN}"}
        ) as response:
            tasks = float(re.search(r"^threadhand_tasks (\S+)", await response.text(), re.MULTILINE)[1])
        return megabytes(each.pid), tasks, files

    async with warm(model, [Threadhand]) as [each]:
        early, late = await after(2000), await after(8000)
    measures = (("memory", "{:.1f} MB", early[0] * 0.05), ("tasks", "{:.0f}", 2), ("open files", "{:.0f}", 4))
    for (what, form, slack), first, last in zip(measures, early, late, strict=True):
        target = f"flat: {form.format(first)} after 2,000"
        yield ours(f"10,000 turns in a row: {what}", form, last, target, first + slack)


def _medians(figures):
    return {name: median(some) for name, some in figures.items()}


ROWS = {row.__name__: row for row in (latency, burst, start, thousand, prompts, stored, endurance)}
