"""LaTeX in answers, on each platform."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.web.chat import render_item
from bot.web.chat_transcript import WebChatItem
from channels.base import Post
from channels.formatting.maths.formulas import MAX_DISPLAY_CHARS, replace_formulas
from channels.formatting.maths.unicode_text import formulas_to_unicode
from channels.formatting.safe_html import to_html
from channels.matrix import render
from channels.slack import blocks, streams
from channels.terminal import TerminalChannel
from storage.records import PostContent


def post(text, kind="reply", **more):
    return Post("m", "place", "", kind, text, **more)


def on_slack(text, kind="reply"):
    return blocks.render_message(post(text, kind))["blocks"][0]["text"]


def on_matrix(text, kind="reply"):
    return render.message_content(post(text, kind))["formatted_body"]


def on_the_web(text, kind="reply"):
    return render_item(WebChatItem(at=0, key="key", kind=kind, content=PostContent(text)))["html"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("$E = mc^2$", "E = mc²"),
        (r"\(a_1 + a_{n+1}\)", "a₁ + aₙ₊₁"),
        (r"\[\frac{a+b}{2c}\]", "(a+b)/(2c)"),
        (r"$$\frac{1}{2} x + \frac12$$", "(1/2) x + 1/2"),
        (r"$3\frac{1}{2} < 2\pi r$", "3 1/2 < 2πr"),
        (r"$x/\frac{a}{b}$", "x/(a/b)"),
        (r"$\frac{a}{b}^2$", "(a/b)²"),
        (r"$\frac{\frac{a}{b}}{c}$", "(a/b)/c"),
        (r"$\sqrt{2}x + \sqrt{x+1} + \sqrt[3]{8}$", "√(2)x + √(x+1) + ∛8"),
        (r"$e^{i\pi} \ne {x^2}^3$", "e^(iπ) ≠ (x²)³"),
        (r"$\sum_{i=1}^{n} i$", "∑ᵢ₌₁ⁿ i"),
        (r"$x \in \mathbb{R}$", "x ∈ \N{DOUBLE-STRUCK CAPITAL R}"),
        (r"$2\sin\theta$ at $90^\circ$", "2 sin θ at 90°"),
        (r"$\begin{pmatrix}1&2\\3&4\end{pmatrix}$", "(1, 2; 3, 4)"),
        ("$$\n\\begin{aligned}a&=b\\\\\nc&=d\\end{aligned}\n$$", "a =b  \nc =d"),
        ("> \\[\n> x^2\n> \\]", "> x²"),
        ("It is $5, the $n$th time, so $x$.", "It is $5, the nth time, so x."),
        ("面积是$r^2$。", "面积是r²。"),
    ],
)
def test_a_formula_keeps_its_meaning_in_unicode(text, shown):
    assert on_slack(text) == shown


@pytest.mark.parametrize("text", [r"$\unknown{x}$", r"$\overline{AB}$", r"$\frac{1}$", "$${a$$", r"$a \over b$"])
def test_what_unicode_cannot_say_stays_as_written(text):
    assert on_slack(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $10",
        "$5-$10, $5/$6, US$5 or 10$",
        "from $5 to 10$",
        "5$ or 6$",
        "**$5** or **$**",
        "| $5 | $6 |",
        "in ($) or ($)",
        "$HOME/$USER ${A}${B} $A:$B $(a)$(b) $MY_VAR$",
        "kill $$ and then echo $$",
        "rated $$ or $$$",
        r"\$x\$",
        r"\[FIRING:1\] disk\_full \[1\] \[x\] \[a\_b\] \[n=5\] \[C:\\Users\]",
        r"file\(s\) \(optional\)",
        "`$x^2$` ``a ` $x^2$``",
        "```\n$x^2$\n```",
        "- a\n  ~~~\n  $$x^2$$",
        "a\n\n    $x^2$",
        "https://example.org/?a=$x$&b [a](/$x$)",
        f"$${'x+' * MAX_DISPLAY_CHARS}x$$",
    ],
    ids=lambda text: text[:30],
)
def test_money_variables_escapes_and_code_are_no_maths(text):
    assert replace_formulas(text, lambda formula: "FORMULA") == text


@pytest.mark.parametrize("kind", ["prompt", "notice"])
def test_prompts_and_notices_are_left_alone(kind):
    assert all("$x^2$" in shown("$x^2$", kind) for shown in (on_slack, on_matrix, on_the_web))


def test_matrix_gets_the_source_and_a_fallback():
    assert on_matrix("So **$a_1<b$**\n\n$$\\odd{x}$$") == (
        '<p>So <strong><span data-mx-maths="a_1&lt;b">a₁ &lt; b</span></strong></p>\n'
        '<div data-mx-maths="\\odd{x}"><code>$$\\odd{x}$$</code></div>'
    )


def test_a_formula_cannot_ping_or_link():
    assert "<!" not in on_slack(r"$\text{<}\text{!channel>}$")
    assert "@room" not in on_matrix(r"$@\text{room}$")
    assert "<a" not in to_html(on_slack(r"$\alpha [a]{(b)}$"))


def test_the_web_chat_gets_mathml_and_nothing_else():
    assert "<mfrac><mrow><mi>a</mi></mrow><mrow><mn>2</mn></mrow></mfrac>" in on_the_web(r"$\frac{a}{2}$", "question")
    assert "<mtable" in on_the_web(r"$$\begin{aligned}a&=b\\c&=d\end{aligned}$$")
    html = on_the_web(r"$$\text{<img src=x>} \href{javascript:x}{y} \style{color:red}{z} \hspace{900em}$$")
    assert html.startswith("<math")
    assert not re.search("<img|href|style|900", html)
    assert "<math" not in on_the_web(r'[a](b "$x^2$") $\unknown$ $$\def\a{xx}\a$$')


ANSWER = "For $5 you get $x^2 + \\frac{a}{b}$ and \\(y_1\\):\n\n$$\n\\sqrt{z}\n$$\n\nDone."


def test_a_stream_only_ever_grows():
    drafts = [ANSWER[:end] for end in range(1, len(ANSWER) + 1) if ANSWER[end - 1] != "\\"]
    shown = [streams._appendable(post(text, draft=True)) for text in drafts]
    assert all(after.startswith(before) for before, after in pairwise(shown))
    assert shown[-1] == on_slack(ANSWER)


async def test_a_pipe_gets_each_formula_once(capsys):
    terminal, draft = TerminalChannel("terminal", "ana", None), post("So $x^", draft=True)
    await terminal.edit(await terminal.create(draft), replace(draft, text="So $x^2$.", draft=False))
    assert capsys.readouterr().out == "So x².\n\n"


BITS = [*"${}^_&x2 \n`<[]|", "$$", r"\(", r"\)", r"\[", r"\]", "\\\\", r"\frac", r"\sqrt", r"\text", r"\left", r"\hat"]


@settings(deadline=None)
@given(st.lists(st.sampled_from(BITS), max_size=12).map("".join), st.sampled_from(["{}", "$${}$$", r"a \({}\)"]))
def test_any_latex_is_shown_and_measured(latex, form):
    text = form.format(latex)
    assert len(on_slack(text).encode()) <= blocks.max_rendered_bytes(text)
    assert len(json.dumps([text, on_matrix(text)])) <= render.measure(text)
    assert not re.search("maths[0-9a-f]{16}", on_the_web(text) + on_matrix(text))


def test_deep_nesting_is_left_as_written():
    text = "$$" + "{" * 900 + "x" + "}" * 900 + "$$"
    assert formulas_to_unicode(text) == text
    assert on_the_web(text)


def test_the_libraries_are_not_loaded_until_there_is_maths():
    code = "import sys, bot.web.chat, channels.terminal; assert not {'pylatexenc', 'latex2mathml'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
