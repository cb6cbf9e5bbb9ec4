"""Who is answered, and what commands do, seen through Slack."""

import asyncio
import math

import pytest
import sqlalchemy as sa

from bot.runtime.command_registry import Command
from storage.queries import inbox
from tests.support.fakes.model import Say, Use
from tests.support.waiting import until

ASK = [{"tools": ["current_time"], "action": "ask"}]


@pytest.mark.parametrize("earlier_messages", [0, 1], ids=["message first", "app_mention first"])
async def test_a_mention_its_duplicate_a_retry_an_unfurl_and_our_own_edits_make_one_turn(
    start, slack, model, database_url, earlier_messages
):
    for _ in range(earlier_messages):
        slack.add("The fake sends every other message's two events the other way round.")
    seen = asyncio.Event()
    model.answers(Say("One", seen, " answer."))
    app = await start(database=database_url)
    thread = await slack.mention("see <https://example.org|example.org> &amp; ask <@UBEN>")
    await until(slack.posts)
    await slack.redeliver(thread)
    await slack.unfurl(thread)
    seen.set()
    await app.idle()
    await slack.redeliver(thread)
    await app.idle()
    assert slack.finals() == ["One answer."]
    assert [heard.last for heard in model.heard] == ["Ana: see example.org & ask @Ben"]


async def test_an_event_first_seen_as_a_retry_is_answered(start, slack):
    await start()
    event = {"type": "message", "channel": "C1", "ts": "1.1", "user": "UANA", "text": "<@UBOT> hi"}
    assert await slack.courier.once("events_api", slack.envelope(event), attempt=3)
    assert await until(lambda: slack.finals("1.1")) == ["You said: Ana: hi"]


async def test_each_top_level_mention_is_a_session_and_a_dm_is_one(start, slack, model):
    app = await start()
    for send in (
        slack.mention("one"),
        slack.mention("two"),
        slack.say("three", channel="D1"),
        slack.say("four", channel="D1"),
    ):
        await send
        await app.idle()
    assert [heard.said for heard in model.heard] == ["Ana: one", "Ana: two", "Ana: three", "Ana: three\nAna: four"]
    assert len(slack.finals(thread=None)) == 2


async def test_one_person_needs_no_mention_until_a_second_writes(start, slack, model, database_url):
    app = await start(database=database_url)
    thread = await slack.mention("one")
    await app.idle()
    await slack.say("<@UBOT> !stop", user="UAPP", bot_id="BAPP", thread=thread)
    await slack.say("two", thread=thread)
    await app.idle()
    await slack.say("I disagree", user="UBEN", thread=thread)
    await slack.say("Why?", thread=thread)
    await app.idle()
    assert len(model.heard) == len(slack.posts()) == 2

    await slack.mention("settle it", thread=thread)
    await app.idle()
    assert 'Ben wrote: "I disagree"' in model.heard[-1].last and 'Ana wrote: "Why?"' in model.heard[-1].last


async def test_chatter_is_not_kept_and_costs_no_look_up(start, slack):
    app = await start()
    thread = await slack.say("lunch?")
    await slack.say("yes", user="UBEN", thread=thread)
    await app.idle()
    kept = "SELECT payload FROM inbox UNION ALL SELECT text FROM inputs"
    assert await app.db.read(lambda conn: conn.scalars(sa.text(kept)).all()) == [None, None]
    assert "users.info" not in slack.calls and not slack.posts()


async def test_guests_and_other_organisations_get_in_only_when_named(start, slack, model):
    app = await start(access={"users": ["slack:*", "slack:UOTHER"]})
    for user in ("UGUEST", "UOTHER", "UUNKNOWN"):
        await slack.mention("hi", user=user)
    await app.idle()
    assert [heard.last for heard in model.heard] == ["Otto: hi"]
    assert all("don't have access" in slack.whispered(user)[0] for user in ("UGUEST", "UUNKNOWN"))


async def test_a_failed_look_up_holds_only_its_own_thread_and_loses_nothing(start, slack):
    app = await start()
    slack.errors["users.info"] = ["internal_error"]
    await slack.mention("first")
    await until(lambda: "users.info" in slack.calls)
    await slack.mention("second", user="UBEN")
    await app.idle()
    assert sorted(slack.finals()) == ["You said: Ana: first", "You said: Ben: second"]


async def test_malformed_events_are_acked_and_block_nothing(start, slack):
    app = await start()
    message = {"type": "message", "channel": "C1", "ts": "1.1", "user": "UANA"}
    for event in (message | {"text": ["<@UBOT>"]}, {"type": "message"}, {"type": "reaction_added"}, {}):
        assert await slack.courier.once("events_api", slack.envelope(event))
    assert await slack.courier.once("interactive", {"type": "block_actions", "actions": []})
    await slack.courier.sockets[0].send_str("{not json")
    await app.db.write(inbox.add, inbox.InboxKey("slack", "C1", "1.2", "message"), "{broken", 0)
    await slack.mention("odd \0 \ud800 text")
    await app.idle()
    assert slack.finals() == ["You said: Ana: odd \ufffd \ufffd text"]


async def test_a_message_that_trips_a_bug_gets_an_apology_and_the_next_an_answer(start, slack):
    def fail(ctx, argument):
        ctx.reply("This reply is rolled back.")
        raise RuntimeError("a bug")

    app = await start()
    app.runtime.registry.commands.add_command(Command(usage="boom", summary="fails", position=0, run=fail))
    await slack.say("!boom", channel="D1")
    await slack.say("next", channel="D1")
    await app.idle()
    assert [text[:26] for text in slack.finals()] == ["⚠️ I could not handle that", "You said: Ana: next"]


async def test_stop_overtakes_and_cancels_a_request_that_is_still_in_the_inbox(start, slack, model, database_url):
    app = await start(database=database_url)
    await slack.say("!status", user="UBEN", channel="D2")
    await app.idle()
    looked_up = asyncio.Event()
    slack.after["users.info"] = lambda _: looked_up.wait()
    thread = await slack.mention("something rash")
    await slack.say("!stop", user="UBEN", thread=thread)
    assert await until(lambda: slack.finals(thread)) == ["Stopped. I won't answer the message that was waiting."]
    looked_up.set()
    await app.idle()
    assert not model.heard


async def test_the_slash_command_answers_privately_and_stops_only_ones_own_turns(start, slack, model):
    model.answers(Say(asyncio.Event()))
    await start()
    anas, bens = await slack.mention("work"), await slack.mention("work", user="UBEN")
    await until(lambda: model.streaming == 2)
    for text in ("", "status", "stop"):
        told = len(slack.private)
        await slack.slash(text)
        await until(lambda told=told: len(slack.private) > told)
    await until(lambda: slack.finals(anas) == ["Stopped by Ana."] and model.streaming == 1)
    help_text, status, stopped = slack.whispered("UANA")
    assert "!queue" in help_text and "under way here:** 2" in status and stopped == "Stopped."
    assert not slack.posts(bens)


async def test_a_slash_question_opens_a_thread_that_can_be_carried_on(start, slack, model, database_url):
    app = await start(database=database_url)
    await slack.slash("help me plan")
    await app.idle()
    [root] = slack.posts(thread=None)
    assert root.text == "**Ana** asked: help me plan"
    await slack.say("and then?", thread=root.ts)
    await app.idle()
    assert (model.heard[-1].said, len(slack.finals(root.ts))) == ("Ana: help me plan\nAna: and then?", 2)


@pytest.mark.parametrize("url_works", [True, False])
async def test_a_slash_question_where_the_bot_is_no_member_is_answered_privately(start, slack, model, url_works):
    slack.response_urls_work = url_works
    model.answers(Say(Use("current_time")), Say("Slow", 0.7, " answer."))
    app = await start(rules=ASK)
    await slack.slash("what time is it?", channel="CFOREIGN")
    prompt = await until(slack.prompt)
    assert prompt.channel == "DUANA"
    await slack.click(prompt, "Approve")
    await app.idle()
    told = slack.whispered("UANA") if url_works else [post.text for post in slack.dms("UANA") if post is not prompt]
    assert told == ["I can't post in this channel, so only you will see my answer.", "Slow answer."]
    assert prompt.footer == "Approved by Ana."


async def test_typed_decisions_and_a_plain_yes(start, slack, model):
    model.answers(Say(Use("current_time")), Say(Use("current_time")), Say("Done."))
    app = await start(rules=ASK)
    thread = await slack.mention("time?")
    prompt = await until(slack.prompt)
    prompt_id = prompt.buttons["Deny"]["value"]
    for text, answer in {
        "Yes!": f"A plain yes approves nothing. To run `current_time`, send `!approve {prompt_id}`.",
        "!approve": f"Nothing is decided without its id. Send `!approve {prompt_id}` for `current_time`.",
        "!approve zzzzzz": "There is no prompt with that id.",
        f"!approve {prompt_id} but not on prod": "Nothing was approved.",
        "!aprove": "`!aprove` is not a command. Did you mean `!approve`?",
        "!new": "I am still working here.",
    }.items():
        slack.tiers.__init__()
        await slack.say(text, thread=thread)
        await app.idle()
        assert slack.finals()[-1].startswith(answer)
    await slack.say(f"!approve {prompt_id}", user="UBEN", thread=thread)
    await app.idle()
    assert "can't decide" in slack.whispered("UBEN")[0] and prompt.buttons and len(model.heard) == 1

    await slack.say(f"`!APPROVE {prompt_id.upper()} session`", thread=thread)
    await app.idle()
    assert (prompt.footer, slack.finals()[-1]) == ("Approved by Ana for this session.", "Done.")


async def test_a_named_approver_needs_no_other_access(start, slack, model):
    model.answers(Say(Use("current_time")), Say("Done."))
    app = await start(rules=[ASK[0] | {"approvers": ["slack:UBOSS"]}], access={"users": ["slack:UANA"]})
    await slack.mention("time?")
    prompt = await until(slack.prompt)
    buttons = prompt.buttons
    assert list(buttons) == ["Approve", "Deny"]
    for _ in range(2):
        await slack.click(prompt, "Approve", user="UBOSS", buttons=buttons)
    await app.idle()
    assert slack.finals()[-1] == "Done." and "already closed" in slack.whispered("UBOSS")[0]


async def test_queue_waits_and_a_path_is_not_a_command(start, slack, model):
    released = asyncio.Event()
    model.script = lambda heard: Say(released, heard.last)
    app = await start()
    await slack.say("/etc is full", channel="D1")
    await until(lambda: model.streaming)
    await slack.say("/queue then /var", channel="D1")
    released.set()
    await app.idle()
    assert slack.finals() == ["Ana: /etc is full", "Ana: then /var"]


@pytest.mark.parametrize("text", ["!stop.", "!STOP!", "!stop, wrong server", "/stop", "/hand stop"])
async def test_stop_is_understood_however_it_is_typed_and_while_look_ups_fail(start, slack, model, monkeypatch, text):
    monkeypatch.setattr("channels.slack.lookup.KEEP_SECONDS", 0)
    model.answers(Say(asyncio.Event()))
    await start()
    thread = await slack.mention("work")
    await until(lambda: model.streaming)
    slack.errors["users.info"] = ["internal_error"] * 1000
    await slack.mention("!stop", user="UBEN")
    await slack.say(text, thread=thread)
    assert await until(lambda: slack.finals(thread)) == ["Stopped by Ana."]


@pytest.mark.parametrize("earlier", ["chatter", "steer", "denial"])
async def test_an_approval_overtakes_chatter_but_not_a_steer_or_a_denial(start, slack, model, earlier, database_url):
    model.answers(Say(Use("current_time")), Say("Done."))
    app = await start(rules=ASK, access={"admins": ["slack:UBOSS", "slack:UBEN"]}, database=database_url)
    await slack.say("!status", user="UBOSS", channel="D2")
    thread = await slack.mention("time?")
    await app.idle()
    prompt, looked_up = slack.prompt(), asyncio.Event()
    slack.after["users.info"] = lambda _: looked_up.wait()
    await slack.say("hm", user="UBEN", thread=thread)
    if earlier == "steer":
        await slack.mention("wait, wrong one", thread=thread)
    elif earlier == "denial":
        await slack.click(prompt, "Deny", user="UBEN")
    await slack.click(prompt, "Approve", user="UBOSS")
    if earlier == "chatter":
        await until(lambda: "Done." in slack.finals())
    looked_up.set()
    await app.idle()
    outcomes = {
        "chatter": "Approved by Boss.",
        "steer": "Withdrawn: Ana sent a new message.",
        "denial": "Denied by Ben.",
    }
    assert prompt.footer == outcomes[earlier]


async def test_stop_reaches_a_slash_question_that_has_no_thread_yet(start, slack, model):
    app = await start()
    slack.refuse_writes_until = math.inf
    await slack.slash("do something rash")
    await until(lambda: slack.limited)
    await slack.slash("stop")
    assert "won't answer" in (await until(lambda: slack.whispered("UANA")))[0]
    slack.refuse_writes_until = 0
    await app.idle()
    assert not model.heard


async def test_a_bare_mention_gets_help_and_its_thread_can_be_carried_on(start, slack):
    app = await start()
    thread = await slack.mention("")
    await slack.say("hello", thread=thread)
    await app.idle()
    help_text, answer = slack.finals(thread)
    assert "!stop" in help_text and answer == "You said: Ana: hello"
