"""The bot's CPU time for a turn, early and late in one session of 1,000. Run it with `make bench`."""

import asyncio
import os
import statistics
import tempfile
from pathlib import Path

from tests.bench.contenders import cpu_seconds
from tests.support.fakes.model import FakeModel, Say
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import Bot, model_config, slack_config

TURNS, STRETCH = 1000, 100
SENTENCE = "The deploy of the checkout service went out at noon, and its error rate has been flat since. "


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with FakeModel().running() as model, FakeSlack().running() as slack:
            slack.tiers.seconds_to_wait = lambda *_: 0
            model.script = lambda heard: Say(SENTENCE * (20 if heard.is_task else 4), usage=(heard.size // 4, 0, 80))
            bot = Bot(Path(folder))
            bot.configure(**model_config(model), slack=slack_config(slack) | {"streaming": "off"})
            await bot.start()
            try:
                costs = [await turn(bot, slack, number) for number in range(1, TURNS + 1)]
            finally:
                await bot.end()
    print(f"{os.cpu_count()} cores; {sum(heard.is_task for heard in model.heard)} summaries, whose CPU is counted in")
    for first in range(STRETCH // 2, TURNS - STRETCH + 1, STRETCH // 2):
        stretch = costs[first : first + STRETCH]
        print(f"turns {first + 1:4} to {first + STRETCH:4}: {statistics.mean(stretch) * 1000:5.1f} ms a turn")
    print(f"turn 100: {costs[99] * 1000:.1f} ms; turn {TURNS}: {costs[-1] * 1000:.1f} ms")


async def turn(bot, slack, number):
    before, answered = cpu_seconds(bot.process.pid), asyncio.Event()

    async def posted(_):
        answered.set()

    slack.after["chat.postMessage"] = posted
    await slack.say(f"{number}. {SENTENCE}", channel="DUANA")
    await asyncio.wait_for(answered.wait(), 30)
    await asyncio.sleep(0.08)  # For the commit after the post, and the reaction.
    return cpu_seconds(bot.process.pid) - before


if __name__ == "__main__":
    asyncio.run(main())
