"""What people see on Slack while the bot works: signs, progress, streams, and the way to stop it."""

import asyncio

import pytest

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import slack_config
from tests.support.waiting import until

ASK = [{"tools": ["current_time"], "action": "ask"}]


@pytest.fixture
def native(start, slack):
    return lambda **sections: start(slack=slack_config(slack) | {"streaming": "native"}, **sections)


async def test_a_request_and_a_steer_get_a_reaction_and_chatter_gets_none(start, slack, model):
    model.answers(Say(asyncio.Event()))
    await start()
    thread = await slack.mention("work")
    said = [thread, await slack.say("hm", user="UBEN", thread=thread), await slack.mention("faster", thread=thread)]
    await until(lambda: [slack.message(ts).reactions for ts in said] == [["eyes"], [], ["eyes"]])


async def test_each_call_has_a_line_that_folds_into_the_footer_and_stop_is_a_button(start, slack, model, bot):
    model.answers(
        Say(Use("current_time", timezone="Mars"), Use("ledger__pid"), Use("ledger__append", entry="x", linger=60))
    )
    app = await start(mcp=bot.ledger, rules=[{"action": "allow"}])
    thread = await slack.mention("work")
    lines = ["✗ current_time", "✓ ledger__pid", "◐ ledger__append…"]
    [draft] = await until(lambda: [post for post in slack.posts() if post.progress == lines])
    slack.members["C1"].append("UGUEST")
    await slack.click(draft, "Stop", user="UGUEST")
    await until(lambda: slack.whispered("UGUEST"))
    await slack.click(draft, "Stop", user="UBEN")
    await app.idle()
    assert (draft.text, draft.progress, draft.buttons) == ("Stopped by Ben.", [], {})
    assert draft.footer == "✗ current_time (failed) · ✓ ledger__pid · ? ledger__append (outcome unknown) · scripted"

    model.answers(Say("Still here."))
    await slack.say("no mention needed", thread=thread)
    await until(lambda: "Still here." in slack.finals())


async def test_a_draft_shows_no_half_written_markdown(start, slack, model):
    seen = asyncio.Event()
    model.answers(Say("It is **very imp", seen, "ortant**."))
    app = await start()
    await slack.mention("hi")
    assert [post.text for post in await until(slack.posts)] == ["It is"]
    seen.set()
    await app.idle()
    assert slack.finals() == ["It is **very important**."]


@pytest.mark.parametrize("streaming", ["edits", "off"])
async def test_a_long_turn_ends_in_a_new_post_that_mentions_its_requester(start, slack, model, monkeypatch, streaming):
    monkeypatch.setattr("agent.turn.reply.LONG_SECONDS", 0)
    seen = asyncio.Event()
    model.answers(Say("Slow", seen, " answer."))
    app = await start(slack=slack_config(slack) | {"streaming": streaming})
    await slack.mention("hi")
    await until(lambda: slack.posts() if streaming == "edits" else model.streaming)
    await slack.mention("!status", channel="D1")
    await until(slack.finals)
    seen.set()
    await app.idle()
    [mentioning] = [post for post in slack.posts() if post.mentions]
    assert not mentioning.earlier and "<@UANA>" in mentioning.fields["text"]
    assert mentioning.text == ("<@UANA> I have finished." if streaming == "edits" else "Slow answer.")


async def test_a_native_stream_appends_text_and_tasks_and_ends_as_an_ordinary_message(native, slack, model):
    first, second = asyncio.Event(), asyncio.Event()
    model.answers(Say("Code:\n```py\na <!chan", first, "nel>\n```", Use("current_time")), Say("More", second, "."))
    app = await native()
    await slack.mention("hi")
    [post] = await until(slack.posts)
    first.set()
    await until(lambda: post.text.endswith("More"))
    assert post.streaming and "Stop" in post.buttons and list(post.tasks.values()) == [("current_time", "complete")]
    second.set()
    await app.idle()
    assert (slack.posts(), post.streaming, post.tasks, post.buttons) == ([post], False, {}, {})
    before, code, after = post.blocks("markdown", "rich_text")
    assert (before["text"], after["text"], post.footer) == ("Code:", "More.", "✓ current_time · scripted")
    assert "".join(run["text"] for run in code["elements"][0]["elements"]) == "a <!channel>"
    assert slack.calls.count("chat.update") == 1


@pytest.mark.parametrize(
    "how", ["closed by Slack", "too old", "an append's fate is unknown", "msg_too_long", "stopped_by_user"]
)
async def test_when_a_native_stream_ends_early_the_answer_goes_on_whole(native, slack, model, monkeypatch, how):
    async def lose(request):
        request.transport.abort()

    monkeypatch.setattr("channels.slack.streams.LIFE_SECONDS", 0 if how == "too old" else 240)
    first, second = asyncio.Event(), asyncio.Event()
    model.answers(Say("One", first, " two", second, " three."))
    app = await native()
    await slack.mention("hi")
    [post] = await until(slack.posts)
    if how == "closed by Slack":
        slack.close_streams()
    elif how == "an append's fate is unknown":
        slack.after["chat.appendStream"] = lose
    else:
        slack.errors["chat.appendStream"] = [how]
    first.set()
    await until(lambda: post.text == "One two" and not post.streaming and post.draft)
    second.set()
    await app.idle()
    assert slack.finals() == ["One two three."]


async def test_a_full_native_stream_rolls_over_into_a_new_one(native, slack, model):
    lines = [f"line {number:04} of the answer" for number in range(600)]
    first, second = asyncio.Event(), asyncio.Event()
    model.answers(Say("\n".join(lines[:100]), first, "\n" + "\n".join(lines[100:]), second))
    app = await native()
    await slack.mention("hi")
    await until(slack.posts)
    first.set()
    await until(lambda: [post.streaming for post in slack.posts()] == [False, True])
    second.set()
    await app.idle()
    assert "\n".join(slack.finals()).splitlines() == lines and not any(post.streaming for post in slack.posts())


async def test_a_stream_is_closed_before_a_prompt_and_a_dm_gets_edits(native, slack, model):
    seen = asyncio.Event()
    model.answers(Say("Let me look.", seen, Use("current_time")))
    app = await native(rules=ASK)
    await slack.mention("hi")
    await slack.say("hi", channel="D1")
    await until(lambda: sorted((p.channel, p.streaming) for p in slack.posts()) == [("C1", True), ("D1", False)])
    seen.set()
    await app.idle()
    assert len(slack.posts()) == 4 and not any(post.streaming or post.draft for post in slack.posts())


async def test_the_agent_pane_shows_the_status_and_its_stop_button_works(start, slack, model):
    model.answers(Say(Use("current_time")), Say("Thinking", asyncio.Event()))
    await start(slack=slack_config(slack) | {"agent_pane": True, "streaming": "native"}, rules=ASK)
    thread = await slack.say("hi", channel="D1")
    statuses = slack.statuses[thread]
    await until(lambda: statuses[-1:] == ["suspended"])
    await slack.click(await until(lambda: slack.prompt(thread)), "Approve")
    await until(lambda: statuses[-1] == "processing" and slack.posts(thread)[-1].streaming)
    await slack.press_stop_in_pane("D1", thread)
    await until(lambda: statuses[-1] == "active" and not model.streaming and not slack.posts(thread)[-1].draft)
    assert slack.posts(thread)[-1].footer.startswith("Stopped by Ana.")

    await slack.press_stop_in_pane("D1", "1.1")
    assert await until(lambda: slack.statuses["1.1"]) == ["active"]


async def test_the_pane_still_shows_work_when_a_stream_ends_early(start, slack, model, monkeypatch):
    monkeypatch.setattr("channels.slack.streams.LIFE_SECONDS", 0)
    seen = asyncio.Event()
    model.answers(Say("One", seen, " two", asyncio.Event()))
    await start(slack=slack_config(slack) | {"agent_pane": True, "streaming": "native"})
    thread = await slack.say("hi", channel="D1")
    await until(lambda: slack.posts() and slack.statuses[thread])
    seen.set()
    await until(lambda: slack.posts()[0].text == "One two")
    assert set(slack.statuses[thread]) == {"processing"}


async def test_someone_named_in_a_streamed_answer_is_told_in_a_new_post(start, slack, model):
    seen = asyncio.Event()
    model.answers(Say("@Ana, over to @Ben", seen, "."))
    app = await start()
    await slack.mention("ask <@UBEN>")
    await until(slack.posts)
    seen.set()
    await app.idle()
    assert slack.finals() == ["<@UANA>, over to <@UBEN>.", "<@UBEN> You are mentioned above."]


async def test_a_name_in_code_a_link_or_an_address_tells_nobody(start, slack, model):
    seen = asyncio.Event()
    text = (
        "```\nssh -l @ben\n```\n`@Ben` "
        "root@ben.example.org https://example.org/@ben [@Ben](https://example.org) @ben/ui"
    )
    model.answers(Say("Run:\n\n", seen, text))
    app = await start()
    await slack.mention("ask <@UBEN>")
    await until(slack.posts)
    seen.set()
    await app.idle()
    [answer] = slack.finals()
    assert "@ben/ui" in answer and "<@UBEN>" not in answer
