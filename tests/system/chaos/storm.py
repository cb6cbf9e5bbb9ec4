"""Sends the requests in rounds, with one blow in the middle of each, and waits until the bot has recovered."""

import asyncio
import random
import statistics
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from tests.support.fakes.model import FakeModel, refusal
from tests.support.real.bot import model_config
from tests.system.chaos import people, report
from tests.system.chaos.fleet import Fleet

OUTAGES = ["model outage", "model rate limit", "platform outage"]
OUTAGE_SECONDS = 15
STORM_ALERTS, STORM_SECONDS = 100, 10
ROUND_SECONDS = 2.0
TAKEOVER_SECONDS = 60
SETTLE_SECONDS = 180
"""After these, whatever has not happened counts as never."""


async def storm(folder, cluster, platform, options):
    began, chance = time.monotonic(), random.Random(options.seed)
    requests = people.requests(options.requests, chance)
    blows = ["kill"] * options.kills + (["freeze"] * options.freezes + ["restart"] * options.restarts) * cluster
    blows += OUTAGES * options.outages + ["storm"] * options.storms
    chance.shuffle(blows)

    model, fleet = FakeModel(script=people.script), Fleet(folder, cluster=cluster, broken=options.break_started)
    async with platform.running(folder) as sections, model.running():
        sections |= model_config(model) | {"rules": people.RULES}
        route = people.ROUTE | {"deliver_to": platform.ops}
        async with fleet.running(options.dead_after, **sections, webhooks={"chaos": route}):
            await platform.wait_for_bot()
            askers = people.People(platform, fleet, random.Random(options.seed))
            weather = _Weather(platform, model, fleet, askers, options)
            await weather.run([(blow, requests[n :: len(blows)]) for n, blow in enumerate(blows)], chance)

    result = report.count(askers.asked.values(), platform.posts(), fleet.entries)
    result.troubles += [*weather.troubles, *platform.violations, *model.violations]
    result.notes |= {f"{blow}s": f"{blows.count(blow):5}  each with a kill" for blow in (*OUTAGES, "storm")}
    result.notes["model calls refused"] = f"{weather.refused:5}"
    result.notes["a person's wait in a storm"] = "".join(f"{each:5.1f} s" for each in weather.waits_in_storms)
    for blow, times in weather.takeovers.items():
        spread = f"takeover in {statistics.median(times):.1f} s, the slowest in {max(times):.1f} s"
        result.notes[f"{blow}s"] = f"{len(times):5}  {weather.busy[blow]} while turns ran; {spread}"
    result.notes["errors in the logs"] = f"{sum(bot.log.count('[error') for bot in fleet.bots):5}"
    result.notes["seconds"] = f"{time.monotonic() - began:5.0f}"
    return result


@dataclass
class _Weather:
    platform: object
    model: FakeModel
    fleet: Fleet
    people: people.People
    options: object
    takeovers: dict = field(default_factory=lambda: defaultdict(list))
    busy: Counter = field(default_factory=Counter)
    troubles: list = field(default_factory=list)
    waits_in_storms: list = field(default_factory=list)
    refused: int = 0

    async def run(self, rounds, chance):
        async with asyncio.TaskGroup() as group:
            approving, asking = group.create_task(self.people.approve()), []
            for blow, requests in rounds:
                await _within(TAKEOVER_SECONDS, self._are_up)
                asking += [group.create_task(self._ask(each, chance.uniform(0, ROUND_SECONDS))) for each in requests]
                if blow in (*OUTAGES, "storm"):
                    await self._disturb(blow, chance.choice(self.fleet.bots), group)
                    continue
                await asyncio.sleep(chance.uniform(0.2, 0.9) * ROUND_SECONDS)
                await _within(TAKEOVER_SECONDS, self.fleet.can_take_a_blow)
                await _within(ROUND_SECONDS, self.fleet.running_turns)
                anyone = chance.choice(self.fleet.bots)
                # The one that posts has the most to get wrong, above all when it wakes from a freeze.
                holder = self.fleet.holder_of(self.platform.name)
                await self._strike(blow, holder if blow == "freeze" else anyone)

            async def has_settled():
                return all(task.done() for task in asking) and await self._are_up() and await self.fleet.is_idle()

            if not await _within(SETTLE_SECONDS, has_settled):
                self.troubles.append(f"there was still work after {SETTLE_SECONDS} s")
            await asyncio.sleep(2)  # For the last posts to reach a Matrix client.
            for task in (approving, *asking):
                task.cancel()

    async def _ask(self, request, after):
        await asyncio.sleep(after)
        await self.people.ask(request)

    async def _disturb(self, blow, bot, group):
        """The round's requests come during the outage or the storm, and a process is killed in its middle."""
        async with AsyncExitStack() as stack:
            if blow == "storm":
                await stack.enter_async_context(self.platform.rate_limited())
                await self._storm(group)
            elif blow == "platform outage":
                stack.enter_context(self.platform.failing())
            else:
                stack.callback(setattr, self.model, "script", people.script)
                self.model.script = partial(self._refuse, 0 if blow == "model outage" else 2)
            await asyncio.sleep(0 if blow == "storm" else OUTAGE_SECONDS / 2)
            if await self.fleet.can_take_a_blow():
                await bot.end()
                bot.spawn("serve")
            await asyncio.sleep(OUTAGE_SECONDS / 2)

    def _refuse(self, calls_at_once, heard):
        if self.model.streaming < calls_at_once:
            return people.script(heard)
        self.refused += 1
        return refusal("Too many requests.", 429) if calls_at_once else refusal("Loading model", 503)

    async def _storm(self, group):
        for number in range(STORM_ALERTS):
            group.create_task(self._ask(self.people.new_request("alert"), number * STORM_SECONDS / STORM_ALERTS))
        await asyncio.sleep(STORM_SECONDS)
        began, request = time.monotonic(), self.people.new_request("oncall")
        await self.people.ask(request)

        async def is_answered():
            return any(request.answer in post.text for post in self.platform.posts())

        await _within(TAKEOVER_SECONDS, is_answered)
        self.waits_in_storms.append(time.monotonic() - began)

    async def _strike(self, blow, bot):
        began = time.monotonic()
        match blow:
            case "kill":
                await bot.end()
                bot.spawn("serve")
                await self._take_over(blow, began)
            case "freeze":
                longer = asyncio.sleep(2 * self.options.dead_after)
                await self.fleet.freeze(bot, asyncio.gather(self._take_over(blow, began), longer))
            case "restart":
                turns = await self.fleet.running_turns()
                await asyncio.to_thread(self.fleet.postgres.restart)
                await self._take_over(blow, began, turns)

    async def _take_over(self, blow, began, turns=None):
        """It is over when the platform reaches the bot, and each running turn has ended or has a new owner."""
        turns = turns or await self.fleet.running_turns()

        async def is_over():
            return not turns & await self.fleet.running_turns() and await self.platform.reaches_bot()

        if not await _within(TAKEOVER_SECONDS, is_over):
            self.troubles.append(f"nobody took over within {TAKEOVER_SECONDS} s of a {blow}")
        self.busy[blow] += bool(turns)
        self.takeovers[blow].append(time.monotonic() - began)

    async def _are_up(self):
        for bot in self.fleet.bots:
            if (status := bot.process.poll()) is not None:
                self.troubles.append(f"{bot.folder.name} ended by itself, with status {status}")
                bot.spawn("serve")
        return all([await bot.is_ready() for bot in self.fleet.bots])


async def _within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not await condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.1)
    return True
