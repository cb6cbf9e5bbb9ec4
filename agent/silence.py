"""The mark with which a model says that it has nothing to post, in the ways that models spell it."""

import re
import unicodedata

MARK = "[SILENT]"

_WORD = r"(?:(?:stay(?:ing)?|remain(?:ing)?)[ _-]?)?(?:silent|slient|silence|s i l e n t)|no_(?:reply|response)"
_OPENING, _CLOSING = r"(?:\\?[\[<{【]){1,2}", r"(?:\\?[\]>}】]){1,2}"
_TRIM = "[*_`~\"'“”‘’]{0,3}"  # noqa: RUF001
_BRACKETED = rf"{_TRIM}{_OPENING}[ /*_]{{0,3}}(?:{_WORD})[ /*_.]{{0,3}}{_CLOSING}{_TRIM}[.!。]?{_TRIM}"
_ALONE_IN_LINE = re.compile(rf"[\s>#-]{{0,8}}{_BRACKETED}\s*", re.I)
# Only the mark as it is asked for, since a sentence may well end in "(silent)". In backticks it is being quoted.
_IN_SENTENCE = r"[*_]{0,2}\[SILENT\][*_]{0,2}"
_AT_START = re.compile(rf"\A{_IN_SENTENCE}(?: ?[:.—-] | (?=[A-Z(]))")
_AT_END = re.compile(rf"(?<=[.!。]) {_IN_SENTENCE}\.?\Z")
# Without its brackets, "No response" could be what a check has found.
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
_LONGEST_SILENT_ANSWER = 200


def is_silent(answer: str) -> bool:
    """Whether the answer of a model that may stay silent holds no news: only the mark, or with a stock phrase."""
    if not (rest := without_mark(answer).strip()):
        return True
    if len(rest) > _LONGEST_SILENT_ANSWER:
        return False
    text = _ALL_FENCED.sub(r"\1", _normalised(answer).strip())
    text, marks = _ANY_SPELLING.subn(" ", text)
    words = "".join(f"{word} " for word in re.findall(r"[^\W_]+", text.lower()))
    return bool(marks and _NO_NEWS.fullmatch(words))


def without_mark(answer: str) -> str:
    """The answer without a bracketed mark that stands apart from its sentences. Code blocks stay as they are."""
    kept, in_code = [], False
    for line in answer.split("\n"):
        in_code ^= bool(_FENCE.match(line))
        if in_code or len(line) > _LONGEST_SILENT_ANSWER or not _ALONE_IN_LINE.fullmatch(_normalised(line)):
            kept.append(line)
    rest = _AT_END.sub("", _AT_START.sub("", "\n".join(kept).strip()))
    return answer if rest == answer.strip() else rest


def _normalised(text: str) -> str:
    """With plain letters for full-width ones, and without invisible characters."""
    return "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
