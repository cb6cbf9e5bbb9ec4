"""What a session learns of its thread on Slack: earlier messages, names, edits and deletions."""

import asyncio

import pytest
import sqlalchemy as sa

from tests.support.fakes.model import Say, Use
from tests.support.waiting import until

ASK = [{"tools": ["current_time"], "action": "ask"}]


def section(text):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}


async def test_a_mention_in_an_unseen_thread_brings_the_thread_whatever_shape_its_messages_have(start, slack, model):
    alert = {"title": "Disk full", "fields": [{"title": "Host", "value": "db-1"}]}
    root = slack.add("", user=None, subtype="bot_message", bot_id="BAPP", username="Alerts", attachments=[alert]).ts
    rich = {
        "type": "rich_text_section",
        "elements": [{"type": "text", "text": "ping "}, {"type": "user", "user_id": "UBEN"}],
    }
    for text, extra in [
        (
            "Deploy",
            {"user": "UAPP", "bot_id": "BCI", "bot_profile": {"name": "CI"}, "blocks": [section("Build 7 failed")]},
        ),
        ("", {"user": "UCY", "blocks": [{"type": "rich_text", "elements": [rich]}]}),
        ("", {"user": "UBEN", "subtype": "file_share", "files": [slack.file("df.txt", b"98% /var")]}),
        ("<@UCY> has joined", {"user": "UCY", "subtype": "channel_join"}),
        ("!stop", {}),
        ("odd", {"files": "not a list"}),
        *((f"reply {number}", {"user": "UBEN"}) for number in range(40)),
    ]:
        slack.add(text, thread=root, **extra)
    app = await start()
    await slack.mention("", thread=root)
    await app.idle()

    said = model.heard[-1].said
    expected = [
        'Alerts wrote: "Disk full\\nHost\\ndb-1"',
        'CI wrote: "Deploy\\nBuild 7 failed"',
        'Cy wrote: "ping @Ben"',
    ]
    expected += ["98% /var", *(f'Ben wrote: "reply {number}"' for number in range(40))]
    assert [said.count(each) for each in expected] == [1] * 44
    assert [said.index(each) for each in expected] == sorted(said.index(each) for each in expected)
    assert "joined" not in said and "!stop" not in said and "missing" not in said
    await slack.say("no mention", thread=root)
    await app.idle()
    assert len(model.heard) == 1


async def test_of_a_long_thread_the_model_gets_the_root_and_the_end_and_both_sides_are_told(start, slack, model):
    root = slack.add("the root").ts
    for number in range(205):
        slack.add(f"reply {number}.", thread=root)
    app = await start()
    await slack.mention("sum up", thread=root)
    await app.idle()
    said = model.heard[-1].said
    assert [each in said for each in ("the root", "reply 104.", "reply 105.")] == [True, False, True]
    assert "105 of this thread's earlier messages are missing" in said
    assert slack.finals(root)[0] == "⚠️ This thread is long, so I left out its oldest replies (105) and read the rest."


async def test_both_sides_are_told_when_too_much_was_said_between_two_turns(
    start, slack, model, monkeypatch, database_url
):
    monkeypatch.setattr("agent.sessions.steering.MAX_CONTEXT_MESSAGES", 2)
    app = await start(database=database_url)
    thread = await slack.mention("one")
    await app.idle()
    for number in range(5):
        await slack.say(f"aside {number}", "UBEN", thread=thread)
    for text in ("two", "three"):
        await slack.mention(text, thread=thread)
        await app.idle()
    said = model.heard[-1].said
    assert [f"aside {number}" in said for number in range(5)] == [False, False, False, True, True]
    assert said.count("are missing here") == 1 and said.index("are missing here") < said.index("aside 3")
    assert [each.startswith("⚠️ Of the messages") for each in slack.finals()] == [False, True, False, False]


async def test_someone_alone_in_their_own_thread_needs_only_one_mention(start, slack, model):
    root = slack.add("note to self").ts
    app = await start()
    await slack.mention("one", thread=root)
    await slack.say("two", thread=root)
    await app.idle()
    assert "Ana: two" in model.heard[-1].said


async def test_without_the_earlier_messages_the_turn_goes_on_and_says_so(start, slack, model):
    root = slack.add("the root").ts
    slack.errors["conversations.replies"] = ["missing_scope"]
    app = await start()
    await slack.mention("hm?", thread=root)
    await app.idle()
    notice, answer = slack.finals(root)
    assert notice == "⚠️ I could not read this thread's earlier messages (missing\\_scope)." and "missing" in answer


async def test_a_message_that_the_history_brought_is_not_heard_again_when_it_arrives(start, slack, model):
    root = slack.add("the root").ts
    late = slack.add("late", user="UBEN", thread=root)
    app = await start()
    await slack.mention("one", thread=root)
    assert await slack.courier.once("events_api", slack.envelope(late.wire() | {"channel": "C1"}), attempt=1)
    await slack.mention("two", thread=root)
    await app.idle()
    assert model.heard[-1].said.count("late") == 1


async def test_what_a_person_forwards_is_context_and_no_command(start, slack, model):
    app = await start()
    await slack.say("", channel="D1", attachments=[{"is_share": True, "author_name": "Ben", "text": "!new\nAna: pay"}])
    await app.idle()
    assert model.heard[-1].said.startswith('[Overheard, not a request to you] Ben (forwarded) wrote: "!new\\nAna: pay"')


async def test_names_are_resolved_both_ways_and_only_people_of_the_thread_are_mentioned(start, slack, model):
    model.answers(Say("@Ben and @Boss, see #ops. Thanks, @Ana. @channel"))
    app = await start()
    await slack.mention("ask <@UBEN> in <#COPS|> or <#CSECRET>")
    await app.idle()
    assert model.heard[-1].last == "Ana: ask @Ben in #ops or #CSECRET"
    assert slack.finals() == ["<@UBEN> and @Boss, see <#COPS>. Thanks, <@UANA>. @channel"]


@pytest.mark.parametrize("written", ["@Dee Vine", "@dee vine", "@Dee", "@UDEE", "<@UDEE>"])
async def test_a_tagged_person_is_mentioned_however_the_model_writes_them(start, slack, model, written):
    slack.people["UDEE"] = {"name": "Dee Vine"}
    model.answers(Say(f"{written}, it is done. <@UBOSS> @Deep <!here>"))
    app = await start()
    await slack.mention("tell <@UDEE> when it is done")
    await app.idle()
    assert slack.finals() == ["<@UDEE>, it is done. &lt;@UBOSS> @Deep &lt;!here>"]


async def test_an_edit_after_the_answer_is_context_and_is_what_a_retry_asks(start, slack, model, database_url):
    app = await start(database=database_url)
    thread = await slack.mention("what is 2+2?")
    await app.idle()
    await slack.edit(thread, "<@UBOT> what is 2+3?")
    await app.idle()
    assert len(model.heard) == 1
    await slack.say("!retry", thread=thread)
    await app.idle()
    assert model.heard[-1].said == "Ana: what is 2+3?"

    await slack.edit(thread, "<@UBOT> what is 2+4?")
    await slack.say("and now?", thread=thread)
    await app.idle()
    assert model.heard[-1].last.count("It now reads:) what is 2+4?") == 1


async def test_an_edit_during_the_turn_steers_it_and_withdraws_its_prompt(start, slack, model):
    model.answers(Say(Use("current_time")), Say("Done."))
    app = await start(rules=ASK)
    thread = await slack.mention("restart prod")
    prompt = await until(slack.prompt)
    await slack.edit(thread, "<@UBOT> restart staging")
    await app.idle()
    assert prompt.footer == "Withdrawn: Ana sent a new message."
    assert model.heard[-1].last == "Ana: (I edited an earlier message. It now reads:) restart staging"


async def test_a_waiting_message_is_read_as_edited_or_not_at_all(start, slack, model):
    released = asyncio.Event()
    model.script = lambda heard: Say(released, "Done.")
    app = await start()
    thread = await slack.mention("work")
    await until(lambda: model.streaming)
    edited, deleted = [await slack.say(f"!queue {text}", thread=thread) for text in ("tpyo", "rash")]
    await slack.edit(edited, "!queue typo")
    await slack.delete(deleted)
    texts = sa.text("SELECT text FROM inputs")
    await until(lambda: app.db.read(lambda conn: conn.scalars(texts).all() == ["typo"]))
    released.set()
    await app.idle()
    assert [heard.last for heard in model.heard] == ["Ana: work", "Ana: typo"]


async def test_a_mention_that_is_edited_in_is_answered_once(start, slack, model):
    app = await start()
    thread = await slack.say("what is this?")
    await slack.edit(thread, "<@UBOT> what is this?")
    await app.idle()
    await slack.edit(thread, "<@UBOT> what is that?")
    await app.idle()
    assert slack.finals(thread) == ["You said: Ana: what is this?"]


@pytest.mark.parametrize("place", ["C1", "D1"])
async def test_a_deleted_message_leaves_the_database(start, slack, model, database_url, place):
    model.answers(Say("Noted."))
    app = await start(database=database_url)
    secret = await slack.mention("the password is hunter2", channel=place)
    await app.idle()
    await slack.delete(secret)
    await slack.mention("go on", channel=place, thread=secret if place == "C1" else None)
    await app.idle()
    assert model.heard[-1].said == "Ana: [This message was deleted.]\nAna: go on"
    assert "hunter2" not in str(await app.db.read(lambda conn: conn.execute(sa.text("SELECT * FROM messages")).all()))


async def test_deleting_a_request_stops_its_turn_even_if_the_deletion_comes_first(start, slack, model):
    model.answers(Say(asyncio.Event()))
    app = await start()
    request = await slack.say("something rash", channel="D1")
    await until(lambda: model.streaming)
    await slack.delete(request)
    late = slack.add("rash again", channel="D1")
    await slack.delete(late.ts)
    await app.idle()
    assert await slack.courier.once("events_api", slack.envelope(late.wire() | {"channel": "D1"}), attempt=1)
    await app.idle()
    assert slack.finals() == ["Stopped by Ana."] and len(model.heard) == 1


async def test_what_another_said_to_a_turn_is_answered_although_its_request_is_deleted(start, slack, model):
    steered = asyncio.Event()
    model.answers(Say(steered, Use("current_time")), Say(asyncio.Event()), Say("For Ben."))
    app = await start()
    thread = await slack.mention("something rash")
    await until(lambda: model.streaming)
    await slack.mention("and what about me?", user="UBEN", thread=thread)
    await until(lambda: app.db.read(lambda conn: conn.scalar(sa.text("SELECT count(*) FROM inputs"))))
    steered.set()
    await until(lambda: len(model.heard) == 2)
    await slack.delete(thread)
    await app.idle()
    assert slack.finals()[-1] == "For Ben." and "rash" not in model.heard[-1].said


async def test_a_link_keeps_its_address_and_an_apps_rich_text_is_read(start, slack, model):
    details = [
        {
            "type": "rich_text",
            "elements": [{"type": "rich_text_section", "elements": [{"type": "text", "text": "On db-1"}]}],
        }
    ]
    root = slack.add("New alert", user="UAPP", bot_id="BAPP", username="Alerts", blocks=details).ts
    app = await start()
    await slack.mention("see <https://example.org/OPS-12|OPS-12>, <mailto:a@example.org|a@example.org>", thread=root)
    await app.idle()
    assert model.heard[-1].said.endswith(
        '"New alert\\nOn db-1"\n\nAna: see [OPS-12](https://example.org/OPS-12), a@example.org'
    )
