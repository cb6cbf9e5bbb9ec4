"""People who write, steer, click and stop in any order, among twins, 429s, crashes and a lost database."""

import asyncio
import re
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import wraps
from itertools import count

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    multiple,
    rule,
    run_state_machine_as_test,
)

from tests.support.fakes.model import Say, Use
from tests.system.crash.cuts import CRASHES, Fault, Trail
from tests.system.crash.world import LONG, UNKNOWN

REQUESTER, BYSTANDER = "UANA", "UBEN"
KINDS = st.sampled_from(["pay", "note", "slow", "say"])
"""`pay` is an effect that needs an approval, and `note` one that needs none. A `slow` answer waits to be released."""
BLOWS = st.tuples(
    st.sampled_from(Fault), st.sampled_from(["", "commit _Commit", "send chat", "send the effect"]), st.integers(0, 3)
)
"""A fault, and how many boundaries of which kind come before it."""
MOST_BLOWS = 5
"""Between two settlings. After more, a turn may rightly give up."""


@dataclass
class Thread:
    root: str = ""
    messages: dict = field(default_factory=dict)
    """The name of each, by its timestamp."""
    excused: set = field(default_factory=set)
    """Those that a stop came after."""


def waited(method):
    @wraps(method)
    def run(self, **arguments):
        return self.runner.run(method(self, **arguments))

    return run


class Team(RuleBasedStateMachine):
    threads = Bundle("threads")

    def __init__(self, worlds, database):
        super().__init__()
        self.runner, self.stack = asyncio.Runner(loop_factory=asyncio.new_event_loop), AsyncExitStack()
        self.world = worlds(Trail(self.plan), self.script, database)
        self.slack = self.world.slack
        self.all, self.numbers = [], count()
        self.released = asyncio.Event()
        self.approved, self.denied, self.clicked, self.heard_twice = set(), set(), set(), []
        self.armed, self.blows = None, 0
        self.runner.run(self.stack.enter_async_context(self.world.running()))

    def script(self, heard):
        """Makes one call for each effect that was asked for, and then answers all that it has not answered."""
        names = re.findall(r"\b[a-z]+-\d+", heard.said)
        self.heard_twice += [name for name, times in Counter(names).items() if times > 1]
        own = [message for message in heard.messages if message["role"] == "assistant"]
        if effects := [name for name in names if name.startswith(("pay", "note")) and f'"{name}"' not in str(own)]:
            return Say(*(Use(name.partition("-")[0], what=name) for name in effects))
        done = {name for message in own for name in answered(message["content"] or "")}
        new = [name for name in names if name not in done]
        return Say(*["Well. ", self.released] * ("slow" in str(new)), f"Answering [{' '.join(new)}]")

    def plan(self, point):
        if not (self.armed and self.world.is_up):
            return None
        fault, kind, left = self.armed
        if not point.what.startswith(kind) or point.is_periodic:
            return None
        self.armed = (fault, kind, left - 1) if left else None
        return None if left else fault if point.is_commit or fault in CRASHES else Fault.DIES_AFTER

    @initialize(target=threads, kinds=st.lists(KINDS, min_size=1, max_size=2), blow=BLOWS)
    def first_requests(self, kinds, blow):
        return multiple(*(self.request(kind=kind, blow=blow) for kind in ("pay", *kinds)))

    @rule(target=threads, kind=KINDS, blow=BLOWS)
    @waited
    async def request(self, kind, blow):
        self.arm(blow)
        self.all.append(thread := Thread())
        thread.root = await self.write(thread, kind)
        return thread

    @rule(thread=threads, kind=KINDS, blow=BLOWS)
    @waited
    async def steer(self, thread, kind, blow):
        self.arm(blow)
        await self.write(thread, kind)

    async def write(self, thread, kind):
        name = f"{kind}-{next(self.numbers)}"
        ts = await self.slack.mention(name, thread=thread.root or None)
        thread.messages[ts] = name
        return ts

    @rule(thread=threads, which=st.integers(0, 5))
    @waited
    async def duplicate(self, thread, which):
        for payload in self.slack._payloads[list(thread.messages)[which % len(thread.messages)]]:
            await self.slack.courier.once("events_api", payload, attempt=1)

    @rule(user=st.sampled_from([REQUESTER, BYSTANDER]), label=st.sampled_from(["Approve", "Deny"]), twice=st.booleans())
    @waited
    async def click(self, user, label, twice):
        await self.pause()
        if prompt := self.slack.prompt():
            buttons = prompt.buttons
            for _ in range(1 + twice):
                await self.decide(prompt, label, user, buttons)

    async def decide(self, prompt, label, user, buttons):
        name = re.search(r"pay-\d+", prompt.text)[0]
        if (label, user) == ("Approve", REQUESTER) and name not in self.denied:
            self.approved.add(name)
        if await self.world.click(prompt, label, user, buttons) and user == REQUESTER:
            self.clicked.add(prompt.ts)
            self.denied |= {name} - self.approved

    @rule(thread=threads)
    @waited
    async def stop(self, thread):
        thread.excused |= set(thread.messages.values())
        await self.slack.mention("!stop", thread=thread.root)

    @rule(calls=st.integers(1, 2))
    def rate_limit(self, calls):
        self.slack.tiers.refusals = calls

    @rule()
    @waited
    async def crash(self):
        if self.may_strike():
            await self.world.until(lambda: self.world.is_up)
            await self.world.life.kill()

    def arm(self, blow):
        if not self.armed and self.may_strike():
            self.armed = blow

    def may_strike(self):
        self.blows += 1
        return self.blows <= MOST_BLOWS

    async def pause(self):
        """Until the bot has done what it can, or for a moment."""
        for _ in range(10):
            if await self.world.is_idle():
                return
            await asyncio.sleep(0.02)

    @invariant()
    def nothing_is_done_twice_or_unasked(self):
        effects = self.world.effects
        assert len(set(effects)) == len(effects)
        assert {name for name in effects if name.startswith("pay")} <= self.approved
        assert not self.heard_twice
        assert max(self.answers().values(), default=1) == 1, self.world.shown()
        assert not any("by Ben" in post.footer for post in self.slack.posts())

    def answers(self, root=...):
        return Counter(name for text in self.slack.finals(root) for name in answered(text))

    @rule()
    @waited
    async def settle(self):
        """Everything is released and approved. Then all that was acknowledged must have its answer."""

        async def is_over():
            if (prompt := self.slack.prompt()) and prompt.ts not in self.clicked:
                buttons = prompt.buttons
                for label, user in (("Deny", BYSTANDER), ("Approve", REQUESTER)):
                    await self.decide(prompt, label, user, buttons)
            return await self.world.is_idle() and not await self.world.query(
                "SELECT 1 FROM turns WHERE ended_at IS NULL"
            )

        self.released.set()
        await self.world.until(is_over)
        await self.world.until(self.world.is_idle)
        self.released, self.blows = asyncio.Event(), int(bool(self.armed))
        self.nothing_is_done_twice_or_unasked()
        shown = self.world.shown()
        assert not any(post.draft or post.buttons or "[]" in post.text for post in self.slack.posts()), shown
        for thread in self.all:
            owed = set(thread.messages.values()) - thread.excused
            assert owed <= set(self.answers(thread.root)) <= set(thread.messages.values()), shown
            missing = {name for name in owed if name.startswith("note")} - set(self.world.effects)
            assert len(missing) <= sum(UNKNOWN in text for text in self.slack.finals(thread.root)), shown

    def teardown(self):
        with self.runner:
            try:
                self.settle()
            finally:
                self.runner.run(self.stack.aclose())


def answered(text):
    return [name for names in re.findall(r"Answering \[(.*?)\]", text) for name in names.split()]


@pytest.mark.timeout(1800 if LONG else 300)
@pytest.mark.parametrize("kind", ["sqlite", *["postgresql"] * LONG])
def test_the_promise_holds_in_any_order_of_events(worlds, new_database):
    # The bot's own timing is not Hypothesis's to repeat, so a failure is shown as it came and not shrunk.
    options = settings(max_examples=60 if LONG else 5, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Team(worlds, new_database()), settings=options)
