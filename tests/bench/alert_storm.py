"""How long a person waits in a channel that gets 100 alerts in 10 s, under Slack's limits. Run it with `make bench`."""

import asyncio
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp

from tests.support.fakes.model import FakeModel, Say
from tests.support.fakes.slack import FakeSlack
from tests.support.real.bot import Bot, model_config, slack_config
from tests.support.waiting import until

ALERTS, GAP = 100, 0.1
TITLE, PROMPT = "Alert n{{ body.n }}", "Explain n{{ body.n }}"
ROUTES = {
    "`post`": {"post": TITLE},
    "`prompt`": {"title": TITLE, "prompt": PROMPT},
    "`prompt` with one `session_key`": {"title": TITLE, "prompt": PROMPT, "session_key": "db"},
}


async def main():
    print("| Route | A person who asks halfway | And at the end | All is shown after | Messages |\n" + "|---" * 5 + "|")
    for name, keys in ROUTES.items():
        with tempfile.TemporaryDirectory() as folder:
            async with FakeModel().running() as model, FakeSlack().running() as slack:
                model.script = lambda _: Say(1.0, "It is the disk.")
                bot, route = Bot(Path(folder)), {"verify": "bearer", "secret": "s", "deliver_to": "slack:COPS"} | keys
                bot.configure(**model_config(model), slack=slack_config(slack), webhooks={"alerts": route})
                await bot.start()
                try:
                    print(f"| {name} | {await storm(bot, slack, keys)} |", flush=True)
                finally:
                    await bot.end()


async def storm(bot, slack, keys):
    began, asking = time.monotonic(), []
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer s"}) as http:
        for number in range(1, ALERTS + 1):
            await asyncio.sleep(began + number * GAP - time.monotonic())
            async with http.post(f"{bot.url}/hooks/alerts", json={"n": number}) as reply:
                assert reply.status == 202
            if number in (ALERTS // 2, ALERTS):
                asking.append(asyncio.create_task(seconds_to_answer(slack)))
    halfway, at_end = await asyncio.gather(*asking)
    await bot.settled()
    titles = [post.text for post in slack.posts() if not post.thread] + slack.finals(slack.posts()[0].ts)
    assert set(Counter(re.findall(r"Alert n(\d+)", " ".join(titles)))) == {str(n + 1) for n in range(ALERTS)}
    assert "session_key" in keys or " ".join(slack.finals()).count("the disk") == 2 + ALERTS * ("prompt" in keys)
    return f"{halfway:.1f} s | {at_end:.1f} s | {time.monotonic() - began:.0f} s | {len(slack.posts())}"


async def seconds_to_answer(slack):
    asked = time.monotonic()
    thread = await slack.mention("What is going on?", channel="COPS")
    await until(lambda: slack.finals(thread), 300)
    return time.monotonic() - asked


if __name__ == "__main__":
    asyncio.run(main())
