"""Recognises the words of a deleted text where a model or a tool has repeated them.

Texts are compared as runs of letters and digits, in any letter case, so quoting, escaping and markup hide nothing.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from storage.deletion.markers import BLANK

Run = tuple[str, ...]
"""Words that follow one another."""

PHRASE_WORDS, PHRASE_BYTES = 6, 28
"""A phrase this long is taken for a quote. People and models share shorter ones by chance."""
WHOLE_WORDS, WHOLE_BYTES = 3, 12
"""A text that is shorter than a phrase is recognised only as a whole, and only from this length on."""
WORD_CHARS = 6
MAX_CHARS = 200_000
"""Phrases are taken from this much of a long text."""

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_IDEOGRAPH}]|[^\W_{_IDEOGRAPH}]+")
_ESCAPE = re.compile(r"\\[ntr]|%(?:25)?[0-7][0-9A-F]")
_TOKEN = re.compile(rf"""[^\s"'`<>()\[\]{{}},;|{_IDEOGRAPH}]+""")
_LABELLED = re.compile(
    r"(?:pass(?:word|phrase|code|wd)|pwd?|pin|secret|token|key)\b\W{0,3}(?:is|was|:|=)[\s\"'`*]+([^\s\"'`]{4,})", re.I
)
_PASSPHRASE = re.compile(r"[^\W_]{4,}(?:-[^\W_]{4,}){2,}")


@dataclass(frozen=True)
class Telltales:
    """What gives a copy of a text away."""

    secrets: frozenset[Run] = frozenset()
    """What looks like a key, a password or an id."""
    phrases: frozenset[Run] = frozenset()
    words: frozenset[Run] = frozenset()
    """Longer words. They count only in a call's arguments, where a plain word may be a password."""
    names: frozenset[Run] = frozenset()
    """Long words with no digit, such as `requirements.txt`. Each is blanked, but makes nothing count as a copy."""

    @classmethod
    def of(cls, *texts: str) -> "Telltales":
        tokens = {token for text in texts for token in _tokens_in(text)}
        labelled = {token for text in texts for token in _LABELLED.findall(text)}
        secrets = map(_words, labelled | set(filter(_looks_secret, tokens)))
        lists = [_words(text[:MAX_CHARS]) for text in texts]
        return cls(
            frozenset(filter(None, secrets)),
            frozenset(phrase for words in lists for phrase in _phrases(words)),
            frozenset((word,) for words in lists for word in words if len(word) >= WORD_CHARS),
            frozenset(filter(None, map(_words, filter(_is_long_name, tokens)))),
        )

    def __bool__(self) -> bool:
        return bool(self.secrets or self.phrases or self.words or self.names)

    def __or__(self, other: "Telltales") -> "Telltales":
        return Telltales(
            self.secrets | other.secrets,
            self.phrases | other.phrases,
            self.words | other.words,
            self.names | other.names,
        )

    @property
    def quotes(self) -> "Telltales":
        """Without the plain words, of which a long text or another thread's message has too many."""
        return replace(self, words=frozenset())

    def without(self, text: str) -> "Telltales":
        """Without whatever this other text has too, and so does not tell of the deleted text alone."""
        if not (shared := {run for run, _, _ in self._all.found_in(text)}):
            return self
        return Telltales(self.secrets - shared, self.phrases - shared, self.words - shared, self.names - shared)

    def has_secret(self, text: str) -> bool:
        return any(self._secrets.found_in(text))

    def is_quoted_in(self, text: str) -> bool:
        return any(self._quotes.found_in(text))

    def removed_from(self, text: str, *, words: bool = False) -> str:
        """The text with a blank for each secret, phrase and name, and perhaps for each longer word."""
        kept, at = list[str](), 0
        for _, start, end in (self._all if words else self._blanked).found_in(text):
            if start > at or not kept:
                kept += [text[at:start], BLANK]
            at = max(at, end)
        return "".join([*kept, text[at:]])

    @cached_property
    def _secrets(self) -> "_Finder":
        return _Finder(self.secrets)

    @cached_property
    def _quotes(self) -> "_Finder":
        return _Finder(self.secrets | self.phrases)

    @cached_property
    def _blanked(self) -> "_Finder":
        return _Finder(self.secrets | self.phrases | self.names)

    @cached_property
    def _all(self) -> "_Finder":
        return _Finder(self.secrets | self.phrases | self.names | self.words)


def removes_words(before: str, after: str) -> bool:
    return not set(_words(before)) <= set(_words(after))


class _Finder:
    """Finds any of many runs of words in a text."""

    def __init__(self, runs: frozenset[Run]) -> None:
        self._runs = runs
        self._lengths: dict[str, set[int]] = {}
        for run in runs:
            self._lengths.setdefault(run[0], set()).add(len(run))
        self._longest_words = {max(run, key=len) for run in runs}

    def found_in(self, text: str) -> Iterator[tuple[Run, int, int]]:
        """Each run that the text has, with its start and its end, in the order of the starts."""
        # Most texts have none, and this look is far quicker than splitting them.
        if len(self._longest_words) <= 100 and not any(map(text.casefold().__contains__, self._longest_words)):
            return
        matches = list(_WORD.finditer(_unescaped(text)))
        words = tuple(each[0].casefold() for each in matches)
        for index, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                if len(run := words[index : index + length]) == length and run in self._runs:
                    yield run, matches[index].start(), matches[index + length - 1].end()


def _unescaped(text: str) -> str:
    """With spaces for the escapes that would stick to the next word, so that every position stays as it is."""
    return _ESCAPE.sub(lambda found: " " * len(found[0]), text)


def _words(text: str) -> Run:
    return tuple(word.casefold() for word in _WORD.findall(_unescaped(text)))


def _tokens_in(text: str) -> Iterable[str]:
    for token in set(_TOKEN.findall(text)):
        for part in {token, *re.split(r"[=:/?&@]", token), *_WORD.findall(token)}:
            yield part.strip(".:!?*_-~")


def _looks_secret(token: str) -> bool:
    digits = sum(map(str.isdigit, token))
    if len(token) < WORD_CHARS or re.fullmatch(r"\d{4}-\d\d-\d\d|[\d:.]{1,8}(?<=[:.]\d\d)", token):
        return False  # Dates and times of day are everybody's.
    if digits:
        return digits >= WORD_CHARS or digits < len(token) - token.count(".")
    return bool(_PASSPHRASE.fullmatch(token)) or min(sum(map(str.isupper, token)), sum(map(str.islower, token))) >= 5


def _is_long_name(token: str) -> bool:
    odd = len(_WORD.findall(token)) > 1 or not (token.islower() or token.istitle())
    return len(token) >= (12 if odd else 20)


def _phrases(words: Run) -> Iterator[Run]:
    def size(run: Run) -> int:
        return len("".join(run).encode(errors="replace"))

    if len(words) >= WHOLE_WORDS and size(words) >= WHOLE_BYTES and len(words) <= 2 * PHRASE_WORDS:
        yield words
    for start in range(len(words) - PHRASE_WORDS + 1):
        ends = range(start + PHRASE_WORDS, min(start + PHRASE_BYTES, len(words)) + 1)
        if end := next((end for end in ends if size(words[start:end]) >= PHRASE_BYTES), None):
            yield words[start:end]
