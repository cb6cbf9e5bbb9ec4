"""Markdown as HTML that can run no script and load no image, and with names made into a platform's mentions."""

import re
import secrets
from collections.abc import Callable, Mapping
from html import escape

from markdown_it import MarkdownIt

from channels.maths.finding import Formula, replace_formulas

# With `html` off every tag in the text is escaped, and with no `image` rule a picture is only a link.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)
_STAND_IN = "maths[0-9a-f]{16}"


def to_html(text: str, maths: Callable[[Formula], str] | None = None) -> str:
    """`maths` gives the HTML for a formula. Without it, LaTeX is text like any other."""
    # Markdown would take a formula's `_`, `*` and `\\` for its own, so a word that nobody can guess stands in for it.
    formulas: dict[str, Formula] = {}

    def set_aside(formula: Formula) -> str:
        formulas[word := f"maths{secrets.token_hex(8)}"] = formula
        return word

    html = str(_MARKDOWN.render(replace_formulas(text, set_aside) if maths else text)).strip()
    if not (maths and formulas):
        return html

    def put_back(match: re.Match[str]) -> str:
        if match[0] in formulas:
            return maths(formulas[match[0]])
        # Inside a tag, such as in a link's title, there can be no further tags.
        return re.sub(_STAND_IN, lambda w: escape(formulas[w[0]].source) if w[0] in formulas else w[0], match[0])

    # A displayed formula is a block, and needs neither a paragraph of its own nor a break beside it.
    def unwrap(match: re.Match[str]) -> str:
        word = match[1] or match[2]
        return word if word in formulas and formulas[word].display else match[0]

    html = re.sub(rf"<p>({_STAND_IN})</p>|(?:<br />\n)?({_STAND_IN})(?:<br />\n)?", unwrap, html)
    return re.sub(rf"<code[^>]*>[^<]*|<[^>]*>|{_STAND_IN}", put_back, html)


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
