"""What the model gets of each kind of Slack message, and which messages begin a turn."""

import pytest

from tests.fakes.model import Use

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
