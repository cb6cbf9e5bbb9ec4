"""A command's `prepare` step: slow work before the transaction, and only for a command that will run."""

import asyncio
import time
from dataclasses import replace

import pytest

from bot.inbound.actions.limits import LOOP_POINTS
from bot.inbound.ordering import EventNotReadyError
from bot.runtime.command_registry import Command, StatusSection
from storage.queries import counters, inbox
from tests.support.waiting import until


class SlowCommand:
    """A `!slow` command that records each call of `prepare`, and replies with what `prepare` returned."""

    def __init__(self, app):
        self.arguments = []
        self.may_finish = asyncio.Event()
        self.may_finish.set()
        self.not_ready_count = 0
        command = Command(
            usage="slow", summary="is slow", position=0, run=self.run, prepare=self.prepare, argument_pattern=".+"
        )
        app.runtime.registry.commands.add_command(command)

    async def prepare(self, ctx, argument):
        self.arguments.append(argument)
        await self.may_finish.wait()
        return f"Result {len(self.arguments)} for {ctx.person.name}."

    def run(self, ctx, argument):
        ctx.reply(ctx.prepared)
        if self.not_ready_count:
            self.not_ready_count -= 1
            raise EventNotReadyError


async def test_prepare_holds_up_its_own_thread_and_no_other(start, slack, database_url):
    app = await start(database=database_url)
    slow = SlowCommand(app)
    slow.may_finish.clear()
    thread = await slack.mention("!slow for <@UBEN>")
    await slack.mention("behind it", thread=thread)
    await until(lambda: slow.arguments)
    other = await slack.mention("elsewhere", channel="C2")
    await until(lambda: slack.finals(other))
    assert not slack.posts(thread)

    slow.may_finish.set()
    await app.idle()
    assert slack.finals(thread) == ["Result 1 for Ana.", "You said: Ana: behind it"]
    assert slow.arguments == ["for @Ben"]


@pytest.mark.parametrize(
    ("access", "refusal"),
    [
        ({"users": ["slack:UBEN"]}, "You don't have access"),
        ({"blocked": ["slack:UANA"]}, "You don't have access"),
        ({"places": ["slack:C2"]}, "I am not allowed to work here"),
    ],
)
async def test_prepare_does_not_run_without_access(start, slack, access, refusal):
    app = await start(access=access)
    slow = SlowCommand(app)
    await slack.mention("!slow")
    await app.idle()
    assert slack.whispered("UANA")[0].startswith(refusal)
    assert not slow.arguments


async def test_prepare_does_not_run_for_a_withheld_command(start, slack):
    app = await start()
    slow = SlowCommand(app)
    app.runtime.registry.commands.add_filter(lambda ctx, name: "Not here." if name == "slow" else None)
    await slack.mention("!slow")
    await app.idle()
    assert slack.finals() == ["Not here."]
    assert not slow.arguments


async def test_prepare_does_not_run_again_when_the_command_is_edited(start, slack):
    app = await start()
    slow = SlowCommand(app)
    message = await slack.say("!slow one", channel="D1")
    await app.idle()
    await slack.edit(message, "!slow two")
    await app.idle()
    assert slack.finals() == ["Result 1 for Ana."]
    assert slow.arguments == ["one"]


@pytest.mark.parametrize(
    ("points", "notices"), [(LOOP_POINTS, 0), (LOOP_POINTS - 1, 1)], ids=["held", "about to be held"]
)
async def test_prepare_does_not_run_for_a_suspected_bot(start, slack, monkeypatch, points, notices):
    app = await start()
    slow = SlowCommand(app)
    channel = app.channels["slack"]
    monkeypatch.setattr(channel, "allowance", replace(channel.allowance, marks_bots=False))
    began = time.time()
    thread = await slack.mention("hello")
    await app.idle()
    await app.db.write(counters.save, "loop slack C1 slack:UANA", points, began)

    await slack.mention("!slow one", thread=thread)
    await app.idle()
    assert not slow.arguments
    assert sum("in case you are a bot" in text for text in slack.finals(thread)) == notices

    await slack.mention("!mute off", thread=thread)
    await slack.mention("!slow two", thread=thread)
    await app.idle()
    assert slow.arguments == ["two"]


async def test_prepare_does_not_run_for_a_command_that_was_deleted_while_it_waited(start, slack):
    app = await start()
    slow = SlowCommand(app)
    slow.may_finish.clear()
    thread = await slack.mention("!slow one")
    await until(lambda: slow.arguments)
    second = await slack.mention("!slow two", thread=thread)

    async def has_waiting(count):
        return len(await app.db.read(inbox.unhandled, "slack")) == count

    await until(lambda: has_waiting(2))
    await slack.delete(second)
    await until(lambda: has_waiting(1))
    slow.may_finish.set()
    await slack.mention("!slow three", thread=thread)
    await app.idle()
    assert slow.arguments == ["one", "three"]


async def test_a_command_that_is_not_ready_is_rolled_back_and_prepared_again(start, slack):
    app = await start()
    SlowCommand(app).not_ready_count = 1
    await slack.mention("!slow")
    await app.idle()
    assert slack.finals() == ["Result 2 for Ana."]


async def test_a_status_section_shows_its_fetched_lines_at_its_position(start, slack):
    async def fetch(ctx):
        return [f"Fetched for {ctx.person.name}"]

    app = await start()
    app.runtime.registry.commands.add_status_section(
        StatusSection(position=150, lines=lambda ctx: ["Quick"], fetch=fetch)
    )
    await slack.mention("!status")
    await app.idle()
    thread_line, quick, fetched, model_line, *_ = slack.finals()[0].splitlines()
    assert (quick, fetched) == ("- Quick", "- Fetched for Ana")
    assert "Turns under way" in thread_line and "Model" in model_line
