"""Long threads, as the model gets them."""

import asyncio
import itertools
import json
import re

import pytest
from aiohttp import web

from tests.support.fakes.model import Reason, Say, Use, both_apis, refusal
from tests.support.real.bot import model_config
from tests.support.waiting import until

FILLER = " ".join(f"w{number}" for number in range(300))


def small_window_config(model, **agent):
    return model_config(model, **{"context_tokens": 4000, "tools": ["current_time"]} | agent)


def summarising(answer=lambda heard: Say("Noted."), summary=None):
    def script(heard):
        facts = " ".join(dict.fromkeys(re.findall(r"fact\d+", heard.said)))
        return (summary or Say(f"SUMMARY {facts}")) if heard.is_task else answer(heard)

    return script


async def send_in_one_thread(app, slack, *texts):
    for text in texts:
        await slack.say(text, channel="DUANA")
        await app.idle()


@pytest.fixture(autouse=True)
def no_rate_limits(slack):
    slack.tiers.seconds_to_wait = lambda *_: 0


def turn_requests(model):
    return [heard for heard in model.heard if not heard.is_task]


@both_apis
async def test_a_long_thread_is_summarised_between_turns_and_its_prefix_is_otherwise_stable(
    start, slack, model, database_url
):
    model.script = summarising(
        lambda h: Say("Noted.") if h.messages[-1]["role"] == "tool" else Say(Reason("Hm."), Use("current_time"))
    )
    app = await start(**small_window_config(model, context_tokens=6000), database=database_url)
    await send_in_one_thread(app, slack, *(f"fact{number} {FILLER}" for number in range(14)))
    asked, last = turn_requests(model), turn_requests(model)[-1]
    assert all(f"fact{number} " in last.said + " " or f"fact{number}\n" in last.said for number in range(14))
    assert (
        last.said.count("SUMMARY") == 1
        and f"fact13 {FILLER}" in last.said
        and max(h.size for h in asked) < 6000 * 3 * 0.8
    )

    def sent(heard):
        return json.dumps([heard.raw["tools"], heard.system, heard.raw.get("input") or heard.messages])[:-2]

    breaks = sum(not sent(later).startswith(sent(earlier)) for earlier, later in itertools.pairwise(asked))
    assert 0 < breaks <= len(model.heard) - len(asked) <= 4


async def test_no_answer_waits_for_a_summary_that_is_not_needed_yet(start, slack, model):
    model.script = summarising(summary=Say(asyncio.Event()))
    await start(**small_window_config(model, context_tokens=4200))
    for number in range(6):
        await slack.say(f"fact{number} {FILLER[:1200]}", channel="DUANA")
        await until(lambda number=number: len(slack.finals()) > number)
    assert any(heard.is_task for heard in model.heard)


async def test_a_failed_summary_fails_no_turn_and_is_made_up_for(start, slack, model):
    model.script = summarising(summary=web.Response(status=400))
    app = await start(**small_window_config(model))
    await send_in_one_thread(app, slack, *(f"fact{number} {FILLER}" for number in range(9)))
    assert [each.split("\n")[0] for each in slack.finals()] == ["Noted."] * 9 and "fact0" not in turn_requests(model)[
        -1
    ].said
    assert turn_requests(model)[-1].said.startswith("[Some earlier messages are left out.]")
    model.script = summarising()
    await send_in_one_thread(app, slack, "and", "now?")
    assert "SUMMARY fact0 fact1" in turn_requests(model)[-1].said and "left out" not in turn_requests(model)[-1].said


async def test_a_summary_holds_only_on_its_own_branch_and_not_after_a_deletion(start, slack, model, database_url):
    model.script = summarising()
    app = await start(database=database_url)
    secret = await slack.say("fact0", channel="DUANA")
    await app.idle()
    await send_in_one_thread(app, slack, "fact1", "fact2", "!compact", "!fork", "so?")
    assert slack.finals()[3].startswith("I have summarised 4 messages.")
    assert "SUMMARY fact0 fact1\n\nAna: fact2" in model.heard[-1].said
    await send_in_one_thread(app, slack, "!switch 1", "!undo", "!undo", "so?")
    assert model.heard[-1].said == "Ana: fact0\nAna: so?"
    await slack.delete(secret)
    await send_in_one_thread(app, slack, "!switch 2", "so?")
    assert "fact0" not in model.heard[-1].said and "Ana: fact1" in model.heard[-1].said


async def test_compact_says_when_it_cannot_and_context_shows_the_sums(start, slack, model):
    model.script = summarising(summary=web.Response(status=400))
    app = await start(**small_window_config(model))
    await send_in_one_thread(app, slack, "one", "!compact", "two", "!compact", "!context")
    _, nothing, _, failed, context = slack.finals()
    assert nothing.startswith("There is nothing to summarise") and failed.startswith("⚠️ I could not summarise")
    assert re.match(r"About \*\*\d+ of 4,000 tokens", context) and "- 4 messages:" in context


@both_apis
@pytest.mark.parametrize("message", ["This model's maximum context length is 3000 tokens.", "context_length_exceeded"])
async def test_an_overflow_compacts_and_retries(start, slack, model, message):
    model.script = summarising(lambda heard: refusal(message) if heard.size > 9000 else Say("Noted."))
    app = await start(**small_window_config(model, context_tokens=100_000))
    await send_in_one_thread(app, slack, *(f"fact{number} {FILLER}" for number in range(8)))
    assert slack.finals() == ["Noted."] * 8 and "SUMMARY fact0" in turn_requests(model)[-1].said


async def test_an_overflow_that_nothing_mends_fails_in_plain_words(start, slack, model):
    model.answers(refusal("context_length_exceeded"))
    await send_in_one_thread(await start(), slack, "hi")
    assert "too long for the model, even shortened" in slack.finals()[0] and len(model.heard) == 4


@pytest.mark.parametrize(("bytes_per_token", "summarised"), [(1.5, True), (4, False), (500, False)])
async def test_the_count_is_corrected_by_what_the_server_reports(start, slack, model, bytes_per_token, summarised):
    model.script = summarising(lambda heard: Say("Noted.", usage=(int(heard.size / bytes_per_token), 0, 2)))
    await send_in_one_thread(
        await start(**small_window_config(model)), slack, *(f"fact{number} {FILLER}" for number in range(3))
    )
    assert any(heard.is_task for heard in model.heard) == summarised


async def test_a_message_larger_than_the_window_can_be_read_in_parts_or_as_a_digest(start, slack, model):
    text = " ".join(f"w{number}" for number in range(6000))

    def script(heard):
        if heard.is_task:
            return Say(f"From {heard.said[:6]!r}")
        name, offset = re.search(r"under the name (message-\d+), from offset (\d+)", heard.said).groups()
        uses = [
            Use("read_attachment", name=name, offset=int(offset)),
            Use("read_attachment", name=name, question="Who?"),
        ]
        return Say("Read.") if heard.results else Say(*uses, Use("read_attachment", name="message-999"))

    model.script = script
    await send_in_one_thread(await start(**small_window_config(model)), slack, text)
    first, last = turn_requests(model)
    part, digest, other = last.results
    assert first.size < 9600 and first.said.endswith("w5999") and "read_attachment" in first.tools
    assert text.startswith(first.said.removeprefix("Ana: ").partition("\n")[0] + part.partition("\n")[0])
    assert digest.count("From") > 3 and "no message-999 in this conversation" in other and slack.finals() == ["Read."]


async def test_a_large_result_is_stored_whole_and_old_ones_are_trimmed_before_anything_is_summarised(
    start, slack, model, bot, database_url
):
    def script(heard):
        if heard.messages[-1]["role"] == "user":
            return Say(Use("ledger__lines", count=5000, of=heard.last))
        if "line 2500 " not in heard.last and "first" in heard.last:
            name = re.search(r"result-\d+", heard.last)[0]
            return Say(
                Use("read_attachment", name=name, offset=len("".join(f"line {n} of Ana: first\n" for n in range(2500))))
            )
        return Say("Read.")

    model.script = script
    app = await start(
        **small_window_config(model, context_tokens=8000, tools=["ledger__lines"]),
        mcp=bot.ledger,
        database=database_url,
    )
    await send_in_one_thread(app, slack, "first", "a", "b")
    assert model.heard[0].tools == ["ledger__lines"] and model.heard[2].last.startswith("line 2500 of")
    assert not any(heard.is_task for heard in model.heard) and slack.finals() == ["Read."] * 3
    assert len(model.heard[-1].results[0]) < 600 < len(model.heard[-1].results[-1])


async def test_in_a_small_window_built_in_tools_give_way_and_instructions_that_fill_it_are_named(
    start, configured, slack, model
):
    app = await start(**model_config(model, context_tokens=1500))
    await send_in_one_thread(app, slack, "hi")
    await app.reload(configured(**model_config(model, context_tokens=1500, instructions=FILLER * 3)))
    await send_in_one_thread(app, slack, "hi")
    assert "current_time" in model.heard[0].tools and "schedule" not in model.heard[0].tools
    assert "My instructions alone fill the model's window of 1,500 tokens" in slack.finals()[1]


async def test_titles_and_follow_ups_come_from_the_cheaper_model_after_the_answer(start, slack, model, database_url):
    go_on = asyncio.Event()
    tasks = {"title": Say(go_on, '"Disk space on db7"'), "questions": Say(go_on, "Ideas:\n1. Why?\n- Since when?")}
    model.script = lambda h: tasks["title" if "title" in h.system else "questions"] if h.is_task else Say("It is full.")
    app = await start(tasks={"model": "main/cheap", "follow_ups": True}, database=database_url)
    await slack.say("how is the disk?", channel="DUANA")
    [post] = await until(slack.posts)
    go_on.set()
    await app.idle()
    await send_in_one_thread(app, slack, "!list")
    assert post.footer == "You could ask: Why? · Since when?\nscripted" and "“Disk space on db7”" in slack.finals()[-1]
    assert [heard.body["model"] for heard in model.heard] == ["scripted", "cheap", "cheap"]


async def test_a_title_gives_the_only_slot_up_to_a_person(start, slack, model):
    model.answers(Say("One."), Say(asyncio.Event()), Say("Two."), Say("A title"))
    config = model_config(model)
    config["upstreams"]["main"]["slots"] = 1
    app = await start(**config, tasks={"titles": True})
    await slack.say("first", channel="DUANA")
    await until(lambda: len(model.heard) == 2)
    await send_in_one_thread(app, slack, "second", "!list")
    assert slack.finals()[:2] == ["One.", "Two."] and "“A title”" in slack.finals()[2]


async def test_what_was_left_out_for_a_small_window_comes_back_with_a_large_one(start, configured, slack, model):
    model.script = summarising(summary=Say("The us", finish="length"))
    app = await start(**small_window_config(model))
    await send_in_one_thread(app, slack, *(f"fact{number} {FILLER}" for number in range(9)))
    assert "fact0" not in turn_requests(model)[-1].said and "The us" not in turn_requests(model)[-1].said
    await app.reload(configured())
    await send_in_one_thread(app, slack, "so?")
    assert turn_requests(model)[-1].said.startswith("Ana: fact0")


async def test_words_that_are_deleted_while_a_summary_or_a_title_is_written_stay_deleted(start, slack, model):
    titled, summarised = asyncio.Event(), asyncio.Event()
    app = await start(tasks={"titles": True})
    plain = summarising()

    def script(heard):
        held = titled if "title" in heard.system else summarised if "Summary so far" in heard.said else None
        return Say(held, *plain(heard).pieces) if held else plain(heard)

    model.script = script
    secret = await slack.say("fact0", channel="DUANA")
    for count, text in enumerate(("fact1", "!compact", "fact2", "!compact"), 1):
        await until(lambda count=count: len(slack.finals()) == count)
        await slack.say(text, channel="DUANA")
    await until(lambda: "Summary so far" in model.heard[-1].said)
    await slack.delete(secret)
    await until(
        lambda: app.db.read(
            lambda conn: conn.exec_driver_sql("SELECT 1 FROM messages WHERE substr(text, 1, 1) = '['").all()
        )
    )
    titled.set()
    summarised.set()
    await app.idle()
    await send_in_one_thread(app, slack, "!list", "so?")
    assert "fact0" not in turn_requests(model)[-1].said + slack.finals()[-2]


async def test_a_deletion_far_back_has_the_summaries_written_anew(start, slack, model, monkeypatch):
    monkeypatch.setattr("agent.context.history.load.__defaults__", (8,))
    monkeypatch.setattr("agent.context.window_fit.CROWDED_MESSAGES", 6)
    monkeypatch.setattr("agent.context.window_fit.TAIL_MESSAGES", 2)
    model.script = summarising()
    app = await start()
    typo = await slack.say("fact0", channel="DUANA")
    await app.idle()
    await send_in_one_thread(app, slack, *(f"fact{number}" for number in range(1, 10)))
    await slack.delete(typo)
    await app.idle()
    await send_in_one_thread(app, slack, "so?")
    assert "SUMMARY fact1 fact2" in turn_requests(model)[-1].said


async def test_read_attachment_is_offered_as_soon_as_an_old_result_is_trimmed(start, slack, model, bot):
    def script(heard):
        is_request = heard.messages[-1]["role"] == "user"
        return Say(Use("ledger__lines", count=200, of=heard.last)) if is_request else Say("Read.")

    def mentions_tool(heard):
        return any("read_attachment gives" in result for result in heard.results)

    model.script = script
    app = await start(**small_window_config(model, context_tokens=8000, tools=["ledger__lines"]), mcp=bot.ledger)
    await send_in_one_thread(app, slack, *"abcdef")
    requests = turn_requests(model)
    assert not mentions_tool(requests[1]) and any(map(mentions_tool, requests))
    assert all(("read_attachment" in heard.tools) == mentions_tool(heard) for heard in requests)
