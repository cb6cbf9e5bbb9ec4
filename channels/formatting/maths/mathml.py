"""Converts a formula to MathML that holds only an allowed set of tags and attributes."""

import re
from functools import lru_cache
from html import escape, unescape
from xml.etree.ElementTree import Element

from channels.formatting.maths.formulas import LatexFormula

_TAGS = re.compile(
    r"math|m(row|i|n|o|text|space|frac|sqrt|root|style|padded|phantom|enclose|table|tr|td"
    r"|sub|sup|subsup|under|over|underover)"
)
_ATTRIBUTES = re.compile(
    r"display(style)?|mathvariant|stretchy|fence|form|accent(under)?|largeop|movablelimits|notation|linethickness"
    r"|columnalign|width|[lr]space|m(in|ax)size"
)
# An attribute's value is a word or a small length, so that no formula can cover the page.
_VALUE = re.compile(r"[a-z -]+|-?\d(\.\d+)?(em|ex|pt|px)?")
# Macros are refused, because a few of them can expand to millions of characters.
_MACRO_DEFINITION = re.compile(r"\\(def|newcommand|newenvironment|DeclareMathOperator)")


def to_mathml(formula: LatexFormula) -> str:
    """Return the formula as MathML, or its source as code if it can't be converted."""
    source = f'<code class="{"formula" if formula.display else ""}">{escape(formula.source)}</code>'
    return _convert(formula.latex, formula.display) or source


@lru_cache(maxsize=256)
def _convert(latex: str, display: bool) -> str | None:
    from latex2mathml.converter import convert_to_element

    if _MACRO_DEFINITION.search(latex):
        return None
    # Of these environments the library lays out only `align`, whose numbers would restart in each formula. Browsers
    # break no line outside a table.
    latex = re.sub(r"\\(begin|end)\{(?:aligned|align|split|gathered)\}", r"\\\1{align*}", latex)
    if "\\\\" in latex and "\\begin" not in latex and "\\substack" not in latex:
        latex = rf"\begin{{align*}}{latex}\end{{align*}}"
    try:
        return _serialise_safely(convert_to_element(latex, display="block" if display else "inline"))
    except Exception:  # The library's errors have no common base, and half-written LaTeX raises built-in ones too.
        return None


def _serialise_safely(element: Element) -> str:
    """Write the element as HTML.

    The library's own output leaves the content of `\\text{}` unescaped, and keeps attributes such as `href` and
    `style`.
    """
    text = unescape(element.text or "")
    if not _TAGS.fullmatch(element.tag) or re.match(r"\\[A-Za-z]", text):
        raise ValueError("an unknown tag or command")
    if len(element) != {"mfrac": 2, "mroot": 2, "msub": 2, "msup": 2, "msubsup": 3}.get(element.tag, len(element)):
        raise ValueError("an argument is missing")
    attributes = "".join(
        f' {name}="{value}"'
        for name, value in element.attrib.items()
        if _ATTRIBUTES.fullmatch(name) and _VALUE.fullmatch(value)
    )
    return f"<{element.tag}{attributes}>{escape(text)}{''.join(map(_serialise_safely, element))}</{element.tag}>"
