"""Splitting and disarming, for any text."""

import json
import re
from dataclasses import replace
from html import unescape
from itertools import groupby, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from channels.base import Post, ProgressLine
from channels.formatting.safe_html import to_html
from channels.formatting.splitter import split_markdown
from channels.matrix import events, render
from channels.slack import blocks
from tests.support.fakes.slack_limits import message_error

MEASURES = [len, blocks.max_rendered_bytes, render.measure]
prose = st.text("ab é漢🧵<&*#-\n", max_size=600)
code_lines = st.lists(st.text("ab é漢<`", max_size=8).map("x{}".format), min_size=1, max_size=80)
tricks = ["<", "!", "@", "#", "channel", ">", "[", "]", "(", ")", "http://x", ":", "\n", "`", "\\", " ", "a", "![a]"]
tricky = st.lists(st.sampled_from(tricks), max_size=14).map("".join)


@given(prose, st.integers(60, 300), st.sampled_from(MEASURES))
def test_pieces_fit_and_nothing_is_lost_or_repeated(text, limit, measure):
    pieces = split_markdown(text, limit, measure)
    assert all(measure(piece) <= limit and piece.strip() for piece in pieces)
    assert "".join("".join(pieces).split()) == ("".join(text.split()) or "…")


@given(code_lines, st.sampled_from(["```", "~~~~"]), st.integers(200, 400), st.sampled_from(MEASURES))
def test_each_piece_of_a_code_block_is_a_code_block(lines, fence, limit, measure):
    pieces = split_markdown("\n".join([f"{fence}py", *lines, fence]), limit, measure)
    assert all(measure(piece) <= limit for piece in pieces)
    assert all(piece.startswith(f"{fence}py\n") and piece.endswith(f"\n{fence}") for piece in pieces)
    assert [line for piece in pieces for line in piece.split("\n")[1:-1]] == lines


words = st.lists(
    st.sampled_from(["a", "é", "漢字", "كلمة", "👩\u200d👩\u200d👧", "<!here>", "&", "**b**"]), max_size=30
)
sentence = words.map(lambda some: " ".join(["w", *some]))
FORMS = [
    "{}",
    "# {}",
    "- {0}\n  - {0}\n- {0}",
    "> {0}\n> {0}",
    "```py\n{0}\n\n{0}\n```",
    "1. w\n   ~~~\n   {0}\n   ~~~",
]
FORMS += ["| H | H |\n|---|---|\n| {0} | w |\n| w | {0} |\n| w | w |", "> ```\n> {0}\n> {0}\n> ```"]
markdown_blocks = st.lists(st.builds(str.format, st.sampled_from(FORMS), sentence), min_size=1, max_size=8)


def without_frames(text):
    """Fences and a table's header are what a cut may add."""
    return re.sub(r"\s|>|```(py)?|~~~|\| H \| H \||\|---\|---\|", "", text)


@settings(max_examples=300)
@given(markdown_blocks, st.integers(250, 900), st.sampled_from(MEASURES))
def test_any_markdown_in_any_script_is_split_whole_and_between_blocks_where_they_fit(some, limit, measure):
    text = "\n\n".join(some)
    pieces = split_markdown(text, limit, measure)
    assert all(measure(piece) <= limit for piece in pieces)
    assert "".join(map(without_frames, pieces)) == without_frames(text)
    kinds = [block[0] for block in some]
    if (
        max(map(measure, some)) < limit - 20
        and "#" not in kinds
        and not any(a == b in "-1" for a, b in pairwise(kinds))
    ):
        assert "".join("".join(map(to_html, pieces)).split()) == "".join(to_html(text).split())


@given(st.text(max_size=400) | st.text("`~>|-\n\r x", max_size=400), st.integers(150, 300), st.sampled_from(MEASURES))
def test_any_text_at_all_fits(text, limit, measure):
    assert all(measure(piece) <= limit and piece.strip() for piece in split_markdown(text, limit, measure))


def test_a_table_that_is_cut_is_a_table_in_each_piece_and_a_heading_stays_with_its_text():
    rows = [f"| {number} | row |" for number in range(30)]
    first, *tables = split_markdown(
        "\n".join(["Intro", "", "# Title", "", "| n | what |", "|---|---|", *rows]), 150, len
    )
    assert first.strip() == "Intro" and tables[0].startswith("# Title\n\n| n")
    assert [row for table in tables for row in re.findall(r"<td>(\d+)</td>", to_html(table))] == [*map(str, range(30))]


def test_what_is_cut_out_of_a_nested_list_stays_what_it_was():
    code = "\n".join(f"      if x{number}:\n        y" for number in range(12))
    items = "\n".join(f"    - item {number} of many" for number in range(15))
    text = f"- a\n    - b\n      ```py\n{code}\n      ```\n{items}\n- c\n\n# After"
    html = [to_html(piece) for piece in split_markdown(text, 150, len)]
    shown = "".join(each for piece in html for each in re.findall(r"<code[^>]*>(.*?)</code>", piece, re.DOTALL))
    assert shown == "".join(f"if x{number}:\n  y\n" for number in range(12))
    assert len(re.findall(r"<li>(?:\n<p>)?item", "".join(html))) == 15 and html[-1].endswith("<h1>After</h1>")


def test_a_cut_prefers_a_paragraphs_end_and_a_drafts_open_fence_is_closed():
    assert [piece.strip() for piece in split_markdown("one two\nthree\n\nfour\nfive six", 20, len)] == [
        "one two\nthree",
        "four\nfive six",
    ]
    assert split_markdown("```py\nprint(", 100, len) == ["```py\nprint(\n```"]


def live_tokens(message):
    """All that Slack could take for a mention, even in code."""
    return set(re.findall(r"<(?:[@#]\w+[|>]|!(?:channel|here|everyone|subteam)\b)", json.dumps(message)))


@given(tricky)
def test_no_text_can_ping_or_load_an_image(text):
    message = blocks.render_message(Post("m", "C1", "", "reply", text, footer=text))
    assert not live_tokens(message)
    markdown = [each["text"] for each in message["blocks"] if each["type"] == "markdown"]
    assert "<img" not in "".join(map(MarkdownIt().render, markdown)) + to_html(text)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*tricks, "<!here", "<!everyone>", "<!subteam^S1>", "@room", "@ROOM", "@Ana", "#ops"])
    ).map("".join)
)
def test_no_prefix_of_any_text_can_ping_a_channel(text):
    for end in range(len(text) + 1):
        for piece in split_markdown(text[:end], 60, blocks.max_rendered_bytes):
            post = Post("m", "C1", "", "question", piece, piece, "id", options=(piece,), names=(("Ana", "slack:UANA"),))
            post = replace(post, progress=(ProgressLine("1", piece, "done"),))
            shown = blocks.render_message(post, {"#ops": "COPS"})
            del shown["blocks"][-2]["elements"][0]["value"]  # Nobody is shown a button's value.
            assert live_tokens(shown) <= {"<@UANA>", "<#COPS>"}
            on_matrix = render.message_content(replace(post, names=(("Ana", "matrix:@ana:x.org"),)))
            assert not re.search(r"(?i)@room\b", on_matrix["body"] + outside_code(on_matrix["formatted_body"]))
            assert "room" not in on_matrix["m.mentions"]


def test_names_become_mentions_in_prose_alone():
    text = "`@Ana` ana@Ana.org @Anatol https://x.org/@Ana\n```\n@Ana\n```\n@Ana B and @Ana, see #ops, not #ops-2."
    post = Post("m", "C1", "", "reply", text, names=(("Ana", "slack:U1"), ("Ana B", "slack:U2")))
    shown = blocks.render_message(post, {"#ops": "COPS"})["blocks"][0]["text"]
    assert shown == text.replace("@Ana B and @Ana, see #ops,", "<@U2> and <@U1>, see <#COPS>,")


def test_matrix_gets_headings_lists_links_tables_and_code_as_html():
    text = "# T\n\n- [a](https://x.org)\n\n| h |\n|---|\n| c |\n\n```py\n1 < 2\n```"
    html = render.message_content(Post("m", "!r", "", "reply", text))["formatted_body"].replace("\n", "")
    assert html == (
        '<h1>T</h1><ul><li><a href="https://x.org">a</a></li></ul><table><thead><tr><th>h</th></tr></thead>'
        '<tbody><tr><td>c</td></tr></tbody></table><pre><code class="language-py">1 &lt; 2</code></pre>'
    )


@given(tricky)
def test_a_prompts_arguments_ping_nobody_and_are_still_the_same_json(text):
    [shown, *_] = blocks.render_message(Post("m", "C1", "", "prompt", json.dumps(text + "&lt;")))["blocks"]
    assert json.loads(shown["text"]) == text + "&lt;"
    assert not live_tokens({"blocks": [shown]}) and "&lt;" not in shown["text"]
    assert not re.search(r"!\[|<img", outside_code(MarkdownIt().render(shown["text"])))


def outside_code(html):
    return re.sub(r"<code[^>]*>[^<]*</code>", " ", html)


def code_in(message):
    """The code that Slack shows, from Markdown and from rich text."""
    found = []
    for block in message["blocks"]:
        if block["type"] == "markdown":
            html = to_html(block["text"])
            found += [unescape(each).removesuffix("\n") for each in re.findall(r"<code[^>]*>([^<]*)</code>", html)]
        for part in block["elements"] if block["type"] == "rich_text" else ():
            fenced = part["type"] == "rich_text_preformatted"
            spans = groupby(part["elements"], lambda run: run.get("style", {}).get("code"))
            found += ["".join(run["text"] for run in runs) for inline, runs in spans if fenced or inline]
    return found


CODE = ["vec![1]", "#![allow(x)]", "![a](http://x)", "m[a][b]", "[a]: b", "<#if x>", "<@macro a/>", "<!ELEMENT a>"]
CODE += ["<!channel>", "<@U1>", "<#C1|a>", "&lt;&amp;", "@Ana", "#ops", "$x^2$", r"\(a_1\)", "**b**", "@room"]
CODE_FORMS = ["`{}`", "see ``{}`` and [a](http://b)", "```rust\n{}\n```", "~~~\n{}\n~~~", "text\n\n    {}"]
CODE_FORMS += ["- a\n  ```\n  {}\n  ```", "> **`{}`**", "1. `{}`\n2. b", "# `{}`"]


@given(st.lists(st.tuples(st.sampled_from(CODE_FORMS), st.lists(st.sampled_from(CODE), min_size=1)), min_size=1))
def test_code_arrives_byte_for_byte_and_pings_nobody(parts):
    text = "\n\n".join(form.format(" ".join(code)) for form, code in parts)
    shown = blocks.render_message(Post("m", "C1", "", "reply", text, names=(("Ana", "slack:UANA"),)), {"#ops": "COPS"})
    assert code_in(shown) == [" ".join(code) for _, code in parts]
    assert not live_tokens(shown) and not message_error("chat.postMessage", shown)


def test_only_the_part_whose_code_holds_a_token_is_sent_as_rich_text():
    text = "# Title\n\n@Ana, write `<!here>` **or** [this](https://example.org).\n\n![a](https://example.org) `vec![1]`"
    shown = blocks.render_message(Post("m", "C1", "", "reply", text, names=(("Ana", "slack:UANA"),)))
    title, rich, rest, mention, _ = shown["blocks"]
    assert (title["text"], rest["text"]) == ("# Title\n", "!\u200b[a](https://example.org) `vec![1]`")
    assert rich["elements"][0]["elements"][1:] == [
        {"type": "text", "text": "<", "style": {"code": True}},
        {"type": "text", "text": "!here>", "style": {"code": True}},
        {"type": "text", "text": " "},
        {"type": "text", "text": "or", "style": {"bold": True}},
        {"type": "text", "text": " "},
        {"type": "link", "url": "https://example.org", "text": "this"},
        {"type": "text", "text": "."},
    ]
    assert mention["text"]["text"] == "<@UANA>"


@pytest.mark.parametrize(("kind", "plain"), [("prompt", False), ("prompt", True), ("reply", True)])
def test_code_in_a_prompt_or_in_plain_sections_is_unchanged(kind, plain):
    text = "```diff\n+#![allow(x)] m[0][1] <#if x>\n```"
    shown = blocks.render_message(Post("m", "C1", "", kind, text), plain=plain)["blocks"][0]["text"]
    assert (shown["text"] if plain else shown) == text


def test_disarming_leaves_ordinary_code_alone():
    code = "`a < b && vec![1]` <!DOCTYPE html> <!-- c --> <div> https://example.org/?a=1&b=2"
    assert blocks.neutralise_mentions_and_images(code) == code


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
    inbound = events.to_inbound(
        events.RoomEvent.model_validate(event), "!r", events.MatrixBotUser("@hand:x.org", "Hand"), direct=False
    )
    assert (inbound.text, inbound.mentioned, inbound.thread) == (text, mentioned, "$2")
