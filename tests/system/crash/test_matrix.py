"""One turn with a prompt, an effect, a steer and a subagent, cut before and after each commit and each send."""

import asyncio
from itertools import product

import pytest

from tests.support.fakes.model import Say, Use
from tests.system.crash.cuts import CRASHES, LOSSES, Trail
from tests.system.crash.world import LONG, UNKNOWN

STEER, REPORT = "and thank him", "His account is fine."
AT_ONCE, TRIES = 4, 10
SAMPLE = 25
"""Unless the run is long, PostgreSQL gets one cut in so many."""


class Scenario:
    """The people and the model. Both go by what they see, so neither knows of a cut."""

    def __init__(self, worlds, database, plan):
        self.world = worlds(Trail(plan), self.script, database)
        self.steered, self.checked, self.drafted = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.clicks = []

    def script(self, heard):
        if "Check Ben's account" in heard.said:
            return Say(self.checked, REPORT)
        if not heard.results:
            return Say(Use("spawn", task="Check Ben's account"), Use("pay", what="Ben"))
        if heard.last.startswith("Outcome unknown"):
            return Say(Use("pay", what="Ben"))  # As a careless model would.
        if REPORT not in heard.said:
            return Say(*("One moment. ", self.steered) * (STEER not in heard.said), Use("await"))
        counts = f"{heard.said.count(STEER)} steer and {heard.said.count(REPORT)} report."
        return Say("All told: ", self.drafted, counts)

    async def play(self):
        world, slack = self.world, self.world.slack
        async with world.running():
            world.trail.stage = "request"
            thread = await slack.mention("pay Ben")
            await self.reach(lambda: slack.prompt() and world.model.streaming)

            world.trail.stage = "approval"
            assert not world.effects
            await self.reach(self.decide_until_paid)

            world.trail.stage = "steer"
            await slack.say(STEER, thread=thread)
            await world.until(world.has_caught_up)
            self.steered.set()
            await self.reach(self.waits_for_subagent)

            world.trail.stage = "report"
            self.checked.set()
            await self.reach(lambda: self.is_drafting("All told"))

            world.trail.stage = "answer"
            self.drafted.set()
            await world.until(world.is_idle)
            await self.check()
        return world.trail

    async def reach(self, condition):
        await self.world.until(condition)
        await self.world.until(self.world.has_caught_up)

    def is_drafting(self, text):
        trail = self.world.trail
        if any(
            fault in LOSSES and point.stage == trail.stage and "_write_draft" in point.what
            for fault, point in trail.struck
        ):
            return True  # A draft that could not be stored waits for the model's next words.
        return any(post.draft and text in post.text for post in self.world.slack.posts())

    async def decide_until_paid(self):
        """Ana approves the first prompt and no other. She clicks again only if her click got no ack."""
        if (prompt := self.world.slack.prompt()) and prompt.ts not in self.clicks:
            first = next(post for post in self.world.slack.posts() if "`pay`" in post.text)
            if await self.world.click(prompt, "Approve" if prompt is first else "Deny"):
                self.clicks.append(prompt.ts)
        return self.is_drafting("One moment")

    async def waits_for_subagent(self):
        return await self.world.query(
            "SELECT 1 FROM turns JOIN messages ON turn_id = turns.id WHERE state = 'parked' AND role = 'steer'"
        )

    async def check(self):
        world, posts = self.world, self.world.slack.posts()
        texts, shown = [post.text for post in posts], world.shown()
        assert await world.query("SELECT state FROM turns") == [("done",)] * 2, "one turn, and its subagent's"
        assert [text for text in texts if "All told" in text] == [texts[-1]], shown
        assert texts[-1].endswith("All told: 1 steer and 1 report."), shown
        assert len(set(texts)) == len(texts) - (texts.count("I need an approval to go on.") > 1), shown
        assert not any(post.draft or post.buttons for post in posts), shown
        assert not await world.query("SELECT id FROM prompts WHERE state = 'open'")
        told = sum(UNKNOWN in text for text in texts)
        assert (len(world.effects), told) in ((1, 0), (1, 1), (0, 1)), (world.effects, shown)
        assert world.trail.struck or not told


@pytest.mark.timeout(3600 if LONG else 900)
@pytest.mark.parametrize("faults", [CRASHES, LOSSES], ids=["crash", "lost database"])
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
async def test_a_turn_survives_a_cut_at_every_boundary(worlds, new_database, kind, faults):
    async def play(plan=lambda point: None):
        return await Scenario(worlds, new_database(), plan).play()

    async def cut(fault, point, tries):
        """Whether it came to the point."""
        async with room:
            try:
                for _ in range(tries):
                    if (await play({point: fault}.get)).struck:
                        return True
            except Exception as error:
                failures.append(f"It {fault} {point}: {error!r}")
                return True
            return False

    # A slow moment can add a draft or a second look at a session, so a point counts if two uncut runs have it.
    first, second = await play(), await play()
    points = [point for point in first.points if point in second.points and not point.is_periodic]
    assert {"send the effect", "send an ack", "send chat.update"} < {point.what for point in points}
    if faults == LOSSES:
        points = [point for point in points if point.is_commit and point.stage != "start"]
    cuts = list(product(faults, points))[:: 1 if LONG or kind == "sqlite" else SAMPLE]
    print(f"{len(cuts)} cuts, of {len(points)} points:", *points, sep="\n")

    room, failures = asyncio.Semaphore(AT_ONCE), []
    came = await asyncio.gather(*(cut(fault, point, 1) for fault, point in cuts))
    # The points were found by runs that had the loop to themselves, so a cut that missed its point gets that too.
    for (fault, point), struck in zip(cuts, came, strict=True):
        if not (struck or await cut(fault, point, TRIES)):
            failures.append(f"It never came to {point}.")
    assert not failures, "\n".join(failures)
