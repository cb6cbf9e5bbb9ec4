"""Markdown as HTML that can run no script and load no image."""

import re
import secrets
from collections.abc import Callable
from html import escape

from markdown_it import MarkdownIt

from channels.formatting.maths.formulas import Formula, replace_formulas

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
