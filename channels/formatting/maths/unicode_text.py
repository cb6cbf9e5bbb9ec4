"""Writes a formula in plain Unicode, or declines to where that would change its meaning."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache

from channels.base import Post
from channels.formatting.maths.formulas import POST_KINDS_WITH_MATHS, Formula, replace_formulas


def _pairs(table: str) -> dict[str, str]:
    return {name: sign for name, _, sign in (pair.partition(":") for pair in table.split())}


_MINUS = "\N{MINUS SIGN}"
_RAISED = dict(
    zip(
        f"0123456789+{_MINUS}=()abcdefghijklmnoprstuvwxyzT\N{DOWN TACK}∘'\N{ASTERISK OPERATOR}†",
        "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᵀᵀ°'\N{ASTERISK OPERATOR}†",
        strict=True,
    )
)
_LOWERED = dict(zip(f"0123456789+{_MINUS}=()aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True))
_SCRIPTS = "".join([*_RAISED.values(), *_LOWERED.values()])
_ACCENTS = _pairs(
    "hat:\u0302 widehat:\u0302 bar:\u0304 overline:\u0305 vec:\u20d7 dot:\u0307 ddot:\u0308 tilde:\u0303 not:\u0338"
)
# What pylatexenc lacks, or writes with a sign that is Markdown.
_SIGNS = _pairs(
    "ne:≠ implies:⟹ impliedby:⟸ iff:⟺ gets:← land:∧ lor:\N{LOGICAL OR} neg:¬ lnot:¬ |:‖ Vert:‖ lVert:‖ rVert:‖"
    " lt:< gt:> sim:\N{TILDE OPERATOR} ast:\N{ASTERISK OPERATOR} colon:: {:{ }:} %:% $:$ &:& #:# _:_"
    " setminus:\N{SET MINUS} backslash:\N{SET MINUS} !: displaystyle: textstyle: limits: nolimits: nonumber: notag:"
) | dict.fromkeys([",", ";", ":", " ", "\n", "quad", "qquad"], " ")
_TYPED = {"-": _MINUS, "*": "\N{ASTERISK OPERATOR}", "~": " ", "<": " < ", ">": " > "}
_FUNCTION = re.compile(r"(arc)?(sin|cos|tan|cot|sec|csc)h?|log|ln|lg|exp|lim(sup|inf)?|max|min|sup|inf|det|gcd|Pr|arg")
_SIZE = re.compile(r"left|right|middle|[bB]igg?[lrm]?")
_FENCES = _pairs("matrix:[] bmatrix:[] pmatrix:() vmatrix:|| Vmatrix:‖‖ Bmatrix:{} cases:{}")
_LINES = re.compile(r"(aligned|align|gathered|gather|split|equation)\*?")
_TOKEN = re.compile(r"\\(?:begin|end)\{[\w*]+\}|\\[A-Za-z]+|\\\\(?:\[\d+\w\w\])?|\\.|\s+|.", re.DOTALL)


def text_with_unicode_maths(post: Post, *, growing: bool = False) -> str:
    """For a platform that can't typeset."""
    return formulas_to_unicode(post.text, growing=growing) if post.kind in POST_KINDS_WITH_MATHS else post.text


def formulas_to_unicode(text: str, *, growing: bool = False) -> str:
    """Markdown with each formula approximated, or else left as it is."""
    return replace_formulas(text, _as_markdown, growing=growing)


@lru_cache(maxsize=1024)  # Every draft, and every try at a split, has the same formulas again.
def latex_to_unicode(latex: str) -> str | None:
    try:
        rows = _Reader(latex).rows("")
    except (_UnfaithfulError, RecursionError):
        return None
    lines = (" ".join(line.split()) for cells in rows for line in " ".join(cells).split("\n"))
    return "\n".join(filter(None, lines)) or None


def _as_markdown(formula: Formula) -> str:
    if (text := latex_to_unicode(formula.latex)) is None:
        return formula.source
    # As few escapes as will do, since a pipe shows them. A bar would end a table's cell.
    text = re.sub(r"(?<![^\W_])_|[*~`]|\](?=[(\[:])|&(?=#?\w+;)|^(?:>|[-+#](?= ))", r"\\\g<0>", text, flags=re.M)
    text = text.replace("|", "\N{DIVIDES}")
    return text.replace("\n", "  \n" if "\n" in formula.source else "; ")


class _UnfaithfulError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Piece:
    text: str
    guarded: str = ""
    """Its form where a neighbour could be read as part of it: `1/2`, but `(1/2)x`."""
    fraction: bool = False
    script: bool = False
    name: bool = False


class _Reader:
    """pylatexenc's own reader knows no scripts, writes `a+b/c` for a fraction and drops what it does not know."""

    def __init__(self, latex: str) -> None:
        self._tokens: list[str] = _TOKEN.findall(latex)[::-1]

    def rows(self, closer: str) -> list[list[str]]:
        rows: list[list[list[_Piece]]] = [[[]]]
        while (token := self._tokens.pop() if self._tokens else "") != closer:
            if token.startswith("\\\\"):
                rows.append([[]])
            elif token == "&":
                rows[-1].append([])
            else:
                cell = rows[-1][-1]
                cell.append(piece := self._piece(token))
                # In `2\pi r` the space only ends the command's name.
                ends_name = token[1:].isalpha() and len(piece.text) == 1 and not (cell[1:] and cell[-2].text == " ")
                if ends_name and "".join(self._tokens[-2:-1]).isalnum():
                    self._skip(" ")
        return [cells for row in rows if any(cells := [_joined(cell) for cell in row])]

    def _group(self, closer: str) -> str:
        match self.rows(closer):
            case []:
                return ""
            case [[text]]:
                return text
        raise _UnfaithfulError

    def _next(self) -> str:
        while self._tokens:
            if not (token := self._tokens.pop()).isspace():
                return token
        raise _UnfaithfulError

    def _skip(self, token: str) -> bool:
        return self._tokens[-1:] == [token] and bool(self._tokens.pop())

    def _argument(self) -> str:
        token = self._next()
        return (self._group("}") if token == "{" else self._piece(token).text).strip()

    def _words(self) -> str:
        if self._next() != "{":
            raise _UnfaithfulError
        words = ""
        while not self._skip("}"):
            token = self._tokens.pop() if self._tokens else "{"
            if token in ("{", "$") or (token[0] == "\\" and token[1:] not in (*"%$&#_ ",)):
                raise _UnfaithfulError
            words += " " if token.isspace() else token[-1]
        return words

    def _piece(self, token: str) -> _Piece:
        if token in ("", "}", "\\"):
            raise _UnfaithfulError
        if token == "{":
            text = self._group("}")
            stacked = text[-1:] in _SCRIPTS and self._tokens[-1:] == ["^"]
            return _Piece(f"({text})" if text and (stacked or "/" in text) else text)
        if token in ("^", "_"):
            return _script(token, self._argument())
        if token.startswith("\\begin{"):
            return _Piece(self._environment(token[7:-1]))
        if token.startswith("\\"):
            return self._command(token[1:])
        return _Piece(" " if token.isspace() else _TYPED.get(token, token))

    def _environment(self, name: str) -> str:
        rows = self.rows(f"\\end{{{name}}}")
        if _LINES.fullmatch(name):
            return "\n".join(" ".join(cells) for cells in rows)
        if not (fence := _FENCES.get(name)):
            raise _UnfaithfulError
        return fence[0] + "; ".join(", ".join(cell.rstrip(",") for cell in cells) for cells in rows) + fence[1]

    def _command(self, name: str) -> _Piece:
        match name:
            case "frac" | "dfrac" | "tfrac" | "cfrac":
                above, below = self._argument(), self._argument()
                text = (above if re.fullmatch(r"[\w.∂]+", above) else _unit(above)) + "/" + _unit(below)
                return _Piece(text, f"({text})", fraction=True)
            case "sqrt":
                degree = _script("^", self._group("]")).text if self._skip("[") else ""
                if degree.startswith("^"):
                    raise _UnfaithfulError
                root, under = {"³": "∛", "⁴": "∜"}.get(degree, f" {degree}√" if degree else "√"), self._argument()
                return _Piece(root + (f"({under})" if under[-1:] in _SCRIPTS else _unit(under)), f"{root}({under})")
            case "binom" | "dbinom" | "tbinom":
                return _Piece(f"C({self._argument()}, {self._argument()})")
            case "text" | "textrm" | "textbf" | "textit" | "texttt" | "mbox":
                return _Piece(self._words())
            case "operatorname":
                self._skip("*")
                return _Piece(self._argument(), name=True)
            case "mathrm" | "mathit" | "mathsf" | "mathtt" | "boxed":
                text = self._argument()
                return _Piece(text, f"({text})" if "/" in text else "")
            case "mathbb" | "mathcal" | "mathfrak" | "mathscr" | "mathbf" | "boldsymbol" | "bm":
                font = name if name.startswith("math") else "mathbf"
                return _Piece(re.sub("[A-Za-z]", lambda letter: _sign(font, f"{{{letter[0]}}}"), self._argument()))
            case "pmod":
                return _Piece(f" (mod {self._argument()})")
            case "bmod" | "mod":
                return _Piece(" mod ")
        if name in _ACCENTS:
            if len(under := self._argument()) != 1:
                raise _UnfaithfulError  # A bar over each letter is not a bar over their product.
            return _Piece(unicodedata.normalize("NFC", under + _ACCENTS[name]))
        if _SIZE.fullmatch(name):
            return _Piece("") if (fence := self._next()) == "." else self._piece(fence)
        if _FUNCTION.fullmatch(name):
            return _Piece(name, name=True)
        return _Piece(_SIGNS[name] if name in _SIGNS else _sign(name))


def _script(mark: str, text: str) -> _Piece:
    small, tight = _RAISED if mark == "^" else _LOWERED, text.replace(" ", "")
    if all(character in small for character in tight):
        return _Piece("".join(small[character] for character in tight), script=True)
    return _Piece(mark + (text if len(text) == 1 else f"({text})"), f"{mark}({text})", script=True)


def _unit(text: str) -> str:
    """In parentheses, unless it is one number, one letter, one differential, or in parentheses already."""
    single = re.fullmatch(rf"(?:[\d.]+|[d∂]?[^\W\d]|∞|\([^()]*\))[{_SCRIPTS}]*!?", text)
    return text if single else f"({text})"


def _joined(pieces: list[_Piece]) -> str:
    text = ""
    for at, piece in enumerate(pieces):
        following = next((pieces[n] for n in range(at + 1, len(pieces)) if pieces[n].text.strip()), _Piece(""))
        touches = bool(following.text) and following is pieces[at + 1]
        factor = bool(re.match(r"[\w(\[√∛∜∑∏∫∂∇!/'|‖⟨⌊⌈]", following.text.strip()))
        if piece.script:
            crowded = touches and factor and not following.script
        else:
            crowded = factor or following.script or (piece.fraction and bool(re.search(r"[\w)\]/÷!] *\Z", text[-9:])))
        shown = piece.guarded if crowded and piece.guarded else piece.text
        if piece.fraction and text[-1:].isdecimal() and re.fullmatch(r"\d+/\d+", piece.text) and not factor:
            shown = shown if following.script else f" {piece.text}"  # Three and a half, not three halves.
        if piece.name:
            shown = " " * text[-1:].isalnum() + shown + " " * (following.text[:1].isalnum() and not following.script)
        text += shown
    return text.strip(" ")


@cache
def _sign(name: str, argument: str = "") -> str:
    """Only known commands are remembered, because an unknown one raises."""
    from pylatexenc.latex2text import LatexNodes2Text, get_default_latex_context_db

    known = get_default_latex_context_db()
    if argument:
        return str(LatexNodes2Text(known).latex_to_text(f"\\{name}{argument}"))
    sign = getattr(known.get_macro_spec(name), "simplify_repl", None)
    if not isinstance(sign, str) or not sign.strip() or "%" in sign or "\\" in sign:
        raise _UnfaithfulError
    return sign
