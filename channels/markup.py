"""Markdown as HTML that can run no script and load no image, and with names made into a platform's mentions."""

import re
from collections.abc import Mapping

from markdown_it import MarkdownIt

# With `html` off every tag in the text is escaped, and with no `image` rule a picture is only a link.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)


def to_html(text: str) -> str:
    return str(_MARKDOWN.render(text)).strip()


_NOT_PROSE = (
    r"(?P<fence>`{3,}|~{3,})[\s\S]*?(?:(?P=fence)|\Z)|(?P<ticks>`{1,2})[^\n]*?(?P=ticks)"
    r"|\[[^\[\]\n]*\]\([^)\n]*\)|\b\w+://\S+"
)
MOST_LINKED = 10


def link_names(text: str, links: Mapping[str, str]) -> tuple[str, list[str]]:
    """Replace each name, such as `@Ana`, where it first stands in prose. Also gives the names that were found."""
    spellings = {form: name for name in links for form in (name, escaped(name)) if form in text}
    if not spellings:
        return text, []
    found: list[str] = []

    def link(match: re.Match[str]) -> str:
        name = spellings.get(match["name"])
        if name is None or name in found or len(found) == MOST_LINKED:
            return match[0]
        found.append(name)
        return links[name]

    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(rf"{_NOT_PROSE}|(?<![\w/;<])(?P<name>{longest_first})(?![\w-])", link, text), found


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]~|])", r"\\\1", text)
