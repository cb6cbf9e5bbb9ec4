"""However a server or a proxy splits, repeats or pads a stream, the turn gets the same text and the same calls."""

import json
from itertools import pairwise

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.llm.apis.chat_completions import CHAT_COMPLETIONS_API
from agent.llm.apis.responses import RESPONSES_API
from agent.llm.streaming.accumulator import StreamAccumulator
from agent.llm.streaming.frame_parser import DONE as END
from agent.llm.streaming.frame_parser import FrameParser
from tests.support.fakes.model import DONE, Say, Use, both_apis, frame
from tests.support.model_calls import RecordingSink, ask_model

TOOLS = ("pay", "look", "look_up")
PADDING = [
    *(b": ping\n\n", b"data: : keepalive\n\n", b"data:\n\n", b"event: ping\ndata: ping\n\n", b"\n", b" \n"),
    *(b"data: null\n\n", b"data: {}\n\n", b"data: [KEEPALIVE]\n\n", b'data: {"type": "ping"}\n\n', b"retry: 300\n\n"),
    b'data: {"choices": [{"delta": {"content": "", "tool_calls": []}, "finish_reason": ""}]}\n\n',
    b'data: {"choices": [{"delta": null}], "usage": null, "error": null}\n\n',
]


def read(chunks, api=CHAT_COMPLETIONS_API):
    """The text and the calls of a body that comes in these chunks."""
    frames, gathering = FrameParser(), StreamAccumulator(RecordingSink(), TOOLS, begins_in_thought=False)
    reader = api.reader(gathering)
    for each in [*(each for chunk in chunks for each in frames.add(chunk)), *frames.close()]:
        if each is not END:
            reader.add(each)
    text, calls, _ = gathering.result()
    return text, [(call.name, json.loads(call.arguments)) for call in calls]


def piece(name=None, arguments=None, **fields):
    return frame({"tool_calls": [fields | {"function": {"name": name, "arguments": arguments}}]})


def cut_up(data, whole):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(whole)), max_size=6)) | {0, len(whole)})
    return [whole[start:end] for start, end in pairwise(cuts)]


def on_the_wire(data, frames):
    """With padding, other line endings and prefixes, and cut anywhere."""
    ending = data.draw(st.sampled_from([b"\n\n", b"\r\n\r\n", b"\n", b"\r\r"]))
    prefix = data.draw(st.sampled_from([b"data: ", b"data:", b"data: data: ", b""]))
    body = b""
    for each in frames:
        body += b"".join(data.draw(st.lists(st.sampled_from(PADDING), max_size=2)))
        body += prefix + each.removeprefix(b"data: ").rstrip() + ending
    return cut_up(data, body.rstrip() if data.draw(st.booleans()) else body)


_words = st.sampled_from(["Done", " é", " 漢字", "\n", " a < b", " `{x}`", " [1]", "\u2028", " data: ", ". ", " 100"])
texts = st.lists(_words, max_size=8).map(lambda words: f"So: {''.join(words)}" * bool(words))
_values = st.recursive(
    st.integers() | st.sampled_from(["", "{", "}{", '{"a":', "é\n", "<b>", None, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=4,
)
_calls = st.tuples(st.sampled_from(TOOLS), st.dictionaries(st.sampled_from("ab"), _values, max_size=2))
call_lists = st.lists(_calls, max_size=3, unique_by=lambda call: call[0])


def call_frames(data, number, name, arguments, numbering):
    """One call in pieces, and perhaps once more."""
    text = json.dumps(arguments, ensure_ascii=False)
    fields = {"index": number, "id": f"call_{number}"} | numbering
    parts = cut_up(data, text)
    match data.draw(st.sampled_from(["plain", "placeholder", "growing", "then whole"])):
        case "placeholder":
            parts = ["{}", *parts]
        case "growing":
            parts = ["".join(parts[: end + 1]) for end in range(len(parts))]
        case "then whole":
            parts = [*parts, data.draw(st.sampled_from([text, json.dumps(text)]))]
    repeated = data.draw(st.sampled_from([{"index": fields["index"]}, fields, fields | {"name": name}]))
    frames = [piece(f" {name}\n" if data.draw(st.booleans()) else name, "", **fields)]
    frames += [piece(arguments=part, **repeated) for part in parts]
    again = data.draw(st.sampled_from([None, fields, fields | {"index": number + 10}, {}]))
    return frames if again is None else [*frames, piece(name, text, **again)]


@settings(max_examples=300)
@given(texts, call_lists, st.data())
def test_any_splitting_repetition_or_padding_gives_the_same_chat_answer(text, calls, data):
    numbering = data.draw(st.sampled_from([{}, {"index": 0}, {"index": None}, {"id": None}, {"id": "call"}]))
    frames = [frame({"content": each}) for each in cut_up(data, text)]
    for number, call in enumerate(calls):
        frames += call_frames(data, number, *call, numbering)
    frames.append(frame(finish="stop"))
    listed = [{"id": f"x{name}", "function": {"name": name, "arguments": json.dumps(given)}} for name, given in calls]
    whole = {"choices": [{"message": {"content": text, "tool_calls": listed}, "finish_reason": "stop"}]}
    frames += data.draw(st.sampled_from([[], frames[-1:], frames, [b"data: " + json.dumps(whole).encode()]]))
    assert read(on_the_wire(data, frames)) == (text, calls)


@settings(max_examples=100)
@given(texts, call_lists, st.data())
def test_any_splitting_repetition_or_padding_gives_the_same_responses_answer(text, calls, data):
    events = [{"type": "response.created"}, {"type": "response.in_progress"}]
    events += [{"type": "response.output_text.delta", "delta": each} for each in cut_up(data, text)]
    items = []
    for name, arguments in calls:
        item = {"type": "function_call", "id": f"fc_{name}", "call_id": name, "name": name, "arguments": ""}
        deltas = cut_up(data, json.dumps(arguments))
        items.append(item | {"arguments": data.draw(st.sampled_from(["".join(deltas), ""]))})
        events.append({"type": "response.output_item.added", "item": item})
        events += [
            {"type": "response.function_call_arguments.delta", "item_id": item["id"], "delta": d} for d in deltas
        ]
        events += [{"type": "response.output_item.done", "item": items[-1]}] * data.draw(st.integers(1, 2))
    output = items * data.draw(st.integers(0, 2))
    frames = []
    for number, event in enumerate(events):
        frames += [b"data: " + json.dumps(event | {"sequence_number": number}).encode()] * data.draw(st.integers(1, 2))
    frames.append(b"data: " + json.dumps({"type": "response.completed", "response": {"output": output}}).encode())
    assert read(on_the_wire(data, frames), RESPONSES_API) == (text, calls)


TO_BEN = '{"to": "Ben"}'


@pytest.mark.parametrize(
    "frames",
    [
        [piece("pay", "{}", index=0, id="a"), piece(None, TO_BEN, index=0)],
        [piece("pay", TO_BEN, index=0, id="a"), piece("pay", TO_BEN, index=1, id="a")],
        [piece("pay", "{}", index=0, id="a"), piece("pay", TO_BEN, index=1, id="a")],
        [piece("pay", '{"to', index=0, id="a"), piece("pay", TO_BEN, index=1, id="a")],
        [piece("pay", TO_BEN, index=0, id="a"), piece("pay", '{"to":"Ben"}', index=0, id="b")],
        [piece("pay", '{"to', index=0, id="a"), piece("pay", '": "Ben"}', index=0, id="b")],
        [piece("pay", "", index=0, id="a"), piece(None, '{"to', index=1), piece(None, '": "Ben"}', index=2)],
        [piece(None, TO_BEN, index=0, id="a"), piece("pay", "", index=0)],
        [piece("p", "", index=0, id="a"), piece("ay", TO_BEN, index=0)],
        [piece("pay", TO_BEN, id="a"), piece("pay", TO_BEN, id="b")],
        [piece("pay", TO_BEN, index=0, id="a"), piece("pay", TO_BEN, id="b")],
        [piece("pay", TO_BEN, index=-1), piece("", "", index=1)],
        [piece("pay", "", index=0), *[piece(None, '{"to', index=0)] * 2, *[piece(None, '": "Ben"}', index=0)] * 2],
        [frame({"function_call": {"name": "pay", "arguments": TO_BEN}})],
        *([piece(name, TO_BEN)] for name in ("functions.pay:0", "pay<|channel|>commentary", "Pay", "paypay")),
        *([piece("pay", each)] for each in ({"to": "Ben"}, f"```json\n{TO_BEN}\n```", f"{TO_BEN}}}\n</tool_call>")),
    ],
)
def test_one_call_is_one_call(frames):
    assert read([*frames, frame(finish="tool_calls")]) == ("", [("pay", {"to": "Ben"})])


@pytest.mark.parametrize(
    ("second", "arguments"),
    [
        (piece("pay", TO_BEN, index=1, id="b"), {"to": "Ben"}),
        (piece("pay", '{"to": "Cy"}', index=0, id="a"), {"to": "Cy"}),
        (piece("pay", '{"to": "Cy"}'), {"to": "Cy"}),
        (piece("pay", '{"to": "Ben", "n": 2}', index=1, id="a"), {"to": "Ben", "n": 2}),
    ],
    ids=["equal, with its own id and index", "different, with one id", "different, with no id", "larger, with one id"],
)
def test_a_second_call_of_the_same_tool_is_kept(second, arguments):
    frames = [piece("pay", TO_BEN, index=0, id="a"), second, frame(finish="tool_calls")]
    assert read(frames)[1] == [("pay", {"to": "Ben"}), ("pay", arguments)]


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["He", "Hello", "Hello the", "Hello the", "Hello there"], "Hello there"),
        (["Hello", " there", "Hello there"], "Hello there"),
        (["ha", "ha", "haha"], "hahahaha"),
        (["#", "##", "###", " x"], "###### x"),
        (["A whole line.\n"] * 3, "A whole line.\n" * 3),
        (["1", "0", "0", "0"], "1000"),
    ],
)
def test_text_that_is_sent_again_is_told_from_text_that_repeats(pieces, text):
    assert read([*(frame({"content": each}) for each in pieces), frame(finish="stop")])[0] == text


def test_a_finish_reason_on_every_frame_loses_nothing():
    assert read([frame({"content": each}, "stop") for each in ("1", "0", "0", "1", "0")])[0] == "10010"


async def test_a_raw_line_break_in_an_argument_is_taken(model):
    [call] = (await ask_model(model, Say(piece("pay", '{"note": "one\ntwo"}')))).calls
    assert json.loads(call.arguments) == {"note": "one\ntwo"}


@pytest.mark.parametrize("arguments", ['{"to": "Ben"}{"to": "Cy"}', '{"a": {"b": 1}', "pay Ben"])
async def test_arguments_with_no_single_reading_are_not_guessed(model, arguments):
    [call] = (await ask_model(model, Say(piece("pay", arguments[:6], index=0), piece(None, arguments[6:])))).calls
    assert call.arguments == arguments


@both_apis
async def test_a_keep_alive_in_a_data_line_is_skipped(model):
    assert (await ask_model(model, Say("Hi", b"data: : keepalive\n\n", " there."))).text == "Hi there."


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]}, indent=2).encode(),
        b"\xef\xbb\xbf" + frame({"content": "Whole."}, "stop").rstrip(),
        frame({"content": "Who"}).rstrip() + frame({"content": "le."}) + DONE,
    ],
    ids=["one document", "no last line break", "two frames in a line"],
)
async def test_the_body_decides_how_it_is_read_and_not_its_type(model, body, content_type):
    assert (await ask_model(model, web.Response(body=body, content_type=content_type))).text == "Whole."


@pytest.mark.parametrize(
    "damage", [b'data: {"choices": [{"del\n\n', b"data: upstream timed out\n\n", b'error: "busy"\n\n']
)
async def test_a_damaged_frame_is_no_padding(model, damage):
    assert (await ask_model(model, Say("Half", damage, " of it."), Say("Whole."))).text == "Whole."


async def test_a_write_that_a_proxy_sends_twice_runs_once(rig, model):
    model.answers(Say(*(piece("pay", TO_BEN, index=index, id="a") for index in (0, 1))), Say("Paid."))
    await rig.start({"action": "allow"})
    await rig.ask()
    assert (rig.paid, await rig.replies()) == (["Ben"], ["Paid."])


@both_apis
async def test_a_model_that_says_nothing_after_a_result_is_asked_once_more(rig, model):
    model.answers(Say(Use("look", at="a")), Say(" \n"), Say("It is there."))
    await rig.start()
    await rig.ask()
    assert (await rig.replies(), rig.events) == (["It is there."], ["look a", "end look a"])
    assert "was empty" in model.heard[2].last
