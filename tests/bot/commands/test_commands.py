"""The commands for turns and sessions, seen through Slack."""

import asyncio
import time
from dataclasses import replace

import pytest

from channels.base import Inbound
from storage.queries import prompts, sessions
from tests.support.fakes.model import Say, Use
from tests.support.waiting import until

ALLOW = [{"action": "allow"}]


@pytest.fixture
def thread(start, slack):
    """Starts the bot, and returns a function that mentions it in one thread and returns its last post there."""

    async def begin(**sections):
        app, root = await start(**sections), None

        async def say(text, **options):
            nonlocal root
            slack.tiers.__init__()
            ts = await slack.mention(text, thread=root, **options)
            root = root or ts
            await app.idle()
            return slack.finals(root)[-1]

        return say

    return begin


PARSED_AS = {
    ("!stpo", False): "typo",
    ("/stpo", False): "typo",
    ("/aprove abc234", False): "typo",
    ("/qeueu this too", False): "typo",
    ("stauts", True): "typo",
    ("!unmute", False): "typo",
    ("!st0p", False): "typo",
    ("!switch2", False): "typo",
    ("!retry but on staging", False): "typo",
    ("!help?", False): "help",
    ("! stop", False): "stop",
    ("/stop please", False): "stop",
    ("! that hurt", False): None,
    ("stop the deploy", True): None,
    ("/etc is full", False): None,
    ("/news is down", False): None,
    ("hello", True): None,
    ("how do I deploy?", True): None,
    ("know any jokes?", True): None,
    ("pause the rollout", True): None,
    ("switch to the blue cluster", True): None,
    ("list open incidents", True): None,
    ("deny access to the bucket", True): None,
    ("pause off", True): "pause",
    ("deny abc234 too late", True): "deny",
    ("/switch 2", False): "switch",
}
"""For a text, and whether it came as a slash command: the command's name, "typo", or None for ordinary text."""


async def test_a_typo_is_told_from_a_command_and_from_a_request(start):
    registry = (await start()).runtime.registry.commands

    def parse(text, slash):
        parsed = registry.parse(Inbound("C1", "", "1", "slack:U1", text, slash=slash))
        return parsed and (parsed.name or ("typo" if parsed.looks_like_ours else "unknown"))

    assert {case: parse(*case) for case in PARSED_AS} == PARSED_AS


async def test_a_typo_never_reaches_the_model_even_with_no_mention(start, slack, model):
    app = await start()
    root = await slack.mention("hi")
    await app.idle()
    await slack.say("!stpo", user="UBEN", thread=root)
    await slack.say("!deploy web", user="UBEN", thread=root)
    await slack.mention("again", thread=root)
    await app.idle()
    assert "`!stpo` is not a command. Did you mean `!stop`?" in slack.finals() and len(slack.finals()) == 3
    assert "stpo" not in model.heard[-1].said and "!deploy web" in model.heard[-1].said


async def test_help_leads_with_five(thread):
    say = await thread()
    assert (await say("!help")).count("\n- ") == 5
    assert (await say("!help all")).count("\n- ") == 35


async def test_btw_is_answered_in_mid_turn_with_no_tools_and_leaves_no_trace(thread, slack, model, database_url):
    model.answers(Say(Use("current_time")), Say("Waiting on you."), Say("Done."))
    say = await thread(rules=[{"action": "ask"}], database=database_url)
    await say("work")
    assert await say("!btw what is taking so long?") == "Waiting on you."
    aside = model.heard[-1]
    assert (aside.tools, aside.results, aside.said) == (
        [],
        ["(not finished yet)"],
        "Ana: work\nAna: what is taking so long?",
    )
    await slack.click(slack.prompt(), "Approve")
    await until(lambda: "Done." in slack.finals())
    await say("!list")
    assert model.heard[-1].said == "Ana: work" and "2." not in slack.whispered("UANA")[0]


async def test_a_slash_btw_is_private_and_stop_ends_a_side_question(start, slack, model):
    model.answers(Say("Psst."), Say(asyncio.Event()))
    await start()
    await slack.slash("btw what is a pod?")
    assert await until(lambda: slack.whispered("UANA")) == ["Psst."] and not slack.posts()
    root = await slack.mention("!btw and a node?")
    await until(lambda: model.streaming)
    await slack.say("!stop", thread=root)
    assert await until(slack.finals) == ["Stopped by Ana."]


async def test_sessions_can_be_listed_forked_and_switched(thread, slack, model, database_url):
    say = await thread(database=database_url)
    await say("one")
    assert "`!switch 1` goes back" in await say("!fork")
    await say("two")
    assert model.heard[-1].said == "Ana: one\nAna: two"
    await say("!new")
    await say("!list")
    first, second, third, *_ = slack.whispered("UANA")[0].splitlines()
    assert (first[:8], second[:8], third) == ("1. “one”", "2. “two”", "3. nothing asked yet **(current)**")
    assert "from 1 to 3" in await say("!switch 4")
    await say("!switch 1")
    await say("three")
    assert model.heard[-1].said == "Ana: one\nAna: three"


@pytest.mark.parametrize("how", [["!retry"], ["!undo", "write"], ["!undo", "!fork", "write"], ["!fork", "!retry"]])
async def test_a_write_that_was_taken_back_is_not_repeated_unasked(thread, slack, model, bot, how, database_url):
    model.script = lambda heard: Say("Done.") if heard.results else Say(Use("ledger__append", entry="x"))
    say = await thread(mcp=bot.ledger, rules=ALLOW, database=database_url)
    await say("write")
    answers = [await say(text) for text in how]
    assert "!undo" not in how or "What `ledger__append` did is not undone" in answers[0]
    assert model.heard[-1].said == "Ana: write" and not model.heard[-1].results
    assert "has already run once" in answers[-1] and bot.entries == ["x"]
    await slack.click(slack.prompt(), "Approve")
    await until(lambda: slack.finals().count("Done.") == 2)
    assert bot.entries == ["x", "x"]


async def test_undo_goes_back_one_exchange_at_a_time_and_keeps_what_was_overheard(thread, slack, model):
    say = await thread()
    await say("one")
    await slack.say("aside", user="UBEN", thread=slack.posts()[0].thread)
    await say("two")
    for asked in ("two", "one"):
        assert await say("!undo") == f"I have forgotten “{asked}” and my answer to it."
    assert "Nothing has been asked" in await say("!retry")
    await say("three")
    assert model.heard[-1].said == '[Overheard, not a request to you] Ben wrote: "aside"\n\nAna: three'


async def test_retrying_anothers_request_gains_no_right(thread, model):
    say = await thread(rules=[{"users": ["slack:UBEN"], "tools": ["current_time"], "action": "deny"}])
    await say("time?")
    await say("!retry", user="UBEN")
    assert ["current_time" in heard.tools for heard in model.heard] == [True, False]


async def test_a_trace_is_private_and_shows_results_only_to_whoever_asked(thread, slack, model):
    model.answers(Say(Use("current_time", timezone="Asia/Tokyo")), Say("Done."))
    say = await thread(rules=[{"action": "ask", "name": "careful"}])
    await say("time?")
    await say("thanks", user="UBEN")
    await slack.click(slack.prompt(), "Approve")
    await until(lambda: "Done." in slack.finals())
    for user in ("UANA", "UBEN"):
        assert await say("!trace", user=user) == "Done."
    [own], [others] = slack.whispered("UANA"), slack.whispered("UBEN")
    assert "(rule: careful). Approved by Ana." in own and '{"timezone": "Asia/Tokyo"}\n→ ' in own and "JST" in own
    assert "Approved by Ana." in others and "JST" not in others and "Tokyo" not in others


async def test_a_muted_thread_takes_no_request_but_keeps_listening(thread, slack, model):
    say = await thread()
    await say("one")
    await say("!mute", user="UBEN")
    await say("two")
    assert len(model.heard) == 1 and "muted" in slack.whispered("UANA")[0]
    await say("!mute off")
    await say("three")
    assert 'Ana wrote: "two"' in model.heard[-1].last


async def test_a_pause_holds_running_and_new_work_and_loses_none(start, slack, model, bot, database_url):
    paused = asyncio.Event()
    model.script = lambda heard: Say("Done.") if heard.results else Say(paused, Use("ledger__append", entry=heard.last))
    app = await start(mcp=bot.ledger, rules=ALLOW, access={"admins": ["slack:UBOSS"]}, database=database_url)
    await slack.mention("running")
    await until(lambda: model.streaming)
    await slack.slash("pause")
    await slack.slash("pause", user="UBOSS")
    await until(lambda: len(slack.private) == 2)
    paused.set()
    waiting, stopped = await slack.mention("new", channel="C2"), await slack.mention("rash", channel="C3")
    await app.idle()
    await slack.say("!stop", channel="C3", thread=stopped)
    await app.idle()
    assert "Only an admin" in slack.whispered("UANA")[0] and "Boss has paused me" in slack.finals(waiting)[0]
    assert not bot.entries and len(model.heard) == 1

    await slack.slash("pause off", user="UBOSS")
    await app.idle()
    assert sorted(bot.entries) == ["Ana: new", "Ana: running"] and slack.finals().count("Done.") == 2


async def test_a_muted_dm_is_silent(start, slack, model):
    app = await start()
    for text in ("!mute", "note to self"):
        await slack.say(text, channel="D1")
    await app.idle()
    assert len(slack.posts()) == 1 and not model.heard


async def test_prompts_keep_their_time_in_a_pause_and_an_approver_is_told_of_it(start, slack, model):
    model.answers(Say(Use("current_time")))
    app = await start(rules=[{"action": "ask"}], access={"admins": ["slack:UBOSS"]})
    anas, bens = await slack.mention("time?"), await slack.mention("time?", user="UBEN", channel="C2")
    await app.idle()
    await slack.slash("pause", user="UBOSS")
    await until(lambda: slack.private)

    def expire_soon(conn):
        """A timeout in the config could run out before the pause has begun."""
        [prompt] = [prompt for prompt in prompts.all_open(conn) if prompt.authors[0].name == "Ana"]
        deadline = time.time() + 0.2
        prompts.save_if_open(conn, replace(prompt, deadline=deadline))
        app.dispatcher.wake(conn, sessions.lock(conn, prompt.session_id), deadline)

    await app.db.write(expire_soon)
    await slack.click(slack.prompt(bens), "Approve", user="UBEN")
    await until(lambda: slack.posts(anas)[0].footer.startswith("Denied: it timed out"))
    await app.idle()
    assert "Boss has paused me" in slack.finals(bens)[-1] and len(model.heard) == 2


async def test_each_repeat_of_a_write_that_was_made_twice_is_asked_about(thread, slack, model, bot):
    model.script = lambda heard: Say("Done.") if len(heard.results) == 2 else Say(Use("ledger__append", entry="x"))
    say = await thread(mcp=bot.ledger, rules=ALLOW)
    await say("write twice")
    await say("!retry")
    await slack.click(first := slack.prompt(), "Approve")
    await until(lambda: slack.prompt() not in (None, first))
    assert bot.entries == ["x"] * 3


async def test_an_edit_runs_a_command_only_if_that_has_not_run(start, slack, model):
    app = await start()
    for text in ("one", "two", "!undo"):
        last = await slack.say(text, channel="D1")
        await app.idle()
    await slack.edit(last, "!undo.")
    await app.idle()
    assert sum("forgotten" in text for text in slack.finals()) == 1

    model.answers(Say(asyncio.Event()))
    await slack.say("work", channel="D1")
    await until(lambda: model.streaming)
    await slack.edit(await slack.say("1stop", channel="D1"), "!stop")
    await until(lambda: "Stopped by Ana." in slack.finals())


async def test_a_deleted_request_is_not_retried(start, slack, model):
    app = await start()
    for text in ("pay", "oops"):
        last = await slack.say(text, channel="D1")
        await app.idle()
    await slack.delete(last)
    await slack.say("!retry", channel="D1")
    await app.idle()
    assert "was deleted" in slack.finals()[-1] and len(model.heard) == 2


async def test_in_a_dm_the_slash_command_speaks_to_its_session_and_elsewhere_now_is_a_word(start, slack, model):
    model.answers(Say(asyncio.Event()), Say("Done."))
    app = await start()
    await slack.say("restart prod", channel="D1")
    await until(lambda: model.streaming)
    await slack.slash("now staging", channel="D1")
    await app.idle()
    await slack.slash("queue depth?")
    await app.idle()
    assert [heard.last for heard in model.heard[1:]] == ["Ana: restart prod\n\nAna: staging", "Ana: queue depth?"]
