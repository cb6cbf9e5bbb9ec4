"""Thoughts and tool calls that a server leaves in the text never reach the thread."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.llm.streaming.markup_filter import ModelMarkupFilter
from tests.support.fakes.model import Say, Use, both_apis
from tests.support.model_calls import RecordingSink

THOUGHTS = [
    "<reasoning>secret</reasoning>\nHello.",
    "<THINKING>secret</THINKING>Hello.",
    "<think>secret</think><think>secret</think>Hello.<|im_end|>",
    "[THINK]secret[/THINK]Hello.",
    "◁think▷secret◁/think▷Hello.",
    "<seed:think>secret</seed:think>Hello.",
    "<|channel|>analysis<|message|>secret<|end|><|start|>assistant<|channel|>final<|message|>Hello.<|return|>",
    "<|start|>assistant<|channel|>final<|message|>Hello.",
    "<|channel>thought\nsecret\n<channel|>Hello.",
    "<|START_THINKING|>secret<|END_THINKING|><|START_RESPONSE|>Hello.<|END_RESPONSE|>",
    "<|begin_of_thought|>secret<|end_of_thought|>\n<|begin_of_solution|>Hello.\n<|end_of_solution|>",
    "<think>secret <tool_call>{}</tool_call></think>\n<answer>\nHello.\n</answer>",
]
CALLS = [
    '<tool_call>\n{"name": "pay", "arguments": {"to": "secret"}}\n</tool_call>',
    '<tool_call>{"name": "made_up", "arguments": {"to": "secret"}}',
    "<tool_call>pay\n<arg_key>to</arg_key><arg_value>secret</arg_value></tool_call>",
    "<function=pay>\n<parameter=to>secret</parameter></function>",
    '<function_calls>\n<invoke name="pay">secret</invoke>',
    '[TOOL_CALLS]pay[ARGS]{"to": "secret"}',
    '[TOOL_REQUEST] {"name": "pay", "arguments": {"to": "secret"}} [END_TOOL_REQUEST]',
    '<|python_tag|>{"name": "pay", "parameters": {"to": "secret"}}',
    '<|tool_call>call:pay{to:<|"|>secret<|"|>}<tool_call|>',
    "<\uff5ctool\u2581calls\u2581begin\uff5c>pay secret",
    '<|channel|>commentary to=functions.pay <|constrain|>json<|message|>{"to": "secret"}',
    "```tool_code\npay(to='secret')\n```",
    '{\n  "name": "pay",\n  "arguments": {"to": "secret"}\n}',
]
WHOLE_ANSWER_CALLS = ['```json\n{"name": "pay", "arguments": {"to": "secret"}}\n```', '[pay(to="secret")]']
ORDINARY = [
    "Qwen wraps a call in `<tool_call>` and `</tool_call>`.",
    "The <tool_call> tag holds JSON, and a turn ends with <|im_end|> there.",
    'Like so:\n```xml\n<tool_call>{"name": "pay", "arguments": {}}</tool_call>\n<think>a</think>\n```',
    '{"name": "Ana", "arguments": 3}',
    '{"name": "pay", "amount": 3}',
    "[The docs](https://example.org) say so. " * 10,
    "The file has:\n<reasoning>because</reasoning>",
    "<answer>42</answer>",
    "Do not delete the database. First strip </think> from the log.",
    'Your log shows "<tool_call>" and "</think>", or **<tool_call>**, in <tool_call></tool_call> tags.',
    "~~~\nplan\n</think>\n~~~\n```\na ` b\n</think>\n```",
    "A line.\n<think> is how it begins.",
]


def filtered(text, data):
    shown = RecordingSink()
    reader = ModelMarkupFilter(shown, ["pay"], begins_in_thought=False)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))) | {0, len(text)})
    for start, end in pairwise(cuts):
        reader.add(text[start:end])
    said = reader.finish()
    assert "secret" not in shown.ever
    return said, reader.found_tool_call


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((each, ("Hello.", False)) for each in THOUGHTS),
        ("Hello.\n<think>secret</think>Bye.", ("Hello.\nBye.", False)),
        *((f"Let me see.\n{each}", ("Let me see.\n", True)) for each in CALLS),
        (f"A stray ` tick.\n{CALLS[0]}", ("A stray ` tick.\n", True)),
        ('{"arguments": {"to": "' + "secret " * 40 + '"}, "name": "pay"}', ("", True)),
        *((each, ("", True)) for each in WHOLE_ANSWER_CALLS),
        *((each, (each, False)) for each in ORDINARY),
    ],
)
@settings(max_examples=8)
@given(data=st.data())
def test_marks_are_found_wherever_the_chunks_end(text, expected, data):
    assert filtered(text, data) == expected


@both_apis
async def test_a_call_in_the_text_is_not_posted_or_run_and_the_model_is_asked_again(rig, model):
    model.answers(Say("I will pay. ", CALLS[0]), Say(Use("pay", to="Ben")), Say("Paid."))
    await rig.start({"action": "allow"})
    await rig.ask()
    assert (await rig.replies(), rig.paid) == (["Paid."], ["Ben"])
    assert "That call was not run" in model.heard[1].last


async def test_a_server_that_never_parses_calls_is_named_as_the_cause(rig, model):
    model.answers(Say(CALLS[0]))
    await rig.start({"action": "allow"})
    await rig.ask()
    [reply] = await rig.replies()
    assert "writing its tool calls as text" in reply and "secret" not in reply and len(model.heard) == 3


async def test_a_call_that_comes_both_as_text_and_as_a_call_runs_once(rig, model):
    model.answers(Say(CALLS[0], Use("pay", to="Ben")), Say("Paid."))
    await rig.start({"action": "allow"})
    await rig.ask()
    assert (await rig.replies(), rig.paid) == (["Paid."], ["Ben"])
