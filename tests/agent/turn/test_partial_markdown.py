"""What a draft shows of Markdown that is still being written."""

import re
from html import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.turn.partial_markdown import stable_prefix
from channels.formatting.safe_html import to_html

word = st.sampled_from(["a", "snake_case", "漢字", "é", "2024"])
inline = st.one_of(
    word,
    *(word.map(form.format) for form in ("**{}**", "*{}*", "_{}_", "~~{}~~", "`{} *`", "[{}](https://x.org/a_b)")),
    word.map("**{} *and* more**".format),
)
line = st.lists(inline, min_size=1, max_size=4).map(" ".join)
block = st.one_of(
    line,
    *(line.map(form.format) for form in ("## {}", "- {0}\n- {0}", "1. {0}\n2. {0}", "> {}")),
    line.map("| {0} | b |\n|---|---|\n| {0} | c |".format),
    st.just("```py\nx = y\n\nz\n```"),
)
documents = st.lists(block, min_size=1, max_size=4).map("\n\n".join)


def visible(markdown):
    outside_code = re.sub(r"<code[^>]*>.*?</code>", "c", to_html(markdown), flags=re.DOTALL)
    return unescape(re.sub("<[^>]+>", "", outside_code)).replace("snake_", "")


@settings(max_examples=150)
@given(documents)
def test_no_draft_shows_a_mark_and_each_extends_the_last(document):
    before = ""
    for end in range(len(document) + 1):
        draft = stable_prefix(document[:end])
        assert not re.search(r"[*_~`#|\[\]()>]", visible(draft)), (document[:end], draft)
        assert draft.startswith(before) and document.startswith(draft)
        before = draft
    assert stable_prefix(document + "\n\n") == document


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Plain words go out at on", "Plain words go out at on"),
        ("It is **very imp", "It is"),
        ("See [the docs](https://exa", "See"),
        ("2 * 3 and a_b_c stay", "2 * 3 and a_b_c stay"),
        ("```sh\nls *.py `", "```sh\nls *.py `"),
        ("Table:\n\n| a | b |\n|--", "Table:"),
        ("*" + "x" * 500, "*" + "x" * 500),
    ],
)
def test_only_what_is_unfinished_is_held_back(text, shown):
    assert stable_prefix(text) == shown
