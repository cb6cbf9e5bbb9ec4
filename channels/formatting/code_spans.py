"""Tells which matches of a pattern are inside Markdown's code, so that code can be left exactly as it is."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.common.utils import normalizeReference
from markdown_it.token import Token

PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_CODE = ("fence", "code_block", "code_inline")
_MARK = "\ue000"
_MARKED = re.compile(rf"{_MARK}(\d+){_MARK}")

Replacement = Callable[[re.Match[str]], str]


def replace_by_context(
    pattern: re.Pattern[str], text: str, *, in_prose: Replacement, in_code: Replacement = lambda found: found[0]
) -> str:
    """Like `pattern.sub`, with one replacement for the matches that begin in code and another for the rest."""
    starts = _starts_in_code(_parse_marked(pattern, text))
    return pattern.sub(lambda found: (in_code if found.start() in starts else in_prose)(found), text)


def split_by_code_matches(pattern: re.Pattern[str], text: str) -> list[tuple[str, bool]]:
    """The text, cut between top-level blocks into parts. Each comes with whether the pattern occurs in its code."""
    tokens = _parse_marked(pattern, text)
    if not _starts_in_code(tokens):
        return [(text, False)]
    lines = re.split(r"\r\n?|\n", text)
    openers = [number for number, token in enumerate(tokens) if token.level == 0 and token.map]
    cuts: list[tuple[int, bool]] = []
    for first, end in pairwise([*openers, len(tokens)]):
        occurs = bool(_starts_in_code(tokens[first:end]))
        if not cuts or cuts[-1][1] != occurs:
            cuts.append(((tokens[first].map or [0])[0] if cuts else 0, occurs))
    defined = _link_definitions(text)
    return [
        (_with_definitions("\n".join(lines[start:end]), defined), occurs)
        for (start, occurs), (end, _) in pairwise([*cuts, (len(lines), False)])
    ]


def _link_definitions(text: str) -> dict[str, str]:
    """The address for each label of a reference link."""
    found: dict[str, dict[str, dict[str, str]]] = {}
    if "]:" in text:
        PARSER.parse(text, found)
    return {label: each["href"] for label, each in found.get("references", {}).items()}


def _with_definitions(part: str, defined: dict[str, str]) -> str:
    """A part is rendered by itself, so it needs the definitions of its links that are in other parts."""
    own, normalised = _link_definitions(part), normalizeReference(part)
    needed = [label for label in defined if label not in own and f"[{label}]" in normalised]
    return "".join(f"[{label}]: {defined[label] or '<>'}\n\n" for label in needed) + part


def _parse_marked(pattern: re.Pattern[str], text: str) -> list[Token]:
    """The parser gives no offsets, so each match carries its own in a mark after its first character."""
    if not (pattern.search(text) and any(each in text for each in ("`", "~~~", "    ", "\t"))):
        return []
    unmarked = text.replace(_MARK, "\ue001")
    return PARSER.parse(
        pattern.sub(lambda found: f"{found[0][0]}{_MARK}{found.start()}{_MARK}{found[0][1:]}", unmarked)
    )


def _starts_in_code(tokens: Sequence[Token]) -> set[int]:
    found = {int(start) for token in tokens if token.type in _CODE for start in _MARKED.findall(token.content)}
    return found.union(*(_starts_in_code(token.children) for token in tokens if token.children))
