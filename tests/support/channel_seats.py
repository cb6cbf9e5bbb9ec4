"""A simulated user for each channel, behind one interface, so that one suite can test all channels.

Each of these "seats" has `connected`, which starts the bot, `say`, `decide`, and `screen`, the text that the user sees.
"""

import asyncio
import json
import re
import subprocess
from contextlib import asynccontextmanager
from html import unescape
from uuid import uuid4

import aiohttp

from tests.support.real.bot import slack_config
from tests.support.waiting import until


class SlackSeat:
    def __init__(self, slack, mode):
        self.slack, self.mode, self.thread = slack, mode, None

    @asynccontextmanager
    async def connected(self, bot, config):
        bot.configure(**config, slack=slack_config(self.slack, self.mode))
        self.slack.courier.request_url = f"{bot.url}/slack/events" if self.mode == "http" else None
        await bot.start()
        yield self

    async def say(self, text):
        ts = await (self.slack.say(text, thread=self.thread) if self.thread else self.slack.mention(text))
        self.thread = self.thread or ts

    async def decide(self, approve):
        await self.slack.click(await until(self.slack.prompt), "Approve" if approve else "Deny")

    @property
    def screen(self):
        return "\n".join(f"{post.text}\n{post.footer}" for post in self.slack.posts(self.thread))


class MatrixSeat:
    def __init__(self, synapse, team):
        self.synapse, self.team, self.ana, self.thread = synapse, team, team.ana, None

    @asynccontextmanager
    async def connected(self, bot, config):
        await self.synapse.lift_limit(self.team.hand)
        self.team.config["matrix"]["messages_per_second"] = 50
        bot.configure(**config, **self.team.config)
        await bot.start()
        self.room = await self.ana.open_room()
        yield self

    async def say(self, text):
        sent = await (self.ana.say(self.room, text, self.thread) if self.thread else self.ana.mention(self.room, text))
        self.thread = self.thread or sent

    async def decide(self, approve):
        await self.ana.react(await until(lambda: self.ana.prompt(self.room)), "✅" if approve else "❌")

    @property
    def screen(self):
        return "\n".join(post.content["body"] for post in self.ana.posts(self.room, self.thread))


class WebSeat:
    @asynccontextmanager
    async def connected(self, bot, config):
        bot.configure(**config)
        await bot.start()
        self.items, self.order = {}, []
        async with aiohttp.ClientSession(
            bot.url, cookie_jar=aiohttp.CookieJar(unsafe=True), read_bufsize=2**20
        ) as self.http:
            await self.http.get(bot.link)
            watching = asyncio.create_task(self._watch())
            yield self
            watching.cancel()

    async def _watch(self):
        async for line in (await self.http.get("/chat/events")).content:
            if line.startswith(b"data:"):
                event = json.loads(line[5:])
                self.items |= {item["key"]: item for item in event["changed"]}
                self.order = event["order"]

    async def say(self, text):
        message = {"id": uuid4().hex, "text": text}
        for _ in range(2):  # The page sends again when it misses the answer.
            assert (await self.http.post("/chat/messages", json=message)).status == 202

    async def decide(self, approve):
        [prompt_id] = await until(lambda: [item["prompt_id"] for item in self.items.values() if item["prompt_id"]])
        decision = {"id": uuid4().hex, "prompt_id": prompt_id, "choice": "approve" if approve else "deny"}
        assert (await self.http.post("/chat/decisions", json=decision)).status == 202

    @property
    def screen(self):
        posts = [self.items[key] for key in self.order if self.items[key]["kind"] != "said"]
        return "\n".join(f"{unescape(re.sub('<.*?>', '', post['html']))}\n{post['footer']}" for post in posts)


class TerminalSeat:
    @asynccontextmanager
    async def connected(self, bot, config):
        bot.configure(**config)
        bot.spawn("chat", stdin=subprocess.PIPE)
        self.bot = bot
        with bot.process.stdin:
            yield self

    async def say(self, text):
        self.bot.process.stdin.write(f"{text}\n".encode())
        self.bot.process.stdin.flush()

    async def decide(self, approve):
        prompt_id = (await until(lambda: re.findall(r"!approve (\w+) or !deny \w+\]\s*\Z", self.screen)))[0]
        await self.say(f"!{'approve' if approve else 'deny'} {prompt_id}")

    @property
    def screen(self):
        return self.bot.log
