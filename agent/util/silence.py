"""Recognises the `[SILENT]` mark, with which a model says that it has nothing to post, in its many spellings."""

import re
import unicodedata

SILENT_MARK = "[SILENT]"

_WORD = r"(?:(?:stay(?:ing)?|remain(?:ing)?)[ _-]?)?(?:silent|slient|silence|s i l e n t)|no_(?:reply|response)"
_OPENING = r"(?:\\?[\[<{【]){1,2}"
_CLOSING = r"(?:\\?[\]>}】]){1,2}"
_DECORATION = "[*_`~\"'“”‘’]{0,3}"  # noqa: RUF001
_BRACKETED = (
    rf"{_DECORATION}{_OPENING}[ /*_]{{0,3}}(?:{_WORD})[ /*_.]{{0,3}}{_CLOSING}{_DECORATION}[.!。]?{_DECORATION}"
)
_ALONE_IN_LINE = re.compile(rf"[\s>#-]{{0,8}}{_BRACKETED}\s*", re.I)
# Next to a sentence only the exact mark counts, since a sentence may end in "(silent)". In backticks it is a quote.
_IN_SENTENCE = r"[*_]{0,2}\[SILENT\][*_]{0,2}"
_AT_START = re.compile(rf"\A{_IN_SENTENCE}(?: ?[:.—-] | (?=[A-Z(]))")
_AT_END = re.compile(rf"(?<=[.!。]) {_IN_SENTENCE}\.?\Z")
# "No response" counts only in brackets. Without them it could be the finding of a health check.
_ANY_SPELLING = re.compile(rf"(?<![^\W_])(?:{_WORD})(?![^\W_])|\[no[ -]?(?:reply|response)\]", re.I)
_FENCE = re.compile(r"\s*(```|~~~)")
_ALL_FENCED = re.compile(r"\A```\w*\n(.*)\n```\Z", re.S)
_NO_NEWS = re.compile(
    r"(?:(?:answer|response|reply|output|result|status|final|there (?:is|are|s)"
    r"|nothing(?: new)?(?: (?:to|worth) (?:report|tell|say|add|post|mention)\w*)?"
    r"|no (?:new )?(?:news|updates?|changes?|alerts?|issues?|problems?|errors?|failures?|incidents?|action)"
    r"|(?:all|everything)(?: checks| systems)?(?: is| are| looks)? (?:good|clear|fine|ok|well|normal|healthy|passed)"
    r"|to report|needed|required|found|detected|today|so|and) )*"
)
_MAX_SILENT_CHARS = 200


def is_silent(answer: str) -> bool:
    """Whether an answer holds no news: it is empty, or the mark alone, or the mark with a stock phrase."""
    rest = without_mark(answer).strip()
    if not rest:
        return True
    if len(rest) > _MAX_SILENT_CHARS:
        return False
    text = _ALL_FENCED.sub(r"\1", _normalise(answer).strip())
    text, marks = _ANY_SPELLING.subn(" ", text)
    words = "".join(f"{word} " for word in re.findall(r"[^\W_]+", text.lower()))
    return bool(marks and _NO_NEWS.fullmatch(words))


def without_mark(answer: str) -> str:
    """Remove each bracketed mark that stands apart from the answer's sentences. Code blocks are left unchanged."""
    kept = []
    in_code = False
    for line in answer.split("\n"):
        in_code ^= bool(_FENCE.match(line))
        if in_code or len(line) > _MAX_SILENT_CHARS or not _ALONE_IN_LINE.fullmatch(_normalise(line)):
            kept.append(line)
    rest = _AT_END.sub("", _AT_START.sub("", "\n".join(kept).strip()))
    return answer if rest == answer.strip() else rest


def _normalise(text: str) -> str:
    """Replace full-width letters with plain ones, and remove invisible characters."""
    return "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
