"""Those who ask and approve, and the model that answers them."""

import asyncio
import itertools
import re
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from tests.support.fakes.model import Say, Use

MIX = {"plain": 25, "streamed": 25, "effect": 30, "approved": 10, "webhook": 10}
STORM = ("alert", "oncall")
"""The kinds in an alert storm: a webhook, and a person who asks in the same place."""
WITH_EFFECT = ("effect", "approved", "webhook")
TWINS = 0.2
"""The share of the requests that are delivered again after their ack."""
ROUTE = {"verify": "bearer", "secret": "sesame", "prompt": "{{ body.text }}"}
ROUTE["title"] = "{{ body.name }}"
RULES = [{"tools": ["ledger__append"], "action": "allow"}]


@dataclass
class Request:
    name: str
    kind: str
    twinned: bool
    acknowledged: bool = False
    thread: str = ""
    effect_came_first: bool = False

    @property
    def text(self):
        return f"{self.kind} {self.name}"

    @property
    def answer(self):
        return f"This is the answer to {self.name}."

    @property
    def is_webhook(self):
        return self.kind in ("webhook", "alert")

    @property
    def entry(self):
        return f"restart {self.name}" if self.kind == "approved" else self.name


def requests(count, chance):
    kinds = chance.choices(list(MIX), list(MIX.values()), k=count)
    return [Request(f"r{number:05}", kind, chance.random() < TWINS) for number, kind in enumerate(kinds)]


def script(heard):
    """It has no memory: it makes its call if the history holds no result, and else answers whatever the result.

    So an effect is repeated only if the bot runs a call twice, or forgets one that it ran.
    """
    kind, name = re.search(rf"({'|'.join((*MIX, *STORM))}) (r\d+)", heard.said).groups()
    if kind in WITH_EFFECT and not heard.results:
        approved = kind == "approved"
        return Say(Use("ledger__restart", service=name) if approved else Use("ledger__append", entry=name, linger=0.3))
    pause = [0.4] * (kind == "streamed")
    return Say("This is ", *pause, "the answer ", *pause, "to ", *pause, f"{name}.")


class People:
    def __init__(self, platform, fleet, chance):
        self.asked = {}
        self._numbers = itertools.count(90_000)
        self._platform, self._fleet, self._chance = platform, fleet, chance

    async def ask(self, request):
        self.asked[request.name] = request
        if request.is_webhook:
            await self._deliver(request)
        else:
            place = None if request.kind == "oncall" else int(request.name[1:]) % self._platform.places
            request.thread = await self._platform.mention(request.text, place)
        request.acknowledged = True
        if request.twinned:
            await asyncio.sleep(self._chance.uniform(0, 3))
            await (self._deliver(request) if request.is_webhook else self._platform.deliver_again(request.thread))

    def new_request(self, kind):
        """A request beside those of the mix."""
        return Request(f"r{next(self._numbers)}", kind, twinned=False)

    async def approve(self):
        """Each prompt gets one click that is acknowledged, so one that is then lost leaves a request unanswered."""
        seen = set()
        async with asyncio.TaskGroup() as group:
            while True:
                for prompt in [post for post in self._platform.posts() if post.is_open_prompt and post.id not in seen]:
                    seen.add(prompt.id)
                    group.create_task(self._click(prompt, self.asked[re.search(r"r\d{5}", prompt.text)[0]]))
                await asyncio.sleep(0.3)

    async def _click(self, prompt, request):
        request.effect_came_first |= request.entry in self._fleet.entries
        while not await self._platform.approve(prompt):
            await asyncio.sleep(0.5)

    async def _deliver(self, request):
        """To any replica, until one says 202."""
        headers = {"Authorization": f"Bearer {ROUTE['secret']}", "Idempotency-Key": request.name}
        options = {"json": {"name": request.name, "text": request.text}, "timeout": aiohttp.ClientTimeout(3)}
        while True:
            url = f"{self._chance.choice(self._fleet.bots).url}/hooks/chaos"
            with suppress(aiohttp.ClientError, TimeoutError):
                async with aiohttp.request("POST", url, headers=headers, **options) as response:
                    if response.status == 202:
                        return
            await asyncio.sleep(1)
