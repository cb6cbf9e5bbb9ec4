"""Getting answers into Slack whatever Slack does."""

import asyncio
import math
import re

import psycopg
import pytest

from channels.slack import blocks
from tests.support.fakes.model import Say, Use
from tests.support.real.bot import slack_config
from tests.support.waiting import until


async def test_a_quick_answer_is_one_post(start, slack, monkeypatch):
    monkeypatch.setattr("agent.turn.draft.QUIET_SECONDS", 600)
    app = await start()
    await slack.mention("hi")
    await app.idle()
    assert [call for call in slack.calls if call.startswith("chat.")] == ["chat.postMessage"]


async def test_with_streaming_off_nothing_is_edited(start, slack, model):
    model.answers(Say("Slow", 0.8, " answer."))
    app = await start(slack=slack_config(slack) | {"streaming": "off"})
    await slack.mention("hi")
    await app.idle()
    assert slack.finals() == ["Slow answer."] and "chat.update" not in slack.calls


@pytest.mark.parametrize("place", ["C1", "D1"])
async def test_a_post_whose_response_is_lost_is_found_and_a_failed_look_is_not_absence(start, slack, place):
    async def lose(request):
        del slack.after["chat.postMessage"]
        for number in range(20):
            await slack.say(
                f"noise {number}", user="UAPP", bot_id="BAPP", channel=place, thread=slack.posts()[0].thread
            )
        request.transport.abort()

    app = await start()
    slack.after["chat.postMessage"] = lose
    slack.errors = {"conversations.replies": ["internal_error"], "conversations.history": ["missing_scope"]}
    await slack.mention("hi", channel=place)
    await app.idle()
    assert slack.finals() == ["You said: Ana: hi"] and slack.calls.count("chat.postMessage") == 1


async def test_a_duplicate_that_lands_late_is_deleted(start, slack):
    late = []

    async def delay(request):
        if late:
            slack.messages.append(late[0])
        else:
            late.append(slack.messages.pop())
            request.transport.abort()

    app = await start()
    slack.after["chat.postMessage"] = delay
    await slack.mention("hi")
    await app.idle()
    assert slack.finals() == ["You said: Ana: hi"] and "chat.delete" in slack.calls


async def test_after_a_spell_of_429s_the_whole_answer_comes_once(start, slack, model):
    model.answers(Say("Part one.", 0.7, " Part two."))
    app = await start()
    slack.refuse_writes_until = math.inf
    await slack.mention("hi")
    await until(lambda: len(slack.limited) >= 3)
    slack.refuse_writes_until = 0
    await app.idle()
    assert slack.finals() == ["Part one. Part two."] and len(slack.posts()) == 1


async def test_twenty_streams_stay_within_the_published_limits(start, slack, model):
    words = [piece for number in range(40) for piece in (f"{number} ", 0.1)]
    model.answers(Say(*words, "end"))
    app = await start()
    await asyncio.gather(*(slack.mention("go", channel=f"C{number}") for number in range(20)))
    await app.idle()
    assert slack.finals() == ["".join(words[::2]) + "end"] * 20
    assert any(post.earlier for post in slack.posts()) and not slack.limited


async def test_a_retried_answer_leaves_no_part_of_the_longer_first_one(start, slack, model):
    seen = asyncio.Event()
    model.answers(Say("long line\n" * 2000, seen, finish=False), Say("Short."))
    app = await start()
    await slack.mention("hi")
    await until(lambda: len(slack.posts()) == 2)
    seen.set()
    await app.idle()
    assert [post.text for post in slack.posts()] == ["Short."]


async def test_an_answer_whose_draft_was_deleted_is_posted_anew(start, slack, model):
    deleted = asyncio.Event()
    model.answers(Say("Draft", deleted, " and end."))
    app = await start()
    await slack.mention("hi")
    slack.messages.remove(*await until(slack.posts))
    deleted.set()
    await app.idle()
    assert slack.finals() == ["Draft and end."]


async def test_markdown_that_slack_can_not_convert_is_sent_as_written(start, slack):
    app = await start()
    slack.errors["chat.postMessage"] = ["invalid_blocks"]
    await slack.mention("**" + "x" * 4000)
    await app.idle()
    assert slack.finals() == ["You said: Ana: **" + "x" * 4000]


async def test_an_unexpected_error_does_not_cost_the_answer(start, slack, monkeypatch):
    def trip_once(*_):
        monkeypatch.setattr(blocks, "marker_metadata", metadata)
        raise RuntimeError("a bug")

    app, metadata = await start(), blocks.marker_metadata
    monkeypatch.setattr(blocks, "marker_metadata", trip_once)
    await slack.mention("hi")
    await app.idle()
    assert slack.finals() == ["You said: Ana: hi"]


async def test_an_answer_survives_the_loss_of_every_database_connection(start, slack, model, new_postgres_database):
    url, dropped = new_postgres_database(), asyncio.Event()
    model.answers(Say("Before", dropped, " and after."))
    await start(database=url)
    await slack.mention("hi")
    await until(slack.posts)
    with psycopg.connect(url) as conn:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        assert conn.execute(f"SELECT pg_terminate_backend(pid) {others}").fetchall()
    dropped.set()
    assert await until(slack.finals) == ["Before and after."] and len(slack.posts()) == 1


async def test_a_refusal_blocks_nothing_and_is_shown_to_admins(start, slack):
    app = await start(access={"admins": ["slack:UBOSS"]})
    slack.errors["chat.postMessage"] = ["is_archived"]
    thread = await slack.mention("hi")
    await app.idle()
    await slack.say("!status", thread=thread)
    await slack.say("!status", user="UBOSS", thread=thread)
    await app.idle()
    assert ["Refused posts:** 1, for is\\_archived" in text for text in slack.finals(thread)] == [False, True]


async def test_the_model_can_not_ping_a_channel_even_across_deltas(start, slack, model):
    seen = asyncio.Event()
    model.answers(Say("Hey <!chan", seen, "nel> and <@UBEN>"))
    app = await start()
    await slack.mention("hi")
    await until(slack.posts)
    seen.set()
    await app.idle()
    assert slack.finals() == ["Hey &lt;!channel> and &lt;@UBEN>"]


async def test_an_approver_can_read_all_of_very_long_arguments(start, slack, model):
    zone = "".join(f"{number:05}" for number in range(5000))
    model.answers(Say(Use("current_time", timezone=zone)))
    app = await start(rules=[{"action": "ask"}])
    await slack.mention("hi")
    await app.idle()
    assert "".join(re.findall(r"\d", "".join(slack.finals()[1:]).partition("Approving for")[0])) == zone
    assert [bool(post.buttons) for post in slack.posts()][-2:] == [False, True]


async def test_each_part_of_a_50000_character_code_block_is_a_code_block(start, slack, model):
    lines = [f"print({number:05}, 'the same again')" for number in range(1620)]
    model.answers(Say("```py\n" + "\n".join(lines) + "\n```"))
    app = await start()
    await slack.mention("hi")
    await app.idle()
    parts = [text.split("\n") for text in slack.finals()]
    assert {(part[0], part[-1]) for part in parts} == {("```py", "```")}
    assert [line for part in parts for line in part[1:-1]] == lines


async def test_a_send_that_can_never_be_looked_for_is_not_made_again_and_frees_its_thread(start, slack, monkeypatch):
    async def lose(request):
        del slack.after["chat.postMessage"]
        request.transport.abort()

    monkeypatch.setattr("bot.outbound.publisher.MAX_TRIES", 2)
    slack.scopes.remove("channels:history")
    slack.after["chat.postMessage"] = lose
    app = await start()
    for text in ("one", "two"):
        await slack.say(text, channel="D1")
        await app.idle()
    assert slack.finals() == ["You said: Ana: one", "You said: Ana: two"]


@pytest.mark.parametrize("error", ["block_mismatch", "edit_window_closed"])
async def test_a_draft_that_can_not_be_edited_is_replaced(start, slack, model, error):
    seen = asyncio.Event()
    model.answers(Say("Draft", seen, " and end."))
    app = await start()
    slack.errors["chat.update"] = [error]
    await slack.mention("hi")
    await until(slack.posts)
    seen.set()
    await app.idle()
    assert [post.text for post in slack.posts()] == ["Draft and end."]
