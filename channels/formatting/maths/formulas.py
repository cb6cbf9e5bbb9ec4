"""Finds the formulas in Markdown, and tells them from money, shell variables and escaped brackets."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from markdown_it import MarkdownIt

POST_KINDS_WITH_MATHS = ("reply", "question")
"""The posts that have maths. A prompt must show exactly what will run, and a notice is not the model's."""
MAX_DISPLAY_CHARS = 2000
_MAX_INLINE_CHARS = 400

_BLOCKS = MarkdownIt("commonmark", {"html": False}).disable("inline")
_CLOSERS = {"$$": "$$", "$": "$", r"\[": r"\]", r"\(": r"\)"}
_STOP = re.compile(
    r"""(?P<opener>\\[\[(] | (?<![$A-Za-z0-9])\$\$?(?!\$))
    | \\.
    | (?P<ticks>`+)(?!`)(?:(?:[^`\n]++|`++|\n(?![ \t]*\n))*?(?P=ticks)(?!`))?
    | \]\([^\s()]*\)
    | (?:://|\bwww\.|\bmailto:)[^\s<>]*
    """,
    re.VERBOSE,
)
_ENDS_THE_SEARCH = r"`|://|\n[ \t>]*\n"
_END = {
    opener: re.compile(rf"(?P<closer>{re.escape(closer)})|(?P<never>{_ENDS_THE_SEARCH}|{never})|\\.")
    for (opener, closer), never in zip(_CLOSERS.items(), (r"\$(?!\Z)", r"\n", r"\\\[", r"\\\("), strict=True)
}
_COMMAND = re.compile(r"\\[A-Za-z]{2}")
_SCRIPT = re.compile(r"[\w)}\]|]\^[\w{(+*-]|(?<![A-Za-z]{2})_[A-Za-z0-9](?![A-Za-z]{2})|_\{")
_WORD = re.compile(
    r"(?<![A-Za-z])(?!(?:sin|cos|tan|log|exp|max|min|mod|gcd|det|[A-Z]{3})\b)(?:[A-Za-z]{3,}|(?:or|to|vs|in|is)\b)"
    r"|[^\x00-\u03ff\u2000-\u2bff]"
)


@dataclass(frozen=True, slots=True)
class Formula:
    source: str
    """As it was written, with its delimiters."""
    latex: str
    display: bool


def replace_formulas(text: str, shown: Callable[[Formula], str], *, growing: bool = False) -> str:
    """With `growing` the result stops short of a formula that is still being written, so it can be appended to."""
    if "$" not in text and "\\(" not in text and "\\[" not in text:
        return text
    done: list[str] = []
    at = 0
    for start, formula in _formulas(text, growing):
        if formula is None:
            return ("".join(done) + text[at:start]).rstrip()
        done += [text[at:start], shown(formula)]
        at = start + len(formula.source)
    return "".join(done) + text[at:]


def _formulas(text: str, growing: bool) -> Iterator[tuple[int, Formula | None]]:
    for at, end in _prose(text):
        while stop := _STOP.search(text, at, end):
            at = stop.end()
            if not (opener := stop["opener"]):
                continue
            display = opener in ("$$", r"\[")
            reach = at + (MAX_DISPLAY_CHARS if display else _MAX_INLINE_CHARS)
            last = next((mark for mark in _END[opener].finditer(text, at, min(reach, end)) if mark.lastgroup), None)
            if last and last["closer"]:
                # In a quotation, each further line begins with its mark.
                line = text[text.rfind("\n", 0, at) + 1 : at]
                body = text[at : last.start()]
                body = re.sub(r"\n[ \t>]*", "\n", body) if line.lstrip().startswith(">") else body
                if _is_maths(opener, body, line[: -len(opener)][-1:], text[last.end() : last.end() + 3]):
                    yield stop.start(), Formula(text[stop.start() : last.end()], body.strip(), display)
                    at = last.end()
            elif growing and not last and end == len(text) < reach and _may_become_maths(opener, text[at:]):
                yield stop.start(), None


def _prose(text: str) -> Iterator[tuple[int, int]]:
    """The stretches between code blocks."""
    at = 0
    if any(sign in text for sign in ("```", "~~~", "    ", "\t")):
        starts = [0, *accumulate(map(len, re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", text)))]
        for token in _BLOCKS.parse(text):
            if token.map and token.type in ("fence", "code_block"):
                yield at, starts[token.map[0]]
                at = starts[token.map[1]]
    yield at, len(text)


def _is_maths(opener: str, body: str, before: str, after: str) -> bool:
    # What Markdown's own escapes hide is no sign of LaTeX, as in `\[C:\\Users\\a\_b\]`.
    bare = re.sub(r"\\[^A-Za-z]", " ", body)
    if not re.search(r"\w", bare):
        return False
    command = bool(_COMMAND.search(bare))
    marked, wordy = command or bool(_SCRIPT.search(bare)), bool(_WORD.search(bare))
    match opener:
        case "$":
            # The second `$` of `$5-$10` or `$HOME/${USER}` begins something, and what is before it is unfinished.
            if re.match(r"(?!(?:th|st|nd|s)\b)[A-Za-z0-9_{$]|\([a-z]", after) or re.search(
                r'"|[A-Z]{2}_[A-Z]{2}', bare
            ):
                return False
            if body != body.strip():
                return body[0] == body[-1] == " " and (command or (marked and not wordy))
            if re.search(r"(?<![\^\\])[-+*/=:;,~(\[\u2013\u2014]\Z", body) or body[0] in ")],;:/?":
                return False
            return command or not wordy or (marked and not re.search(r"[A-Za-z]{2} [A-Za-z]{3}|[A-Z]{4}", bare))
        case "$$":
            return not after.startswith("$") and (marked or not wordy or " = " in bare)
        case r"\(":
            return marked or not (wordy or (before.isascii() and before.isalnum()))
    if body.startswith("\n") or command:
        return True
    return not wordy and (marked or bool(re.search(r"\w [-+=<>] \S", bare)))


def _may_become_maths(opener: str, body: str) -> bool:
    return opener != "$" or bool(_COMMAND.search(body)) or not _WORD.search(body)
