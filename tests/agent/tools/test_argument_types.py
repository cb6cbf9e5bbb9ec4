"""Arguments of the wrong JSON type are converted where the schema allows one reading."""

import json

import pytest

from agent.llm.base import RawToolCall
from agent.tools.arguments import check_call
from agent.tools.base import Tool
from storage.records import PostKind
from tests.support.fakes.model import Say, Use, both_apis
from tests.support.model_calls import ask_model

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
INTEGERS, STRINGS = ({"type": "array", "items": each} for each in (INTEGER, STRING))
ITEM = {"type": "object", "properties": {"n": INTEGER, "note": STRING}, "required": ["n"]}


def checked(shape, arguments):
    schema = {"type": "object", "properties": {"x": shape}, "$defs": {"Item": ITEM}}
    return check_call(RawToolCall("1", "t", json.dumps(arguments)), {"t": Tool("t", "", schema, False, None)}, ["t"])


@pytest.mark.parametrize(
    ("shape", "given", "wanted"),
    [
        (INTEGER, " 5", 5),
        ({"type": "number"}, "-2.5", -2.5),
        ({"type": "boolean"}, "False", False),
        (STRING, 5, "5"),
        (STRINGS, '["a", "b"]', ["a", "b"]),
        (STRINGS, "a", ["a"]),
        (INTEGERS, '["1", 2]', [1, 2]),
        ({"anyOf": [INTEGERS, {"type": "null"}]}, ["1"], [1]),
        ({"type": "array", "items": {"$ref": "#/$defs/Item"}}, '[{"n": "1", "note": null}]', [{"n": 1}]),
        ({"enum": ["open", "none"]}, "None", "none"),
        ({"type": "integer", "enum": [1, 2]}, "2", 2),
        ({"type": ["string", "integer"]}, "5", "5"),
        ({"type": ["string", "null"]}, None, None),
        (STRING, "null", "null"),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "null", None),
    ],
)
def test_a_value_with_one_reading_is_converted_and_a_valid_one_is_kept(shape, given, wanted):
    call = checked(shape, {"x": given})
    assert (call.problem, call.arguments) == (None, json.dumps({"x": wanted}))
    assert call.fingerprint == checked(shape, {"x": wanted}).fingerprint


@pytest.mark.parametrize(("shape", "given"), [(STRING, None), (INTEGERS, None), (INTEGER, ""), (INTEGER, "null")])
def test_nothing_for_an_optional_argument_leaves_it_out(shape, given):
    call = checked(shape, {"x": given})
    assert (call.problem, call.arguments) == (None, "{}")


@pytest.mark.parametrize(
    ("shape", "given"),
    [
        *((INTEGER, each) for each in ("5.5", "1,000", "007", "five", True)),
        ({"type": "number"}, "NaN"),
        ({"type": "boolean"}, "no"),
        (STRING, 1.10),
        (STRINGS, "a, b"),
        ({"anyOf": [INTEGER, STRINGS]}, "5"),
        (ITEM, {"n": None}),
    ],
)
def test_a_value_with_no_single_reading_is_refused(shape, given):
    assert checked(shape, {"x": given}).problem


def test_space_around_an_arguments_name_is_removed():
    assert checked(INTEGER, {" x\n": 1}).arguments == '{"x": 1}'


async def test_the_prompt_shows_the_converted_value_and_that_is_what_runs(rig, model):
    model.answers(Say(Use("look", at="a", times="2", hold=None)), Say("Done."))
    await rig.start({"action": "ask"})
    await rig.ask()
    [prompt], [shown] = await rig.prompts(), await rig.posts(PostKind.PROMPT)
    assert "2" in shown.text and '"2"' not in shown.text and "hold" not in shown.text
    await rig.decide(prompt)
    await rig.settled()
    assert model.heard[1].results == ["saw asaw a"]


@both_apis
async def test_patterns_and_large_bounds_are_sent_as_words_and_still_checked(model):
    key = {"type": "string", "pattern": r"[A-Z]+-\d+", "maxLength": 2000, "description": "A ticket."}
    tool = Tool("t", "", {"type": "object", "properties": {"pattern": {"type": "array", "items": key}}}, True, None)
    await ask_model(model, Say("Fine."), tools=[tool])
    sent = model.heard[0].body["tools"][0]["function"]["parameters"]["properties"]["pattern"]["items"]
    assert sent.keys() == {"type", "description"} and key["pattern"] in sent["description"]
    assert "does not match" in check_call(RawToolCall("1", "t", '{"pattern": ["x"]}'), {"t": tool}, []).problem
