"""Finds the LaTeX formulas in Markdown, and tells them from prices, shell variables and escaped brackets."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from markdown_it import MarkdownIt

POST_KINDS_WITH_MATHS = ("reply", "question")
"""An approval prompt must show exactly what will run, and a notice is not written by the model."""
MAX_DISPLAY_CHARS = 2000
_MAX_INLINE_CHARS = 400

_BLOCKS = MarkdownIt("commonmark", {"html": False}).disable("inline")
_CLOSERS = {"$$": "$$", "$": "$", r"\[": r"\]", r"\(": r"\)"}
_OPENER_OR_SKIPPED = re.compile(
    r"""(?P<opener>\\[\[(] | (?<![$A-Za-z0-9])\$\$?(?!\$))
    | \\.
    | (?P<ticks>`+)(?!`)(?:(?:[^`\n]++|`++|\n(?![ \t]*\n))*?(?P=ticks)(?!`))?
    | \]\([^\s()]*\)
    | (?:://|\bwww\.|\bmailto:)[^\s<>]*
    """,
    re.VERBOSE,
)
"""Matches a formula's opener, or text in which none counts: an escape, a code span, a link's target or a URL."""
_NEVER_IN_FORMULA = r"`|://|\n[ \t>]*\n"
_FORMULA_END = {
    opener: re.compile(rf"(?P<closer>{re.escape(closer)})|(?P<never>{_NEVER_IN_FORMULA}|{never})|\\.")
    for (opener, closer), never in zip(_CLOSERS.items(), (r"\$(?!\Z)", r"\n", r"\\\[", r"\\\("), strict=True)
}
_COMMAND = re.compile(r"\\[A-Za-z]{2}")
_SCRIPT = re.compile(r"[\w)}\]|]\^[\w{(+*-]|(?<![A-Za-z]{2})_[A-Za-z0-9](?![A-Za-z]{2})|_\{")
_WORD = re.compile(
    r"(?<![A-Za-z])(?!(?:sin|cos|tan|log|exp|max|min|mod|gcd|det|[A-Z]{3})\b)(?:[A-Za-z]{3,}|(?:or|to|vs|in|is)\b)"
    r"|[^\x00-\u03ff\u2000-\u2bff]"
)


@dataclass(frozen=True, slots=True)
class LatexFormula:
    """A LaTeX formula that was found in a text."""

    source: str
    """The formula as it was written, with its delimiters."""
    latex: str
    display: bool
    """Whether the formula is a block of its own, as in `$$...$$`, and not inline."""


def replace_formulas(text: str, render: Callable[[LatexFormula], str], *, growing: bool = False) -> str:
    """Replace each formula with what `render` returns for it.

    `growing` is for a text that is still being streamed. The result then stops before an unfinished formula, so that
    later results only append to it.
    """
    if "$" not in text and "\\(" not in text and "\\[" not in text:
        return text
    parts: list[str] = []
    at = 0
    for start, formula in _find_formulas(text, growing):
        if formula is None:
            return ("".join(parts) + text[at:start]).rstrip()
        parts += [text[at:start], render(formula)]
        at = start + len(formula.source)
    return "".join(parts) + text[at:]


def _find_formulas(text: str, growing: bool) -> Iterator[tuple[int, LatexFormula | None]]:
    """Yield each formula with its offset. None stands for an unfinished formula at the end of a growing text."""
    for at, end in _prose_ranges(text):
        while found := _OPENER_OR_SKIPPED.search(text, at, end):
            at = found.end()
            if not (opener := found["opener"]):
                continue
            display = opener in ("$$", r"\[")
            limit = at + (MAX_DISPLAY_CHARS if display else _MAX_INLINE_CHARS)
            ending = next(
                (mark for mark in _FORMULA_END[opener].finditer(text, at, min(limit, end)) if mark.lastgroup), None
            )
            if ending and ending["closer"]:
                # In a block quote, each further line of the formula begins with the quote's mark.
                line = text[text.rfind("\n", 0, at) + 1 : at]
                body = text[at : ending.start()]
                body = re.sub(r"\n[ \t>]*", "\n", body) if line.lstrip().startswith(">") else body
                if _is_maths(opener, body, line[: -len(opener)][-1:], text[ending.end() : ending.end() + 3]):
                    yield found.start(), LatexFormula(text[found.start() : ending.end()], body.strip(), display)
                    at = ending.end()
            elif growing and not ending and end == len(text) < limit and _may_become_maths(opener, text[at:]):
                yield found.start(), None


def _prose_ranges(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each stretch of text between code blocks."""
    at = 0
    if any(sign in text for sign in ("```", "~~~", "    ", "\t")):
        starts = [0, *accumulate(map(len, re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", text)))]
        for token in _BLOCKS.parse(text):
            if token.map and token.type in ("fence", "code_block"):
                yield at, starts[token.map[0]]
                at = starts[token.map[1]]
    yield at, len(text)


def _is_maths(opener: str, body: str, before: str, after: str) -> bool:
    """Guess whether the text between two delimiters is maths. `before` and `after` are the text just outside them."""
    # A character that Markdown escapes is no sign of LaTeX, as in `\[C:\\Users\\a\_b\]`.
    bare = re.sub(r"\\[^A-Za-z]", " ", body)
    if not re.search(r"\w", bare):
        return False
    has_command = bool(_COMMAND.search(bare))
    has_notation = has_command or bool(_SCRIPT.search(bare))
    has_words = bool(_WORD.search(bare))
    match opener:
        case "$":
            # The second `$` of `$5-$10` or `$HOME/${USER}` begins something, and what is before it is unfinished.
            closer_begins_something = re.match(r"(?!(?:th|st|nd|s)\b)[A-Za-z0-9_{$]|\([a-z]", after)
            looks_like_shell = re.search(r'"|[A-Z]{2}_[A-Z]{2}', bare)
            if closer_begins_something or looks_like_shell:
                return False
            if body != body.strip():
                return body[0] == body[-1] == " " and (has_command or (has_notation and not has_words))
            if re.search(r"(?<![\^\\])[-+*/=:;,~(\[\u2013\u2014]\Z", body) or body[0] in ")],;:/?":
                return False
            return (
                has_command
                or not has_words
                or (has_notation and not re.search(r"[A-Za-z]{2} [A-Za-z]{3}|[A-Z]{4}", bare))
            )
        case "$$":
            return not after.startswith("$") and (has_notation or not has_words or " = " in bare)
        case r"\(":
            return has_notation or not (has_words or (before.isascii() and before.isalnum()))
    if body.startswith("\n") or has_command:
        return True
    return not has_words and (has_notation or bool(re.search(r"\w [-+=<>] \S", bare)))


def _may_become_maths(opener: str, body: str) -> bool:
    return opener != "$" or bool(_COMMAND.search(body)) or not _WORD.search(body)
