"""A turn waits out a model that is down, stalled or rate-limited."""

import asyncio
import json
import time

import pytest
from aiohttp import web

from agent.llm.base import ContextOverflowError, ModelError, TemporaryFault
from agent.llm.errors.rate_limits import requested_wait
from agent.llm.fallback_model import FallbackModel
from agent.llm.limits.concurrency import ConcurrencyLimiter
from agent.turn import draft
from storage.queries import sessions, turns
from storage.records import PostKind
from tests.support.fakes.model import FakeModel, Say, Use, both_apis, refusal
from tests.support.model_calls import RecordingSink, ask_model, model_request
from tests.support.turn_rig import chat_model
from tests.support.waiting import until

DOWN = refusal("Loading model", 503)


def error_in_stream(**error):
    return Say(f"data: {json.dumps({'error': error})}\n\n".encode(), finish=False)


@pytest.fixture
def quick_tries(monkeypatch):
    monkeypatch.setattr("agent.turn.outages.MIN_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr("agent.turn.outages.NOTIFY_PEOPLE_AFTER", 0)


async def post_texts(rig, kind=PostKind.REPLY):
    return [each.text for each in await rig.posts(kind)]


async def is_over(rig):
    return (turn := await rig.db.read(turns.last, rig.session)) and turn.ended_at


async def waits_until(rig):
    """The time of the next try, once the turn is parked."""

    def parked(conn):
        turn = turns.active(conn, rig.session)
        return turn and turn.outage and turn.state == "parked" and sessions.next_wake(conn, ["test"], time.time())

    return await until(lambda: rig.db.read(parked))


@pytest.mark.usefixtures("quick_tries")
async def test_a_turn_tells_once_and_goes_on_by_itself_across_restarts(rig, model):
    model.answers(DOWN)
    await rig.start({"action": "allow"})
    await rig.say("pay Ben")
    for restart in range(2):
        await until(lambda: len(model.heard) > 5 + 3 * restart)  # noqa: B023
        await rig.start({"action": "allow"})
    model.answers(Say(Use("pay", to="Ben")), *[DOWN] * 5, Say("Paid."))
    await until(lambda: is_over(rig))
    assert (await post_texts(rig))[-1] == "Paid." and rig.paid == ["Ben"]
    assert await post_texts(rig, PostKind.NOTICE) == [
        "⏳ The model's server is not answering. I am waiting, and will keep trying for 30 min."
    ]


async def test_a_wait_that_an_error_in_the_stream_names_is_kept_with_no_task(rig, model):
    message = (
        "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000. Try again in 511.054s."
    )
    model.answers(error_in_stream(code="rate_limit_exceeded", message=message))
    await rig.start()
    began = time.time()
    await rig.say("go")
    assert began + 511 < await waits_until(rig) < time.time() + 513
    await until(
        lambda: not any("advance" in repr(task.get_stack()) or "_drive" in repr(task) for task in asyncio.all_tasks())
    )
    assert len(model.heard) == 1 and "over its rate limit" in (await post_texts(rig, PostKind.NOTICE))[0]
    await rig.stop()
    assert await rig.replies() == ["Stopped by Ana."]


@pytest.mark.usefixtures("quick_tries")
async def test_a_message_during_the_wait_is_answered_too(rig, model):
    model.answers(DOWN)
    await rig.start()
    await rig.say("one")
    await until(lambda: post_texts(rig, PostKind.NOTICE))
    await rig.say("two")
    model.script = lambda heard: Say(heard.said) if "two" in heard.said else DOWN
    await until(lambda: is_over(rig))
    assert await post_texts(rig) == ["Ana: one\n\nAna: two"]


@pytest.mark.usefixtures("quick_tries")
@pytest.mark.parametrize(
    ("script", "agent", "told"),
    [
        (DOWN, {"outage_timeout": 0.2}, "for the model, and have given up"),
        (Say("Half of it", finish=False), {}, "on every try"),
    ],
    ids=["past the deadline", "answers that keep breaking off"],
)
async def test_a_turn_gives_up_and_says_so(rig, model, script, agent, told):
    model.answers(script)
    await rig.start(**agent)
    await rig.say("go")
    await until(lambda: is_over(rig))
    replies = await post_texts(rig)
    assert told in replies[-1] and "Half" not in "".join(replies)


@pytest.mark.parametrize(
    ("refused", "calls"),
    [
        *((refusal("No.", status), 1) for status in (400, 401, 404, 501)),
        (refusal("No.", 429, code="insufficient_quota"), 1),
        (refusal("tools param requires --jinja flag", 500), 1),
        (refusal("error parsing tool call: raw='{'", 500), 3),
        (refusal("Insufficient balance. Please recharge.", 429), 1),
        (error_in_stream(type="authentication_error", message="No."), 1),
        (web.Response(text="<html>Sign in</html>", content_type="text/html"), 3),
        (error_in_stream(code=403, message="Flagged."), 1),
    ],
)
async def test_an_error_that_waiting_cannot_fix_fails_at_once(model, refused, calls):
    with pytest.raises(ModelError) as raised:
        await ask_model(model, refused, can_wait=True)
    assert not raised.value.is_outage and len(model.heard) == calls


@pytest.mark.parametrize(
    "refused", [refusal("Back soon.", 503, {"Retry-After": "10"}), refusal("Allocating context size 8192", 503)]
)
async def test_a_503_is_an_outage_whatever_else_it_says(model, refused):
    with pytest.raises(ModelError) as raised:
        await ask_model(model, refused, can_wait=True)
    assert raised.value.fault is TemporaryFault.DOWN


@pytest.mark.parametrize("order", [1, -1])
async def test_a_turn_waits_if_any_of_its_models_may_come_back(model, order):
    model.answers(DOWN)
    async with FakeModel().running() as other, chat_model(model) as down, chat_model(other, key="wrong") as refusing:
        for _ in range(3):  # The breaker trips meanwhile.
            with pytest.raises(ModelError) as raised:
                await FallbackModel([*down.models, *refusing.models][::order]).answer(model_request(), RecordingSink())
            assert raised.value.is_outage


@both_apis
@pytest.mark.usefixtures("quick_tries")
async def test_a_stalled_answer_is_asked_for_again_and_may_then_pause_for_longer(rig, model, monkeypatch):
    monkeypatch.setattr("agent.llm.provider_model.STALL_SECONDS", 0.1)
    model.answers(Say("Half", asyncio.Event()), Say("A whole", 0.3, " answer."))
    await rig.start()
    await rig.say("go")
    await until(lambda: is_over(rig))
    *before, last = [*await post_texts(rig, PostKind.NOTICE), *await post_texts(rig)]
    assert (len(before), last) == (1, "A whole answer.") and "The model stopped responding" in before[0]


async def test_a_model_that_is_slow_to_begin_is_not_cut_off_and_the_draft_says_so(rig, model, monkeypatch):
    monkeypatch.setattr("agent.turn.draft.SLOW_SECONDS", 0.05)
    model.answers(Say(begin := asyncio.Event(), "At last."))
    await rig.start()
    await rig.say("go")
    assert await until(lambda: post_texts(rig)) == [draft.STILL_WAITING]
    begin.set()
    assert await rig.replies() == ["At last."] and len(model.heard) == 1


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Please try again in 11.054s. Visit the docs.", 11.054),
        ("Please try again in 1m26.4s.", 86.4),
        ("Please try again in 20ms.", 0.02),
        ("Please retry after 6 seconds.", 6),
        ("'retryDelay': '34s'", 34),
        ("Try again in a moment, with 5 messages fewer.", None),
    ],
)
def test_a_wait_is_read_from_the_servers_words(message, seconds):
    assert requested_wait({}, message) == pytest.approx(seconds)


@pytest.mark.parametrize(
    "refused",
    [
        refusal("Request too large on tokens per min (TPM): Limit 30000, Requested 45000.", 429),
        refusal("Request too large on tokens per minute (TPM): Limit 30000, Requested 45000", 413),
        refusal("This request would exceed the rate limit of 30,000 input tokens per minute.", 429),
        error_in_stream(message="Request too large on tokens per min (TPM): Limit 30000, Requested 45000."),
    ],
)
async def test_a_request_that_is_larger_than_the_rate_limit_is_an_overflow(model, refused):
    with pytest.raises(ContextOverflowError) as raised:
        await ask_model(model, refused, tokens=45_000)
    assert raised.value.window == 30_000


async def test_a_lowered_limit_grows_back_and_wakes_those_who_wait(monkeypatch):
    monkeypatch.setattr("agent.llm.limits.concurrency.LOWERED_SECONDS", 3600)
    slots = ConcurrencyLimiter(8)

    async def call():
        async with slots.hold("ben", background=False):
            return slots.in_use

    async with slots.hold("ana", background=False):
        assert not slots.lower_limit() and slots.limit == 8
        async with slots.hold("ana", background=False):
            assert slots.lower_limit() and slots.limit == 1
        waiting = asyncio.create_task(call())
        await until(lambda: slots.waiting)
        monkeypatch.setattr("agent.llm.limits.concurrency.LOWERED_SECONDS", -3600)
        assert (await waiting, slots.limit) == (2, 8)
