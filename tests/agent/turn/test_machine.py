"""The tool loop, its caps, and recovery."""

import asyncio
from itertools import count, cycle

import pytest

from agent.util import model_texts, reply_texts
from storage.engine.database import StorageError
from storage.queries import outbox, sessions
from storage.records import PostKind
from tests.support.fakes.model import Say, Use, frame, refusal
from tests.support.turn_rig import BEN
from tests.support.waiting import until

ALLOW = {"action": "allow"}


async def test_a_plain_answer_takes_two_commits(rig, model, monkeypatch, database_url):
    await rig.start(instructions="Be brief.")
    rig.machine.draft_seconds["test"] = None
    await rig.say("hello")
    writes, write = [], rig.db.write
    monkeypatch.setattr(rig.db, "write", lambda fn, *args: writes.append(fn) or write(fn, *args))
    assert await rig.replies() == ["You said: Ana: hello"]
    assert len(writes) <= (3 if database_url else 2)  # The third gives up its job, after the answer.
    assert "\n\nBe brief.\n\n" in model.heard[0].system


async def test_reads_run_together_and_writes_alone_in_the_models_order(rig, model):
    reads = [Use("look", at="a", hold=True), Use("look", at="b", hold=True)]
    model.answers(Say(*reads, Use("pay", to="x"), Use("pay", to="y"), Use("look", at="c")), Say("Done."))
    await rig.start(ALLOW)
    await rig.say("go")
    await until(lambda: rig.events == ["look a", "look b"])
    rig.release.set()
    assert await rig.replies() == ["Done."]
    assert rig.events[4:] == ["pay x", "end pay x", "pay y", "end pay y", "look c", "end look c"]
    assert model.heard[1].results == ["saw a", "saw b", "paid x", "paid y", "saw c"]
    assert (await rig.posts())[0].footer == "✓ look (3 times) · ✓ pay (2 times) · scripted"


def raw_call(name, arguments):
    return frame({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": name, "arguments": arguments}}]})


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("pay", '{"to": 5.5}', "Invalid arguments at $.to: 5.5 is not of type 'string'"),
        ("pay", "", "'to' is a required property"),
        ("pay", '{"to": "Be', "Send one complete JSON object"),
        ("pay", '["Ben"]', "not an object"),
        ("pay", '{"to": NaN}', "can't be used"),
        ("pay", '{"to": "\\ud800"}', "can't be used"),
        ("p.ay", "{}", "There is no tool 'p.ay'. The nearest: pay."),
    ],
)
async def test_a_bad_call_is_neither_run_nor_asked_about(rig, model, name, arguments, told):
    model.answers(Say(raw_call(name, arguments)), Say("Sorry."))
    await rig.start()
    await rig.ask()
    assert told in model.heard[1].last
    assert (rig.events, await rig.outcomes(), await rig.replies()) == ([], [], ["Sorry."])


async def test_a_tool_that_the_agent_does_not_have_is_neither_offered_nor_run(rig, model):
    model.answers(Say(Use("pay", to="x")), Say("Sorry."))
    await rig.start(ALLOW, tools=["lo*"])
    await rig.ask()
    assert (model.heard[0].tools, rig.events) == (["look"], [])


async def test_tools_are_capped_in_time_and_size(rig, model):
    calls = [Use("look", at="x", times=10_000), Use("look", at="slow", hold=True), Use("pay", to="slow", hold=True)]
    model.answers(Say(*calls, Use("pay", to="nobody")), Say("Done."))
    await rig.start(ALLOW, tool_timeout=0.9, max_result_chars=200)
    await rig.ask()
    big, slow_read, slow_write, crashed = model.heard[1].results
    assert len(big) < 320 and "49,800 characters left out" in big
    assert slow_read == "Error: the call did not finish: it timed out after 0.9 s."
    assert slow_write.startswith("Outcome unknown") and crashed.startswith("Outcome unknown")
    assert "secret" not in crashed


@pytest.mark.parametrize(
    ("last_words", "reply"), [("So far: little.", "So far: little."), ("", reply_texts.OUT_OF_ROUNDS)]
)
async def test_the_round_cap_forces_an_answer(rig, model, last_words, reply):
    numbers = count()
    model.script = lambda heard: Say(last_words * ("tool_choice" in heard.body), Use("look", at=str(next(numbers))))
    await rig.start(max_rounds=3)
    await rig.ask()
    assert await rig.replies() == [reply]
    assert [heard.body.get("tool_choice") for heard in model.heard] == [None, None, None, "none"]
    assert len(model.heard[-1].results) == len(rig.events) / 2 == 3


@pytest.mark.parametrize("lap", ["a", "ab", "abc"])
async def test_a_loop_gets_three_laps_and_then_a_forced_answer(rig, model, lap):
    targets = cycle(lap)
    model.script = lambda heard: Say("I am stuck." if "tool_choice" in heard.body else Use("pay", to=next(targets)))
    await rig.start(ALLOW)
    await rig.ask()
    assert rig.paid == list(lap * 3)
    assert await rig.replies() == ["I am stuck."]
    assert model.heard[-1].results[-2:] == [model_texts.LOOPING] * 2


async def test_a_cut_stream_is_retried_with_its_text_replaced_and_no_partial_call_run(rig, model):
    seen = asyncio.Event()
    model.answers(Say("Half an", seen, Use("pay", to="x"), finish=False), Say("A whole answer."))
    await rig.start(ALLOW)
    await rig.say("go")
    await until(rig.posts)
    seen.set()
    assert (await rig.replies(), rig.events) == (["A whole answer."], [])


async def test_a_failed_turn_says_so_and_the_session_goes_on(rig, model):
    model.answers(refusal("No.", 403))
    await rig.start()
    await rig.ask("one")
    model.answers(Say(""))
    await rig.ask("two")
    model.answers(Say("Back."))
    await rig.ask("three")
    failed, *rest = await rig.replies()
    assert failed.startswith("⚠️ The model's server refused the request (HTTP 403).") and "(Log id" in failed
    assert rest == [reply_texts.NO_ANSWER, "Back."]


async def test_a_bug_fails_the_turn_visibly(rig, model, monkeypatch):
    monkeypatch.setattr("agent.context.history.load", lambda *_: 1 / 0)
    await rig.start()
    await rig.ask()
    [reply] = await rig.replies()
    assert reply.startswith("⚠️ Something went wrong inside the bot") and "zero" not in reply


async def test_after_a_crash_a_read_is_run_again(rig, model):
    model.answers(Say(Use("look", at="x", hold=True)), Say("Done."))
    await rig.start()
    await rig.say("go")
    await until(lambda: rig.events)
    await rig.crash()
    rig.release.set()
    await rig.start()
    assert await rig.replies() == ["Done."]
    assert (rig.events, model.heard[1].results) == (["look x", "look x", "end look x"], ["saw x"])


async def test_a_write_that_was_cut_off_needs_a_person_to_repeat_it_in_any_session(rig, model):
    model.answers(Say(Use("pay", to="x", hold=True)), Say(Use("pay", hold=True, to="x")), Say("Done."))
    await rig.start(ALLOW)
    await rig.say("go")
    await until(lambda: rig.events)
    await rig.start(ALLOW)
    [prompt] = await rig.prompts()
    assert rig.paid == ["x"] and not prompt.grantable
    assert "outcome is unknown" in (await rig.posts(PostKind.NOTICE))[0].text
    assert "may already have taken effect" in (await rig.posts(PostKind.PROMPT))[0].text

    first = rig.session
    await rig.new_session()
    model.answers(Say(Use("pay", to="y"), Use("pay", to="x", hold=True)), Say("Done."))
    await rig.say("go")
    [elsewhere] = await rig.prompts()
    rig.release.set()
    await rig.decide(elsewhere)
    assert await rig.outcomes() == ["Approved by Ana."]
    assert rig.paid == ["x", "y", "x"]

    rig.session = first
    await rig.ask("are you there?", by=BEN)
    assert await rig.prompts() == [prompt]


async def test_a_finished_write_keeps_its_result_through_a_database_outage(rig, model, monkeypatch):
    async def fail_once(*_):
        monkeypatch.undo()
        raise StorageError("database is locked")

    model.answers(Say(Use("pay", to="x", hold=True)), Say("Done."))
    await rig.start(ALLOW)
    rig.machine.draft_seconds["test"] = None
    await rig.say("go")
    await until(lambda: rig.paid)
    monkeypatch.setattr(rig.db, "write", fail_once)
    rig.release.set()
    assert (await rig.replies(), model.heard[1].results) == (["Done."], ["paid x"])


async def test_no_write_begins_while_the_process_drains(rig, model):
    model.answers(Say(rig.release, Use("pay", to="x")), Say("Done."))
    await rig.start(ALLOW)
    await rig.say("go")
    await until(lambda: model.streaming)
    rig.release.set()
    await rig.dispatcher.drain(60)
    assert rig.paid == []
    await rig.start(ALLOW)
    assert (await rig.replies(), model.heard[1].results) == (["Done."], ["paid x"])


async def test_a_turn_recovered_five_times_with_no_progress_fails_with_a_notice(rig, model):
    model.answers(Say(asyncio.Event()))
    await rig.start()
    await rig.say("go")
    for attempts in range(1, 7):
        await until(lambda attempts=attempts: len(model.heard) == attempts)
        await rig.start()
    [reply] = await rig.replies()
    assert "so I gave up" in reply and len(model.heard) == 6


async def test_an_owner_that_lost_its_epoch_can_write_nothing(rig, model):
    taken_over = asyncio.Event()
    model.answers(Say(taken_over, "Stale.", 0.05, Use("pay", to="x")), Say("Fresh."))
    await rig.start(ALLOW)
    await rig.say("go")
    await until(lambda: model.streaming)
    await rig.machine.advance(rig.session)
    taken_over.set()
    await rig.dispatcher.drain(60)
    assert (await rig.replies(), rig.events) == (["Fresh."], [])
    assert (await rig.db.read(sessions.get, rig.session)).epoch >= 2


async def test_a_draft_goes_into_the_thread_that_was_opened_during_its_step(rig, model):
    opened = asyncio.Event()
    model.answers(Say(opened, "So far. ", rig.release, "Done."))
    await rig.start()
    await rig.db.write(sessions.change, rig.session, heading="An alert")
    await rig.say("go")
    await until(lambda: model.heard)
    await rig.db.write(sessions.change, rig.session, heading="", root="1.0")
    opened.set()
    await until(rig.posts)
    rig.release.set()
    await rig.settled()
    posts = await rig.db.read(outbox.of_session, rig.session, 10)
    assert [(each.thread.root, each.opens_thread) for each in posts] == [("1.0", False)]
