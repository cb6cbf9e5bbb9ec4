"""Renders Markdown as HTML that can run no script and load no image."""

import re
import secrets
from collections.abc import Callable
from html import escape

from markdown_it import MarkdownIt

from channels.formatting.maths.formulas import LatexFormula, replace_formulas

# With `html` off every tag in the text is escaped, and without the `image` rule a picture is only a link.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)
_PLACEHOLDER = "maths[0-9a-f]{16}"


def to_html(text: str, maths: Callable[[LatexFormula], str] | None = None) -> str:
    """Render Markdown. `maths` returns the HTML for a formula; without it, LaTeX is ordinary text."""
    # Markdown would interpret a formula's `_`, `*` and `\\`, so an unguessable placeholder stands in for each formula.
    formulas: dict[str, LatexFormula] = {}

    def to_placeholder(formula: LatexFormula) -> str:
        placeholder = f"maths{secrets.token_hex(8)}"
        formulas[placeholder] = formula
        return placeholder

    html = str(_MARKDOWN.render(replace_formulas(text, to_placeholder) if maths else text)).strip()
    if not (maths and formulas):
        return html

    def unwrap_displayed(match: re.Match[str]) -> str:
        # A displayed formula is a block, and needs neither a paragraph of its own nor a break beside it.
        placeholder = match[1] or match[2]
        return placeholder if placeholder in formulas and formulas[placeholder].display else match[0]

    def restore_source(match: re.Match[str]) -> str:
        return escape(formulas[match[0]].source) if match[0] in formulas else match[0]

    def restore(match: re.Match[str]) -> str:
        if match[0] in formulas:
            return maths(formulas[match[0]])
        # Inside a tag, such as in a link's title, there can be no further tags.
        return re.sub(_PLACEHOLDER, restore_source, match[0])

    html = re.sub(rf"<p>({_PLACEHOLDER})</p>|(?:<br />\n)?({_PLACEHOLDER})(?:<br />\n)?", unwrap_displayed, html)
    return re.sub(rf"<code[^>]*>[^<]*|<[^>]*>|{_PLACEHOLDER}", restore, html)
