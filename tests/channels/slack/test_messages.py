"""What the model gets of each kind of Slack message, and which messages begin a turn."""

import time

import pytest
import sqlalchemy as sa

from storage.lifecycle.erasure import PersonErasure
from storage.schema import tables
from tests.support.fakes.model import Say, Use

NUMBER = {"type": "raw_number", "value": 0}
ROWS = [[{"type": "raw_text", "text": each} for each in ("Host", "Owner", "Errors")], [None, None, NUMBER]]
TABLE = {"fallback": "[no preview available]", "blocks": [{"type": "table", "rows": ROWS}]}
ALERT = {
    "title": "Disk full",
    "title_link": "https://example.org/alert",
    "image_url": "https://example.org/graph.png",
    "actions": [{"type": "button", "text": "Silence", "url": "https://example.org/silence"}],
    "blocks": [{"type": "actions", "elements": [{"type": "button", "url": "https://example.org/runbook"}]}],
}
FORWARD = {"is_share": True, "author_name": "Ben", "text": "the figures for <@UCY>"}
PREVIEW = {"from_url": "https://example.org/page", "title": "Postmortem"}


@pytest.mark.parametrize("way", ["event", "thread", "history", "search", "link"])
async def test_every_way_of_reading_gets_cells_links_forwards_and_previews(start, slack, model, use, way):
    app, attachments = await start(), [TABLE, ALERT, FORWARD, PREVIEW]
    if way == "event":
        await slack.mention("look", attachments=attachments)
    else:
        message = slack.add("look", "UBEN", attachments=attachments)
        if way in ("history", "search"):
            await use(app, Use("read_channel") if way == "history" else Use("search_messages", query="errors"))
        else:
            await (slack.mention("hm", thread=message.ts) if way == "thread" else slack.mention(slack.link(message)))
    await app.idle()
    got = model.heard[-1].said + "".join(model.heard[-1].results)
    wanted = ["| Host | Owner | Errors |", "|  |  | 0 |", "Ben (forwarded)", "the figures for @Cy", "Postmortem"]
    wanted += [f"https://example.org/{each}" for each in ("alert", "graph.png", "silence", "runbook", "page")]
    assert [each for each in wanted if each not in got] == []


async def test_a_forward_brings_its_files_and_takes_them_along_when_it_is_deleted(start, slack, model):
    app = await start()
    forward = FORWARD | {"files": [slack.file("q3.csv", b"revenue,9137")]}
    forwarding = await slack.say("sum up", channel="D1", attachments=[forward])
    await app.idle()
    assert "revenue,9137" in model.heard[-1].said and "the figures" in model.heard[-1].said
    await slack.delete(forwarding)
    await slack.say("next", channel="D1")
    await app.idle()
    assert "9137" not in model.heard[-1].said and "the figures" not in model.heard[-1].said


async def test_canvases_lists_and_emails_are_read_and_other_files_are_named(start, slack, model):
    sender = {"from": [{"original": "Cy <cy@example.org>"}], "attachments": [{"filename": "bill.pdf"}]}
    rows = slack.file("rows", b"task,done")
    files = [
        slack.file("Notes", b'<div class="canvas">The plan</div>', "text/html", filetype="quip", size=9),
        slack.file("Tasks", b"{}", filetype="list", list_csv_download_url=rows["url_private_download"]),
        slack.file("Mail", b"", filetype="email", subject="Bill", plain_text="Please pay.", **sender),
        slack.file("Sheet", b"", mode="external", is_external=True, url_private="https://example.org/sheet"),
        slack.file("Old", b"", mode="hidden_by_limit"),
    ]
    picture = {"type": "image", "alt_text": "log", "slack_file": {"id": slack.file("log", b"in a block")["id"]}}
    app = await start()
    await slack.mention("look", files=files, blocks=[picture, {"type": "hologram"}])
    await app.idle()
    wanted = ["The plan", "task,done", "From: Cy <cy@example.org>", "Please pay.", "bill.pdf", "in a block"]
    wanted += ["https://example.org/sheet", "workspace's plan", "hologram"]
    assert [each for each in wanted if each not in model.heard[-1].said] == []
    assert all(each in slack.finals()[0] for each in ("could not read Sheet", "could not read Old", "hologram"))


async def test_the_thread_is_told_of_earlier_files_that_were_not_read(start, slack, model):
    root = slack.add("", files=[slack.file("first.txt", b"one")]).ts
    slack.add("", thread=root, files=[slack.file(f"{n}.txt", b"more") for n in range(10)])
    app = await start()
    await slack.mention("sum up", thread=root)
    await app.idle()
    assert slack.finals()[0] == "⚠️ In earlier messages, I could not read first.txt."
    assert '"first.txt" was not read' in model.heard[-1].said


async def test_one_send_with_two_timestamps_is_answered_once(start, slack, model, database_url):
    app = await start(database=database_url)
    for send_id in ("one", "one", "two"):
        await slack.mention("hello", client_msg_id=send_id)
    await app.idle()
    assert len(model.heard) == len(slack.finals()) == 2


async def test_a_post_through_an_app_is_the_persons_only_if_their_account_is_a_persons(start, slack, model):
    slack.people["UAPP"] = {"name": "Relay", "is_bot": True}
    through_app = {"bot_id": "BAPP", "app_id": "A1", "bot_profile": {"name": "Relay"}}
    app = await start()
    for user in ("UAPP", "UUNKNOWN", "UANA"):
        thread = await slack.mention("hello", user=user, **through_app)
    await app.idle()
    await slack.say("and more", thread=thread, **through_app)
    await app.idle()
    assert [heard.last for heard in model.heard] == ["Ana: hello", "Ana: and more"]


async def test_a_post_through_an_app_is_not_lost_when_its_sender_cannot_be_looked_up(start, slack, model):
    app, slack.errors["users.info"] = await start(), ["internal_error"]
    await slack.say("hello", channel="D1", bot_id="BAPP")
    await app.idle()
    assert [heard.last for heard in model.heard] == ["Ana: hello"]


async def test_an_id_in_code_and_slacks_own_notices_begin_no_turn(start, slack, model):
    app = await start()
    for text in ("```\n<@UBOT> help\n```", "type `<@UBOT> help` there", "a ```<@UBOT>``` b"):
        await slack.say(text)
    for user in ("USLACK", "USLACKBOT"):
        await slack.say("You were added to #ops", user=user, channel="D1")
        await slack.mention("was added", user=user)
    await slack.say("`a` <@UBOT> `b`")
    await app.idle()
    assert [heard.last for heard in model.heard] == ["Ana: `a` @Threadhand `b`"]
    assert len(slack.posts()) == 1 and not slack.private


async def test_a_mention_between_two_pieces_of_code_is_answered(start, slack, model):
    app, code = await start(), {"type": "text", "text": "a`", "style": {"code": True}}
    runs = [code, {"type": "user", "user_id": "UBOT"}, code]
    rich = [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": runs}]}]
    await slack.say("`a`` b<@UBOT>`a``", blocks=rich)
    texts = ["请看`foo()`。<@UBOT> 和 `bar`", "run`ls -l *` <@UBOT> then `pwd`", "it`s <@UBOT> `x`", "my ` <@UBOT> `x`"]
    for text in [*texts, "写`<@UBOT>`吧"]:
        await slack.say(text)
    await app.idle()
    assert len(model.heard) == 5 and not any("写" in heard.last for heard in model.heard)


INNER = {"message": {"attachments": [{"text": "inner alert"}], "files": [{"id": "F9", "name": "inner.txt"}]}}
GENERIC = "fn f<T: Clone, U:Copy>(x: Vec<std::string>)"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"attachments": [{"fallback": "CPU at 99%", "image_url": "https://example.org/a"}]}, ["CPU at 99%", "org/a"]),
        ({"blocks": [{"type": "markdown", "text": GENERIC}]}, [GENERIC]),
        ({"blocks": [{"type": "header", "text": {"type": "plain_text", "text": GENERIC}}]}, [GENERIC]),
        ({"attachments": [{"is_share": True, "message_blocks": [INNER]}]}, ["inner alert", "inner.txt"]),
        ({"attachments": [{"is_share": True, "files": [{"id": "F1", "size": "12 kB"}]}]}, ["not readable: a file"]),
    ],
)
async def test_unusual_content_reaches_the_model_or_is_named_as_unreadable(start, slack, model, content, expected):
    app = await start()
    await slack.mention("see", **content)
    await app.idle()
    assert all(each in model.heard[-1].said for each in expected)


def forwarded(text, **more):
    return {"is_share": True, "author_name": "Cy", "text": text, **more}


def stored_texts(conn):
    return " ".join(conn.scalars(sa.union_all(*(sa.select(each.c.text) for each in (tables.messages, tables.inputs)))))


async def test_erasing_a_person_removes_what_they_forwarded(start, slack, model):
    app, model.script = await start(), lambda heard: Say("Ok.")
    thread = await slack.mention("look", attachments=[forwarded("the salary")])
    await slack.say("a bystander", "UBEN", thread=thread)
    await app.idle()
    await slack.say("", thread=thread, attachments=[forwarded("the bonus")])
    await app.idle()
    assert all(each in text for text in [await app.db.read(stored_texts)] for each in ("salary", "bonus"))
    await app.db.write(lambda conn: PersonErasure(conn, ["slack:UANA"], time.time(), app.blobs).run([]))
    text = await app.db.read(stored_texts)
    assert "bystander" in text and "salary" not in text and "bonus" not in text


@pytest.mark.parametrize("files", [[], [{"id": "F9", "name": "a.txt"}]])
async def test_a_forward_that_is_taken_out_of_a_message_is_removed_and_the_other_stays(start, slack, model, files):
    app, model.script = await start(), lambda heard: Say("Ok.")
    both = [forwarded("the salary", files=files), forwarded("lunch with <@UBEN>" if not files else "lunch")]
    ts = await slack.mention("look", attachments=both)
    await slack.edit(ts, "<@UBOT> look here")
    await app.idle()
    assert "salary" in await app.db.read(stored_texts)
    message, asked = slack.message(ts), len(model.heard)
    before, message.extra["attachments"] = message.wire(), both[1:]
    await slack._changed(message, before)
    await app.idle()
    text = await app.db.read(stored_texts)
    assert "lunch" in text and "salary" not in text and len(model.heard) == asked
