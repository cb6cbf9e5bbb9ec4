"""What odd servers send and refuse, at the wire, on both APIs where it applies."""

import asyncio
import json
import re
from itertools import pairwise

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from agent.llm.base import ContextOverflowError, ModelError
from agent.llm.settings import ModelParameters
from agent.llm.streaming.markup_filter import ModelMarkupFilter
from agent.tools.arguments import check_call
from agent.tools.base import Tool
from tests.support.fakes.model import KEY, FakeModel, Reason, Say, Use, both_apis, frame, refusal
from tests.support.fakes.responses import event
from tests.support.model_calls import (
    FIRST_MESSAGE,
    STEER,
    RecordingSink,
    as_history_entry,
    ask_model,
    assert_learns_quirk,
    model_request,
    usage_tracker,
)
from tests.support.turn_rig import chat_model


def raw_use(tool, arguments):
    use = Use(tool)
    use.arguments = arguments
    return use


@both_apis
async def test_text_and_two_calls_come_through_with_their_usage(model):
    tracker = usage_tracker()
    said = Say("Let me ", "look.", Use("a", n=1), Use("b"), usage=(900, 600, 20))
    got = await ask_model(model, said, usage_tracker=tracker)
    assert (got.text, [(c.name, c.arguments) for c in got.calls]) == ("Let me look.", [("a", '{"n": 1}'), ("b", "{}")])
    [used] = tracker.records
    assert (used.input_tokens, used.cached_tokens, used.output_tokens, used.estimated) == (900, 600, 20, False)


@both_apis
async def test_a_call_with_no_id_and_no_arguments_gets_an_id_and_an_empty_object(model):
    item = {"type": "function_call", "name": "a", "arguments": ""}
    bare = {
        "chat": frame({"tool_calls": [{"function": {"name": "a", "arguments": ""}}]}),
        "responses": event("response.output_item.done", item=item),
    }
    [call] = (await ask_model(model, Say(bare[model.api]))).calls
    assert re.fullmatch("[a-z0-9]{9}", call.id) and check_call(call, {}, []).arguments == "{}"


@both_apis
async def test_arguments_that_are_cut_short_are_not_run_and_leave_valid_json(model):
    got = await ask_model(model, Say(raw_use("purge", '{"path": "/s'), finish="length"))
    checked = check_call(got.calls[0], {}, [])
    assert "complete JSON" in checked.problem and checked.arguments == "{}" and got.cut


async def test_a_responses_call_that_never_finished_is_not_taken_for_a_whole_one():
    async with FakeModel("responses").running() as model:
        begun = event("response.output_item.added", item={"type": "function_call", "name": "purge", "arguments": ""})
        [call] = (await ask_model(model, Say(begun, finish="length"))).calls
    assert "complete JSON" in check_call(call, {}, []).problem


@pytest.mark.parametrize(("pieces", "finish", "calls"), [([Use("a")], "stop", 1), (["Hi."], "tool_calls", 0)])
async def test_the_content_decides_and_not_the_finish_reason(model, pieces, finish, calls):
    assert len((await ask_model(model, Say(*pieces, frame(finish=finish), finish=False))).calls) == calls


@both_apis
async def test_reasoning_is_replayed_untouched_to_that_upstream_alone(model):
    signed = {"index": 0, "extra_content": {"google": {"thought_signature": "c2ln"}}}
    extra = [frame({"tool_calls": [signed]})] * (model.api == "chat")
    shown = RecordingSink()
    said = as_history_entry(await ask_model(model, Say(Reason("Söme thought."), "Hm.", Use("a"), *extra), shown=shown))
    for name in ("main", "other"):
        async with chat_model(model, name=name) as client:
            await client.answer(model_request(said), RecordingSink())
    own, foreign = (json.dumps(heard.raw, ensure_ascii=False) for heard in model.heard[1:])
    if model.api == "chat":
        message = model.heard[1].messages[2]
        assert message["reasoning_content"] == "Söme thought."
        assert message["tool_calls"][0]["extra_content"] == signed["extra_content"]
    else:
        _, reasoning, message, call, _ = model.heard[1].raw["input"]
        assert (reasoning["encrypted_content"], message["phase"], call["name"]) == ("Söme thought.", "commentary", "a")
    assert shown.ever == "Hm." and '"call_1"' in own
    assert not re.search("thought|call_1|commentary", foreign)
    assert re.fullmatch("[a-z0-9]{9}", model.heard[2].messages[2]["tool_calls"][0]["id"])


async def test_openrouters_reasoning_blocks_go_back_whole(model):
    pieces = [{"text": "One "}, {"text": "two."}, {"signature": "c2ln"}]
    frames = [frame({"reasoning_details": [{"type": "reasoning.text", "index": 0} | each]}) for each in pieces]
    said = as_history_entry(await ask_model(model, Say(*frames, Use("a"))))
    await ask_model(model, Say("Done."), history=[FIRST_MESSAGE, said])
    whole = {"type": "reasoning.text", "index": 0, "text": "One two.", "signature": "c2ln"}
    assert model.heard[1].messages[2]["reasoning_details"] == [whole]


@both_apis
async def test_think_tags_that_are_split_over_chunks_never_show(model):
    shown = RecordingSink()
    got = await ask_model(model, Say("\n<th", "ink>A secret", " plan.</thi", "nk>\n\nHello", " <b>."), shown=shown)
    assert got.text == shown.ever == "Hello <b>."


@both_apis
async def test_reasoning_with_only_its_closing_tag_is_taken_back_and_next_time_held_back(model):
    model.answers(Say("A secret plan.</", "think>", "Hello."))
    first, second = RecordingSink(), RecordingSink()
    async with chat_model(model) as client:
        assert [(await client.answer(model_request(), shown)).text for shown in (first, second)] == ["Hello."] * 2
    assert "".join(first) == second.ever == "Hello."


@given(
    st.sampled_from(
        [
            ("<think>a<b</think> c</think>", "c</think>"),
            ("<thinking>a</thinking>b", "b"),
            ("a < b</think>\nc", "c"),
            ("<think>never ends", ""),
            ("Use `</think>` to end it.", None),
            ("```\n</think>\n```", None),
            ("<thin ice> and a <think> tag <", None),
            ("<", None),
            ("First strip `<think>...</think>` from it, or <think>this</think>.", None),
            ("It ends in `a </think>`.", None),
        ]
    ),
    st.data(),
)
def test_where_the_chunks_end_makes_no_difference_to_think_tags(case, data):
    text, expected = case
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))) | {0, len(text)})
    reader = ModelMarkupFilter(RecordingSink(), (), begins_in_thought=False)
    for start, end in pairwise(cuts):
        reader.add(text[start:end])
    assert reader.finish() == (text if expected is None else expected)


@both_apis
async def test_empty_frames_and_comments_are_skipped(model):
    assert (await ask_model(model, Say(b"data:\n\n", b": ping\n\n", b"event: ping\n\n", "Hi."))).text == "Hi."


@both_apis
@pytest.mark.parametrize("fault", ["ends", "error frame", "failed"])
async def test_a_broken_stream_is_retried_and_nothing_of_it_is_left(model, fault):
    error = {"code": "server_error", "message": "overloaded"}
    endings = {
        "chat": {"error frame": b'data: {"error": "overloaded"}\n\n', "failed": frame(finish="error")},
        "responses": {
            "error frame": event("error", **error),
            "failed": event("response.failed", response={"error": error}),
        },
    }
    shown = RecordingSink()
    tracker = usage_tracker()
    broken = Say("Half", Use("purge"), endings[model.api].get(fault, b""), finish=False)
    got = await ask_model(model, broken, Say("Whole."), shown=shown, usage_tracker=tracker, tokens=50)
    assert (got.text, got.calls, shown) == ("Whole.", [], ["Whole."])
    assert [(each.outcome, each.input_tokens, each.estimated) for each in tracker.records] == [
        ("failed", 50, True),
        ("done", 50, True),
    ]


@both_apis
async def test_a_refusal_of_the_key_does_not_pass_the_key_on(model):
    async with chat_model(model, key="sk-wrong-0123456789") as client:
        with pytest.raises(ModelError, match="check its API key") as refused:
            await client.answer(model_request(), RecordingSink())
    assert "sk-" not in f"{refused.value} {refused.value.detail}"


@pytest.mark.parametrize(
    ("refused", "settings"),
    [("max_tokens", {}), ("max_completion_tokens", {"auth": "azure-key"})],
    ids=["plain", "Azure"],
)
async def test_the_other_name_for_max_tokens_is_tried_and_remembered(model, refused, settings):
    model.credential = ("api-key", KEY) if settings else model.credential
    message = f"Unsupported parameter: '{refused}'. Use the other of max_completion_tokens and max_tokens."
    asked = model_request(parameters=ModelParameters(max_tokens=99))
    heard = await assert_learns_quirk(model, lambda heard: refused in heard.raw and message, asked, **settings)
    assert [value for key, value in heard.raw.items() if key.startswith("max_")] == [99]


@both_apis
async def test_an_optional_parameter_that_is_refused_is_left_out_and_the_rest_stay(model):
    asked = model_request(
        parameters=ModelParameters(temperature=0.2, top_p=0.5, reasoning_effort="low", extra={"user": "team"})
    )
    heard = await assert_learns_quirk(
        model, lambda heard: "temperature" in heard.raw and "'temperature' is not supported", asked
    )
    effort = heard.raw.get("reasoning_effort") or heard.raw["reasoning"]["effort"]
    assert (heard.raw["top_p"], effort, heard.raw["user"]) == (0.5, "low", "team")


@both_apis
async def test_an_assistant_message_is_put_between_a_result_and_a_steer_where_that_is_refused(model):
    def objection(heard):
        return "tool user" in " ".join(m["role"] for m in heard.messages) and "Unexpected role 'user' after role 'tool'"

    said = as_history_entry(await ask_model(model, Say(Use("a"))))
    model.heard.clear()
    heard = await assert_learns_quirk(model, objection, model_request(said, STEER))
    assert [m["role"] for m in heard.messages] == ["system", "user", "assistant", "tool", "assistant", "user"]


@pytest.mark.parametrize(
    ("sign", "message"),
    [
        ("call_1", "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."),
        ("reasoning_content", "messages.2.assistant.reasoning_content: property is unsupported"),
    ],
)
async def test_a_server_that_refuses_what_it_sent_itself_gets_it_no_more(model, sign, message):
    said = as_history_entry(await ask_model(model, Say(Reason("Hm."), Use("a"))))
    model.heard.clear()
    assert (
        await assert_learns_quirk(model, lambda heard: sign in json.dumps(heard.raw) and message, model_request(said))
    ).results == ["ok"]


@both_apis
async def test_a_summary_is_user_text_and_a_schema_is_sent_as_a_repaired_copy(model):
    schema = {"properties": {"tags": {"type": "array"}, "type": {"anyOf": [{"type": "array"}]}}}
    tool, before = Tool("tag", "", schema, True, None), json.dumps(schema)
    await ask_model(model, Say("Fine."), lead="So far, so good.", tools=[tool])
    [heard] = model.heard
    assert [m["role"] for m in heard.messages] == ["system", "user"] and heard.said.startswith("So far, so good.")
    sent = heard.body["tools"][0]["function"]["parameters"]
    assert sent["type"] == "object" and sent["properties"]["tags"]["items"] == {} and json.dumps(schema) == before


@both_apis
@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("This model's maximum context length is 8192 tokens. Reduce the messages or max_tokens.", 8192),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("request (5061 tokens) exceeds the available context size (2048 tokens), try increasing it", 2048),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1_048_576),
        ("Your input exceeds the context window of this model.", None),
    ],
)
async def test_an_overflow_is_told_from_other_refusals_with_the_window_that_it_names(model, message, window):
    with pytest.raises(ContextOverflowError) as overflow:
        await ask_model(model, refusal(message), parameters=ModelParameters(max_tokens=99))
    assert overflow.value.window == window and len(model.heard) == 1


@both_apis
async def test_runaway_repetition_is_ended_and_honest_length_is_not(model):
    got = await ask_model(model, Say("Well. ", *["I am ", "so sorry. "] * 2000, asyncio.Event()))
    assert len(got.text) < 70 and got.text.startswith("Well. I am so sorry.") and "repeating itself" in got.cut
    rows = [f"| {number} | 0 | 0 |\n" for number in range(3000)]
    assert (await ask_model(model, Say(*rows))).text == "".join(rows)


async def test_a_responses_server_that_ignores_stream_is_understood():
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Whole."}]}]
    async with FakeModel("responses").running() as model:
        whole = web.json_response({"object": "response", "status": "completed", "output": output})
        assert (await ask_model(model, whole)).text == "Whole."


async def test_what_the_operator_has_put_in_extra_is_never_left_out(model):
    model.also_takes = {"provider"}
    asked = ModelParameters(extra={"provider": {"data_collection": "deny"}})
    with pytest.raises(ModelError, match="HTTP 400"):
        await ask_model(model, refusal("The provider returned an error."), Say("Fine."), parameters=asked)


async def test_a_server_that_refused_one_replay_gets_the_next_if_it_asks_for_it(model):
    said = as_history_entry(await ask_model(model, Say(Reason("Hm."), Use("a"))))
    model.answers(refusal("Bad reasoning_content."), Say("Fine."), refusal("Missing reasoning_content."), Say("Fine."))
    async with chat_model(model) as client:
        for _ in range(2):
            await client.answer(model_request(said), RecordingSink())
    assert ["reasoning_content" in heard.messages[2] for heard in model.heard[1:]] == [True, False, False, True]


async def test_an_error_before_the_first_word_costs_nothing_and_a_lack_of_credit_is_not_retried(model):
    tracker = usage_tracker()
    with pytest.raises(ModelError, match="refused the request"):
        await ask_model(
            model, Say(b'data: {"error": {"code": "insufficient_quota"}}\n\n'), usage_tracker=tracker, tokens=1000
        )
    assert [each.input_tokens for each in tracker.records] == [0]
