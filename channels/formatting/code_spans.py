"""Finds which matches of a pattern are inside Markdown code, so that code can be left exactly as it is."""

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
    pattern: re.Pattern[str], text: str, *, in_prose: Replacement, in_code: Replacement = lambda match: match[0]
) -> str:
    """Work like `pattern.sub`, with one replacement for matches that begin in code and another for the rest."""
    starts = _starts_in_code(_parse_marked(pattern, text))
    return pattern.sub(lambda match: (in_code if match.start() in starts else in_prose)(match), text)


def split_by_code_matches(pattern: re.Pattern[str], text: str) -> list[tuple[str, bool]]:
    """Split the text between top-level blocks. Each part comes with whether the pattern occurs in its code."""
    tokens = _parse_marked(pattern, text)
    if not _starts_in_code(tokens):
        return [(text, False)]
    lines = re.split(r"\r\n?|\n", text)
    block_starts = [number for number, token in enumerate(tokens) if token.level == 0 and token.map]
    cuts: list[tuple[int, bool]] = []
    for first, end in pairwise([*block_starts, len(tokens)]):
        occurs = bool(_starts_in_code(tokens[first:end]))
        if not cuts:
            cuts.append((0, occurs))
        elif cuts[-1][1] != occurs:
            first_line = (tokens[first].map or [0])[0]
            cuts.append((first_line, occurs))
    definitions = _link_definitions(text)
    return [
        (_with_definitions("\n".join(lines[start:end]), definitions), occurs)
        for (start, occurs), (end, _) in pairwise([*cuts, (len(lines), False)])
    ]


def _link_definitions(text: str) -> dict[str, str]:
    """Return the address of each reference link that the text defines, by its label."""
    environment: dict[str, dict[str, dict[str, str]]] = {}
    if "]:" in text:
        PARSER.parse(text, environment)
    return {label: reference["href"] for label, reference in environment.get("references", {}).items()}


def _with_definitions(part: str, definitions: dict[str, str]) -> str:
    """Add the link definitions that a part uses but does not hold, because each part is rendered by itself."""
    own, normalised = _link_definitions(part), normalizeReference(part)
    needed = [label for label in definitions if label not in own and f"[{label}]" in normalised]
    return "".join(f"[{label}]: {definitions[label] or '<>'}\n\n" for label in needed) + part


def _parse_marked(pattern: re.Pattern[str], text: str) -> list[Token]:
    """Parse the text with each match's offset written in after its first character, as the parser gives no offsets."""
    if not (pattern.search(text) and any(opener in text for opener in ("`", "~~~", "    ", "\t"))):
        return []
    unmarked = text.replace(_MARK, "\ue001")
    return PARSER.parse(
        pattern.sub(lambda match: f"{match[0][0]}{_MARK}{match.start()}{_MARK}{match[0][1:]}", unmarked)
    )


def _starts_in_code(tokens: Sequence[Token]) -> set[int]:
    """Return the offsets of the marked matches that ended up in code."""
    found = {int(start) for token in tokens if token.type in _CODE for start in _MARKED.findall(token.content)}
    return found.union(*(_starts_in_code(token.children) for token in tokens if token.children))
