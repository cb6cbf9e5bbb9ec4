"""Converts LaTeX formulas to plain Unicode text. A formula whose meaning would change is left as it is."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache

from channels.base import Post
from channels.formatting.maths.formulas import POST_KINDS_WITH_MATHS, LatexFormula, replace_formulas


def _parse_table(table: str) -> dict[str, str]:
    """Parse `name:value` pairs that are separated by spaces."""
    return {name: sign for name, _, sign in (pair.partition(":") for pair in table.split())}


_MINUS = "\N{MINUS SIGN}"
_SUPERSCRIPTS = dict(
    zip(
        f"0123456789+{_MINUS}=()abcdefghijklmnoprstuvwxyzT\N{DOWN TACK}∘'\N{ASTERISK OPERATOR}†",
        "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᵀᵀ°'\N{ASTERISK OPERATOR}†",
        strict=True,
    )
)
_SUBSCRIPTS = dict(zip(f"0123456789+{_MINUS}=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True))
_SCRIPTS = "".join([*_SUPERSCRIPTS.values(), *_SUBSCRIPTS.values()])
_ACCENTS = _parse_table(
    "hat:\u0302 widehat:\u0302 bar:\u0304 overline:\u0305 vec:\u20d7 dot:\u0307 ddot:\u0308 tilde:\u0303 not:\u0338"
)
# The commands that pylatexenc lacks, or converts to a character that has a meaning in Markdown.
_SYMBOLS = _parse_table(
    "ne:≠ implies:⟹ impliedby:⟸ iff:⟺ gets:← land:∧ lor:\N{LOGICAL OR} neg:¬ lnot:¬ |:‖ Vert:‖ lVert:‖ rVert:‖"
    " lt:< gt:> sim:\N{TILDE OPERATOR} ast:\N{ASTERISK OPERATOR} colon:: {:{ }:} %:% $:$ &:& #:# _:_"
    " setminus:\N{SET MINUS} backslash:\N{SET MINUS} !: displaystyle: textstyle: limits: nolimits: nonumber: notag:"
) | dict.fromkeys([",", ";", ":", " ", "\n", "quad", "qquad"], " ")
_ASCII_REPLACEMENTS = {"-": _MINUS, "*": "\N{ASTERISK OPERATOR}", "~": " ", "<": " < ", ">": " > "}
_FUNCTION = re.compile(r"(arc)?(sin|cos|tan|cot|sec|csc)h?|log|ln|lg|exp|lim(sup|inf)?|max|min|sup|inf|det|gcd|Pr|arg")
_SIZE = re.compile(r"left|right|middle|[bB]igg?[lrm]?")
_FENCES = _parse_table("matrix:[] bmatrix:[] pmatrix:() vmatrix:|| Vmatrix:‖‖ Bmatrix:{} cases:{}")
_MULTILINE_ENVIRONMENT = re.compile(r"(aligned|align|gathered|gather|split|equation)\*?")
_TOKEN = re.compile(r"\\(?:begin|end)\{[\w*]+\}|\\[A-Za-z]+|\\\\(?:\[\d+\w\w\])?|\\.|\s+|.", re.DOTALL)


def text_with_unicode_maths(post: Post, *, growing: bool = False) -> str:
    """Return a post's text for a platform that can't typeset maths. See `replace_formulas` for `growing`."""
    return formulas_to_unicode(post.text, growing=growing) if post.kind in POST_KINDS_WITH_MATHS else post.text


def formulas_to_unicode(text: str, *, growing: bool = False) -> str:
    """Replace each formula in the Markdown that can be converted, and leave the others as they are."""
    return replace_formulas(text, _as_markdown, growing=growing)


@lru_cache(maxsize=1024)  # Every draft, and every attempt at a split, converts the same formulas again.
def latex_to_unicode(latex: str) -> str | None:
    """Return the formula as Unicode text, or None if that would change its meaning."""
    try:
        rows = _LatexParser(latex).rows("")
    except (_NotConvertibleError, RecursionError):
        return None
    lines = (" ".join(line.split()) for cells in rows for line in " ".join(cells).split("\n"))
    return "\n".join(filter(None, lines)) or None


def _as_markdown(formula: LatexFormula) -> str:
    if (text := latex_to_unicode(formula.latex)) is None:
        return formula.source
    # Escape as little as possible, because output to a pipe shows the escapes. A bar would end a table's cell.
    text = re.sub(r"(?<![^\W_])_|[*~`]|\](?=[(\[:])|&(?=#?\w+;)|^(?:>|[-+#](?= ))", r"\\\g<0>", text, flags=re.M)
    text = text.replace("|", "\N{DIVIDES}")
    return text.replace("\n", "  \n" if "\n" in formula.source else "; ")


class _NotConvertibleError(Exception):
    """The formula is malformed, or has no faithful form in plain text."""


@dataclass(frozen=True, slots=True)
class _Term:
    """One converted element of a formula, such as a symbol, a fraction or a superscript."""

    text: str
    unambiguous: str = ""
    """The form to use where a neighbour could be read as part of the term: `1/2`, but `(1/2)x`."""
    fraction: bool = False
    script: bool = False
    name: bool = False
    """Whether the term is a function's name, such as `sin`, which needs spaces around it."""


class _LatexParser:
    """A recursive parser that converts LaTeX as it reads.

    pylatexenc's own converter knows no superscripts, writes a fraction as `a+b/c`, and drops what it does not know.
    """

    def __init__(self, latex: str) -> None:
        self._tokens: list[str] = _TOKEN.findall(latex)[::-1]

    def rows(self, closer: str) -> list[list[str]]:
        """Convert the tokens up to `closer`, and return them as rows of cells."""
        rows: list[list[list[_Term]]] = [[[]]]
        while (token := self._tokens.pop() if self._tokens else "") != closer:
            if token.startswith("\\\\"):
                rows.append([[]])
            elif token == "&":
                rows[-1].append([])
            else:
                cell = rows[-1][-1]
                term = self._term(token)
                cell.append(term)
                # In `2\pi r` the space only ends the command's name.
                ends_name = token[1:].isalpha() and len(term.text) == 1 and not (cell[1:] and cell[-2].text == " ")
                if ends_name and "".join(self._tokens[-2:-1]).isalnum():
                    self._skip(" ")
        return [cells for row in rows if any(cells := [_join_terms(cell) for cell in row])]

    def _group(self, closer: str) -> str:
        match self.rows(closer):
            case []:
                return ""
            case [[text]]:
                return text
        raise _NotConvertibleError

    def _next_token(self) -> str:
        while self._tokens:
            if not (token := self._tokens.pop()).isspace():
                return token
        raise _NotConvertibleError

    def _skip(self, token: str) -> bool:
        """Consume the next token if it is this one, and return whether it was."""
        return self._tokens[-1:] == [token] and bool(self._tokens.pop())

    def _argument(self) -> str:
        token = self._next_token()
        return (self._group("}") if token == "{" else self._term(token).text).strip()

    def _text_argument(self) -> str:
        if self._next_token() != "{":
            raise _NotConvertibleError
        words = ""
        while not self._skip("}"):
            token = self._tokens.pop() if self._tokens else "{"
            if token in ("{", "$") or (token[0] == "\\" and token[1:] not in (*"%$&#_ ",)):
                raise _NotConvertibleError
            words += " " if token.isspace() else token[-1]
        return words

    def _term(self, token: str) -> _Term:
        if token in ("", "}", "\\"):
            raise _NotConvertibleError
        if token == "{":
            text = self._group("}")
            stacked = text[-1:] in _SCRIPTS and self._tokens[-1:] == ["^"]
            return _Term(f"({text})" if text and (stacked or "/" in text) else text)
        if token in ("^", "_"):
            return _script(token, self._argument())
        if token.startswith("\\begin{"):
            return _Term(self._environment(token[7:-1]))
        if token.startswith("\\"):
            return self._command(token[1:])
        return _Term(" " if token.isspace() else _ASCII_REPLACEMENTS.get(token, token))

    def _environment(self, name: str) -> str:
        rows = self.rows(f"\\end{{{name}}}")
        if _MULTILINE_ENVIRONMENT.fullmatch(name):
            return "\n".join(" ".join(cells) for cells in rows)
        if not (fence := _FENCES.get(name)):
            raise _NotConvertibleError
        return fence[0] + "; ".join(", ".join(cell.rstrip(",") for cell in cells) for cells in rows) + fence[1]

    def _command(self, name: str) -> _Term:
        match name:
            case "frac" | "dfrac" | "tfrac" | "cfrac":
                above, below = self._argument(), self._argument()
                text = (above if re.fullmatch(r"[\w.∂]+", above) else _parenthesise(above)) + "/" + _parenthesise(below)
                return _Term(text, f"({text})", fraction=True)
            case "sqrt":
                degree = _script("^", self._group("]")).text if self._skip("[") else ""
                if degree.startswith("^"):
                    raise _NotConvertibleError
                root = {"³": "∛", "⁴": "∜"}.get(degree, f" {degree}√" if degree else "√")
                under = self._argument()
                return _Term(
                    root + (f"({under})" if under[-1:] in _SCRIPTS else _parenthesise(under)), f"{root}({under})"
                )
            case "binom" | "dbinom" | "tbinom":
                return _Term(f"C({self._argument()}, {self._argument()})")
            case "text" | "textrm" | "textbf" | "textit" | "texttt" | "mbox":
                return _Term(self._text_argument())
            case "operatorname":
                self._skip("*")
                return _Term(self._argument(), name=True)
            case "mathrm" | "mathit" | "mathsf" | "mathtt" | "boxed":
                text = self._argument()
                return _Term(text, f"({text})" if "/" in text else "")
            case "mathbb" | "mathcal" | "mathfrak" | "mathscr" | "mathbf" | "boldsymbol" | "bm":
                font = name if name.startswith("math") else "mathbf"
                return _Term(
                    re.sub("[A-Za-z]", lambda letter: _look_up_symbol(font, f"{{{letter[0]}}}"), self._argument())
                )
            case "pmod":
                return _Term(f" (mod {self._argument()})")
            case "bmod" | "mod":
                return _Term(" mod ")
        if name in _ACCENTS:
            if len(under := self._argument()) != 1:
                raise _NotConvertibleError  # A bar over each letter is not a bar over their product.
            return _Term(unicodedata.normalize("NFC", under + _ACCENTS[name]))
        if _SIZE.fullmatch(name):
            return _Term("") if (fence := self._next_token()) == "." else self._term(fence)
        if _FUNCTION.fullmatch(name):
            return _Term(name, name=True)
        return _Term(_SYMBOLS[name] if name in _SYMBOLS else _look_up_symbol(name))


def _script(mark: str, text: str) -> _Term:
    """Convert a superscript (`^`) or a subscript (`_`), with Unicode's small characters if it has all of them."""
    small = _SUPERSCRIPTS if mark == "^" else _SUBSCRIPTS
    unspaced = text.replace(" ", "")
    if all(character in small for character in unspaced):
        return _Term("".join(small[character] for character in unspaced), script=True)
    return _Term(mark + (text if len(text) == 1 else f"({text})"), f"{mark}({text})", script=True)


def _parenthesise(text: str) -> str:
    """Add parentheses, unless the text is one number, one letter, one differential, or has them already."""
    single = re.fullmatch(rf"(?:[\d.]+|[d∂]?[^\W\d]|∞|\([^()]*\))[{_SCRIPTS}]*!?", text)
    return text if single else f"({text})"


def _join_terms(terms: list[_Term]) -> str:
    """Join the terms, and add the parentheses and spaces that keep neighbours from being read as one."""
    text = ""
    for index, term in enumerate(terms):
        following = next((terms[n] for n in range(index + 1, len(terms)) if terms[n].text.strip()), _Term(""))
        touches = bool(following.text) and following is terms[index + 1]
        factor_follows = bool(re.match(r"[\w(\[√∛∜∑∏∫∂∇!/'|‖⟨⌊⌈]", following.text.strip()))
        if term.script:
            is_ambiguous = touches and factor_follows and not following.script
        else:
            is_ambiguous = (
                factor_follows or following.script or (term.fraction and bool(re.search(r"[\w)\]/÷!] *\Z", text[-9:])))
            )
        shown = term.unambiguous if is_ambiguous and term.unambiguous else term.text
        if term.fraction and text[-1:].isdecimal() and re.fullmatch(r"\d+/\d+", term.text) and not factor_follows:
            shown = shown if following.script else f" {term.text}"  # Three and a half, not three halves.
        if term.name:
            shown = " " * text[-1:].isalnum() + shown + " " * (following.text[:1].isalnum() and not following.script)
        text += shown
    return text.strip(" ")


@cache
def _look_up_symbol(name: str, argument: str = "") -> str:
    """Ask pylatexenc for a command's character. An unknown command raises, so only known ones fill the cache."""
    from pylatexenc.latex2text import LatexNodes2Text, get_default_latex_context_db

    known = get_default_latex_context_db()
    if argument:
        return str(LatexNodes2Text(known).latex_to_text(f"\\{name}{argument}"))
    symbol = getattr(known.get_macro_spec(name), "simplify_repl", None)
    if not isinstance(symbol, str) or not symbol.strip() or "%" in symbol or "\\" in symbol:
        raise _NotConvertibleError
    return symbol
