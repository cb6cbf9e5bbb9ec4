"""Turns names such as `@Ana` into a platform's mentions, where they stand in Markdown's prose."""

import re
from collections.abc import Mapping

from channels.formatting.code_spans import replace_by_context

_LINK = r"\[[^\[\]\n]*\]\([^)\n]*\)|\b\w+://[^\s`]+"
MAX_LINKED_NAMES = 10


def link_names(text: str, links: Mapping[str, str]) -> tuple[str, list[str]]:
    """Replace the first occurrence of each name outside code and links. Return the text and the names replaced."""
    spellings = {form: name for name in links for form in (name, escape_name(name)) if form in text}
    if not spellings:
        return text, []
    found: list[str] = []

    def link(match: re.Match[str]) -> str:
        name = spellings.get(match["name"])
        if name is None or name in found or len(found) == MAX_LINKED_NAMES:
            return match[0]
        found.append(name)
        return links[name]

    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    pattern = re.compile(rf"{_LINK}|(?<![\w/;<])(?P<name>{longest_first})(?![\w-]|/\w)")
    return replace_by_context(pattern, text, in_prose=link), found


def escape_name(text: str) -> str:
    """Escape the characters of a name that Markdown would interpret."""
    return re.sub(r"([\\`*_\[\]~|])", r"\\\1", text)
