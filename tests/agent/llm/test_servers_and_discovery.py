"""Odd servers, at the wire, and finding a model when none is configured."""

import pytest
from aiohttp import web

from agent.llm.base import ModelError
from agent.llm.fallback_model import FallbackModel
from agent.llm.upstreams.discovery import discover_model
from agent.tools.arguments import check_call
from tests.support.fakes.model import DONE, KEY, FakeModel, Say, frame
from tests.support.model_calls import RecordingSink, ask_model, model_request
from tests.support.turn_rig import chat_model
from tests.support.waiting import free_port


def call(name=None, arguments=None, **fields):
    return frame({"tool_calls": [fields | {"function": {"name": name, "arguments": arguments}}]})


@pytest.mark.parametrize(
    "frames",
    [
        [call("a", '{"n":', id="1"), call(None, "1}"), call("b", "{}", id="2")],
        [call("a", '{"n":1}', id="1", index=0), call("b", "{", id="2", index=0), call(None, "}", index=0)],
        [call("a", '{"n":1}'), call("b", "{}")],
        [call("a", "", id="x", index=0), call("b", "{}", id="x", index=1), call("a", '{"n":1}', id="x", index=0)],
    ],
    ids=["no index", "both at index 0", "no ids", "interleaved, with one id"],
)
async def test_two_calls_are_two_calls_however_they_are_numbered(model, frames):
    first, second = (await ask_model(model, Say(*frames))).calls
    assert [(first.name, first.arguments), (second.name, second.arguments)] == [("a", '{"n": 1}'), ("b", "{}")]
    assert first.id and second.id and first.id != second.id


async def test_noise_is_skipped_and_a_character_may_be_split_between_reads(model):
    raw = 'data: {"choices": [{"delta": {"content": "é\u2028"}}]}\r\n\r\n'.encode()
    cut = raw.index(b"\xa9")
    noise = [b": ping\n\n", b"data:\n\n", b"event: ping\n\n", b'data: {"choices": [], "usage": {}}\n\n']
    assert (await ask_model(model, Say(*noise, raw[:cut], 0.02, raw[cut:], DONE, finish=False))).text == "é\u2028"


async def test_an_answer_cut_by_the_length_limit_says_so(model):
    assert (
        await ask_model(model, Say("So", frame(finish="length"), finish=False))
    ).cut == "Cut short at the length limit."


async def test_a_call_cut_off_after_its_name_does_not_pass_for_one_with_no_arguments(model):
    [cut] = (await ask_model(model, Say(call("purge", ""), frame(finish="length"), finish=False))).calls
    assert "complete JSON" in check_call(cut, {}, []).problem


async def test_calls_share_a_connection_although_the_body_ends_after_done(model, monkeypatch):
    monkeypatch.setattr("agent.llm.upstreams.openai_client.LINGER_SECONDS", 30)
    model.answers(Say("Hi.", DONE, 0.02, finish=False))
    async with chat_model(model) as client:
        for _ in range(3):
            await client.answer(model_request(), RecordingSink())
    assert len({heard.peer for heard in model.heard}) == 1


async def test_a_server_that_ignores_stream_is_understood(model):
    whole = {"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]}
    assert (await ask_model(model, web.json_response(whole))).text == "Whole."


@pytest.mark.parametrize(
    "fault",
    [
        lambda: Say("Half", finish=False),
        lambda: Say("Half", b'data: {"error": {"message": "overloaded"}}\n\n'),
        lambda: Say("Half", b'data: {"object": "error"}\n\n'),
        lambda: Say("Half", b"data: <html>\n\n"),
        lambda: Say("Half", b"data: [1]\n\n"),
        lambda: web.json_response({"error": "with a 200"}),
        lambda: web.Response(status=502, text="<html>"),
        lambda: web.json_response({}, status=429, headers={"Retry-After": "0"}),
    ],
)
async def test_a_temporary_fault_is_retried(model, fault):
    assert (await ask_model(model, fault(), Say("Whole."))).text == "Whole."


async def test_a_refusal_is_not_retried_and_a_fallback_takes_over(model):
    with pytest.raises(ModelError, match="HTTP 404"):
        await ask_model(model, web.json_response({"error": {"message": "no such model"}}, status=404))
    assert len(model.heard) == 1

    async with FakeModel().running() as spare, chat_model(model) as first, chat_model(spare) as second:
        both = FallbackModel([*first.models, *second.models])
        assert (await both.answer(model_request(), RecordingSink())).text == "You said: Ana: hi"


async def test_a_server_with_no_key_is_not_sent_the_one_in_the_environment(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with chat_model(model, key=None) as client:
        with pytest.raises(ModelError, match="HTTP 401"):
            await client.answer(model_request(), RecordingSink())


async def test_a_model_is_found_in_the_environment_then_on_a_local_server_then_not_at_all(model):
    async def found(local, **env):
        result = await discover_model(env, local)
        return result and (str(result.upstream.base_url), result.model)

    dead = f"http://127.0.0.1:{free_port()}/v1"
    assert await found([model.url], OPENAI_API_KEY=KEY, THREADHAND_MODEL="m") == ("https://api.openai.com/v1", "m")
    assert await found([model.url], OPENAI_BASE_URL=dead, THREADHAND_MODEL="m") == (dead, "m")
    assert await found([dead], OPENAI_BASE_URL=model.url) == (model.url, "scripted")
    assert await found([dead, model.url]) == (model.url, "scripted")
    assert await found([model.url], THREADHAND_MODEL="scripted") == (model.url, "scripted")
    assert await found([model.url], THREADHAND_MODEL="another") is None
    assert await found([model.url], THREADHAND_MODEL="demo") is None
    assert await found([dead], OPENAI_API_KEY=KEY) is None
