"""Turns text into search terms that both databases treat alike, whatever their locale."""

import re
import unicodedata
from collections.abc import Iterator

MAX_INDEXED_CHARS = 20_000
MAX_QUERY_TERMS = 32
_LONGEST_WORD = 64

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts in which no space separates a word from its neighbours or
# from its endings.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_RUNS = re.compile(f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)")
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a about an and are as at be by did do does for from how i in is it me my of on or our that the this to was"
        " we what when where which who with you"
        " am any been both but can could each every get had has have if instead into its let m need one s several"
        " should so some still t tell than their them then there these they those too want were whether whom why"
        " will would your",
    )
)


def index_terms(text: str) -> list[str]:
    """Return the terms under which a text is indexed.

    A run in an unspaced script is indexed by its characters and their pairs, so that a word of any length finds it.
    """
    found: list[str] = []
    for run, word in _split(text[:MAX_INDEXED_CHARS]):
        found += [*run, *_pairs(run)] if run else [word]
    return [_as_ascii(term) for term in found]


def query_terms(query: str) -> list[str]:
    return list(weighted_query_terms(query))


def weighted_query_terms(query: str) -> dict[str, float]:
    """Return a query's terms, each with the likelihood that it is a meaningful word."""
    words: list[str] = []
    for run, word in _split(query[:2000]):
        words += _pairs(run) or [run or word]
    meaningful = [word for word in words if word not in _STOP_WORDS] or words
    distinct = list(dict.fromkeys(meaningful))
    return {_as_ascii(word): _weight(word) for word in distinct[:MAX_QUERY_TERMS]}


def _weight(term: str) -> float:
    if re.search("[\u3040-\u309f]", term):
        return 0.05  # A pair with hiragana is mostly grammar.
    if re.match(f"[{_UNSPACED}]", term):
        return 0.5  # Every second pair straddles two words.
    return 1


def _split(text: str) -> Iterator[tuple[str, str]]:
    """Split a text into (unspaced run, word) pairs. In each pair, one of the two is empty."""
    if text.isascii():
        return (("", word) for word in re.findall("[a-z0-9]+", text.lower()))
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    return iter(_RUNS.findall("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text)))


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


def _as_ascii(word: str) -> str:
    """Spell a word in ASCII. The trailing digit stops a stemmer from treating the hex as English."""
    word = word[:_LONGEST_WORD]
    return word if word.isascii() else f"u{word.encode().hex()}0"
