"""Splitting and disarming, for any text."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from channels.contract import Post
from channels.markup import to_html
from channels.matrix import content, events
from channels.slack import blocks
from channels.splitting import split

MEASURES = [len, blocks.measure, content.measure]
prose = st.text("ab é漢🧵<&*#-\n", max_size=600)
code_lines = st.lists(st.text("ab é漢<`", max_size=8).map("x{}".format), min_size=1, max_size=80)
tricks = ["<", "!", "@", "#", "channel", ">", "[", "]", "(", ")", "http://x", ":", "\n", "`", "\\", " ", "a", "![a]"]
tricky = st.lists(st.sampled_from(tricks), max_size=14).map("".join)


@given(prose, st.integers(60, 300), st.sampled_from(MEASURES))
def test_pieces_fit_and_nothing_is_lost_or_repeated(text, limit, measure):
    pieces = split(text, limit, measure)
    assert all(measure(piece) <= limit and piece.strip() for piece in pieces)
    assert "".join("".join(pieces).split()) == ("".join(text.split()) or "…")


@given(code_lines, st.sampled_from(["```", "~~~~"]), st.integers(200, 400), st.sampled_from(MEASURES))
def test_each_piece_of_a_code_block_is_a_code_block(lines, fence, limit, measure):
    pieces = split("\n".join([f"{fence}py", *lines, fence]), limit, measure)
    assert all(measure(piece) <= limit for piece in pieces)
    assert all(piece.startswith(f"{fence}py\n") and piece.endswith(f"\n{fence}") for piece in pieces)
    assert [line for piece in pieces for line in piece.split("\n")[1:-1]] == lines


def test_a_cut_prefers_a_paragraphs_end_and_a_drafts_open_fence_is_closed():
    assert [piece.strip() for piece in split("one two\nthree\n\nfour\nfive six", 20, len)] == [
        "one two\nthree",
        "four\nfive six",
    ]
    assert split("```py\nprint(", 100, len) == ["```py\nprint(\n```"]


@given(tricky)
def test_no_text_can_ping_or_load_an_image(text):
    message = blocks.message(Post("m", "C1", "", "reply", text, footer=text))
    assert not re.search(r"<(@|#|!channel)", json.dumps(message))
    assert "<img" not in MarkdownIt().render(message["blocks"][0]["text"]) + to_html(text)


@given(tricky)
def test_a_prompts_arguments_ping_nobody_and_are_still_the_same_json(text):
    [shown, _] = blocks.message(Post("m", "C1", "", "prompt", json.dumps(text + "&lt;")))["blocks"]
    assert json.loads(shown["text"]) == text + "&lt;"
    assert not re.search(r"<(@|#|!channel)|!\[|&lt;", shown["text"])


def test_disarming_leaves_ordinary_code_alone():
    code = "`a < b && vec![1]` <!DOCTYPE html> <!-- c --> <div> https://example.org/?a=1&b=2"
    assert blocks.disarm(code) == code


@pytest.mark.parametrize(
    ("fields", "text", "mentioned"),
    [
        ({"body": "Hand: hi", "m.mentions": {"user_ids": ["@hand:x.org"]}}, "hi", True),
        ({"body": "[Hand](https://matrix.to/#/@hand:x.org) !stop", "m.mentions": {}}, "!stop", True),
        ({"body": "@hand:x.org: hi"}, "hi", True),
        (
            {"body": "Hand: hi", "formatted_body": '<a href="https://matrix.to/#/%40hand%3Ax.org">Hand</a>: hi'},
            "hi",
            True,
        ),
        ({"body": "Hand me that", "m.mentions": {}}, "Hand me that", False),
        ({"body": "ask @hand:x.org.uk"}, "ask @hand:x.org.uk", False),
        (
            {"body": "> <@hand:x.org> old\n> more\n\nnew", "m.relates_to": {"m.in_reply_to": {"event_id": "$1"}}},
            "new",
            False,
        ),
    ],
)
def test_matrix_mentions_as_clients_write_them(fields, text, mentioned):
    event = {
        "type": "m.room.message",
        "event_id": "$2",
        "sender": "@a:x.org",
        "content": {"msgtype": "m.text"} | fields,
    }
    inbound = events.inbound(
        events.RoomEvent.model_validate(event), "!r", events.Me("@hand:x.org", "Hand"), direct=False
    )
    assert (inbound.text, inbound.mentioned, inbound.thread) == (text, mentioned, "$2")
