"""Writes a formula as MathML that holds nothing but maths."""

import re
from functools import lru_cache
from html import escape, unescape
from xml.etree.ElementTree import Element

from channels.formatting.maths.formulas import Formula

_TAGS = re.compile(
    r"math|m(row|i|n|o|text|space|frac|sqrt|root|style|padded|phantom|enclose|table|tr|td"
    r"|sub|sup|subsup|under|over|underover)"
)
_ATTRIBUTES = re.compile(
    r"display(style)?|mathvariant|stretchy|fence|form|accent(under)?|largeop|movablelimits|notation|linethickness"
    r"|columnalign|width|[lr]space|m(in|ax)size"
)
# A word or a small length, so that no formula can cover the page.
_VALUE = re.compile(r"[a-z -]+|-?\d(\.\d+)?(em|ex|pt|px)?")
# A few macros can expand to millions of signs.
_DEFINES = re.compile(r"\\(def|newcommand|newenvironment|DeclareMathOperator)")


def to_mathml(formula: Formula) -> str:
    """What can't be converted is shown as its source."""
    source = f'<code class="{"formula" if formula.display else ""}">{escape(formula.source)}</code>'
    return _converted(formula.latex, formula.display) or source


@lru_cache(maxsize=256)
def _converted(latex: str, display: bool) -> str | None:
    from latex2mathml.converter import convert_to_element

    if _DEFINES.search(latex):
        return None
    # Of these it lays out only `align`, and numbers that anew in each formula. Browsers break no line outside a table.
    latex = re.sub(r"\\(begin|end)\{(?:aligned|align|split|gathered)\}", r"\\\1{align*}", latex)
    if "\\\\" in latex and "\\begin" not in latex and "\\substack" not in latex:
        latex = rf"\begin{{align*}}{latex}\end{{align*}}"
    try:
        return _rebuilt(convert_to_element(latex, display="block" if display else "inline"))
    except Exception:  # Its errors have no common base, and half-written LaTeX raises built-in ones too.
        return None


def _rebuilt(element: Element) -> str:
    """The library's own output has the text of `\\text{}` unescaped, and attributes such as `href` and `style`."""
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
    return f"<{element.tag}{attributes}>{escape(text)}{''.join(map(_rebuilt, element))}</{element.tag}>"
