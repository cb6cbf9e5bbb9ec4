"""Recognises the words of a deleted text where a model or a tool has repeated them.

Texts are compared as sequences of words made of letters and digits, in any letter case, so that quoting, escaping and
markup hide nothing.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from storage.deletion.markers import BLANK

WordSequence = tuple[str, ...]
"""Consecutive words, case-folded."""

PHRASE_WORDS = 6
PHRASE_BYTES = 28
"""A phrase with this many words and bytes counts as a quote. People and models share shorter phrases by chance."""
WHOLE_WORDS = 3
WHOLE_BYTES = 12
"""A text that is shorter than a phrase is recognised only as a whole, and only from this many words and bytes on."""
WORD_CHARS = 6
MAX_CHARS = 200_000
"""How much of a long text phrases are taken from."""

_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_IDEOGRAPH}]|[^\W_{_IDEOGRAPH}]+")
_ESCAPE = re.compile(r"\\[ntr]|%(?:25)?[0-7][0-9A-F]")
_TOKEN = re.compile(rf"""[^\s"'`<>()\[\]{{}},;|{_IDEOGRAPH}]+""")
_LABELLED = re.compile(
    r"(?:pass(?:word|phrase|code|wd)|pwd?|pin|secret|token|key)\b\W{0,3}(?:is|was|:|=)[\s\"'`*]+([^\s\"'`]{4,})", re.I
)
_PASSPHRASE = re.compile(r"[^\W_]{4,}(?:-[^\W_]{4,}){2,}")


@dataclass(frozen=True)
class TextMatcher:
    """The distinctive parts of a deleted text, with which copies of that text are found and blanked out."""

    secrets: frozenset[WordSequence] = frozenset()
    """Tokens that look like a key, a password or an id."""
    phrases: frozenset[WordSequence] = frozenset()
    words: frozenset[WordSequence] = frozenset()
    """Longer plain words. They count only in a call's arguments, where a plain word may be a password."""
    names: frozenset[WordSequence] = frozenset()
    """Long words with no digit, such as `requirements.txt`. They are blanked out, but do not make a text a copy."""

    @classmethod
    def of(cls, *texts: str) -> "TextMatcher":
        """Build a matcher for copies of these texts."""
        tokens = {token for text in texts for token in _tokens_in(text)}
        labelled = {token for text in texts for token in _LABELLED.findall(text)}
        secrets = map(_words, labelled | set(filter(_looks_secret, tokens)))
        sequences = [_words(text[:MAX_CHARS]) for text in texts]
        return cls(
            secrets=frozenset(filter(None, secrets)),
            phrases=frozenset(phrase for words in sequences for phrase in _phrases(words)),
            words=frozenset((word,) for words in sequences for word in words if len(word) >= WORD_CHARS),
            names=frozenset(filter(None, map(_words, filter(_is_long_name, tokens)))),
        )

    def __bool__(self) -> bool:
        return bool(self.secrets or self.phrases or self.words or self.names)

    def __or__(self, other: "TextMatcher") -> "TextMatcher":
        return TextMatcher(
            self.secrets | other.secrets,
            self.phrases | other.phrases,
            self.words | other.words,
            self.names | other.names,
        )

    @property
    def without_plain_words(self) -> "TextMatcher":
        """This matcher without its plain words, which would match too much in a long text or in another thread."""
        return replace(self, words=frozenset())

    def excluding(self, text: str) -> "TextMatcher":
        """Return this matcher without whatever another text also contains.

        Such words are not specific to the deleted text.
        """
        shared = {sequence for sequence, _, _ in self._all.found_in(text)}
        if not shared:
            return self
        return TextMatcher(self.secrets - shared, self.phrases - shared, self.words - shared, self.names - shared)

    def has_secret(self, text: str) -> bool:
        return any(self._secrets.found_in(text))

    def is_quoted_in(self, text: str) -> bool:
        """Return whether a text contains one of the secrets or phrases."""
        return any(self._quotes.found_in(text))

    def blank_out(self, text: str, *, words: bool = False) -> str:
        """Return the text with a placeholder for each secret, phrase and name, and with `words` for each plain word."""
        finder = self._all if words else self._blanked
        pieces: list[str] = []
        position = 0
        for _, start, end in finder.found_in(text):
            if start > position or not pieces:
                pieces += [text[position:start], BLANK]
            position = max(position, end)
        return "".join([*pieces, text[position:]])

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
    """Return whether an edit takes any word out of a text."""
    return not set(_words(before)) <= set(_words(after))


class _Finder:
    """Finds any of many word sequences in a text."""

    def __init__(self, sequences: frozenset[WordSequence]) -> None:
        self._sequences = sequences
        self._lengths: dict[str, set[int]] = {}
        for sequence in sequences:
            self._lengths.setdefault(sequence[0], set()).add(len(sequence))
        self._longest_words = {max(sequence, key=len) for sequence in sequences}

    def found_in(self, text: str) -> Iterator[tuple[WordSequence, int, int]]:
        """Yield each sequence that the text contains, with its start and end positions, in the order of the starts."""
        # Most texts contain no sequence, and this check is far quicker than splitting the text into words.
        if len(self._longest_words) <= 100 and not any(map(text.casefold().__contains__, self._longest_words)):
            return
        matches = list(_WORD.finditer(_unescaped(text)))
        words = tuple(match[0].casefold() for match in matches)
        for index, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                sequence = words[index : index + length]
                if len(sequence) == length and sequence in self._sequences:
                    yield sequence, matches[index].start(), matches[index + length - 1].end()


def _unescaped(text: str) -> str:
    """Replace the escapes that would stick to the next word with as many spaces, so that no position changes."""
    return _ESCAPE.sub(lambda found: " " * len(found[0]), text)


def _words(text: str) -> WordSequence:
    return tuple(word.casefold() for word in _WORD.findall(_unescaped(text)))


def _tokens_in(text: str) -> Iterable[str]:
    for token in set(_TOKEN.findall(text)):
        for part in {token, *re.split(r"[=:/?&@]", token), *_WORD.findall(token)}:
            yield part.strip(".:!?*_-~")


def _looks_secret(token: str) -> bool:
    digits = sum(map(str.isdigit, token))
    if len(token) < WORD_CHARS or re.fullmatch(r"\d{4}-\d\d-\d\d|[\d:.]{1,8}(?<=[:.]\d\d)", token):
        return False  # Dates and times of day are too common to be secrets.
    if digits:
        return digits >= WORD_CHARS or digits < len(token) - token.count(".")
    has_mixed_case = min(sum(map(str.isupper, token)), sum(map(str.islower, token))) >= 5
    return has_mixed_case or bool(_PASSPHRASE.fullmatch(token))


def _is_long_name(token: str) -> bool:
    is_unusual = len(_WORD.findall(token)) > 1 or not (token.islower() or token.istitle())
    return len(token) >= (12 if is_unusual else 20)


def _phrases(words: WordSequence) -> Iterator[WordSequence]:
    """Yield a short text as a whole, and from each word on the shortest sequence that is long enough to be a quote."""

    def size(sequence: WordSequence) -> int:
        return len("".join(sequence).encode(errors="replace"))

    if len(words) >= WHOLE_WORDS and size(words) >= WHOLE_BYTES and len(words) <= 2 * PHRASE_WORDS:
        yield words
    for start in range(len(words) - PHRASE_WORDS + 1):
        ends = range(start + PHRASE_WORDS, min(start + PHRASE_BYTES, len(words)) + 1)
        if end := next((end for end in ends if size(words[start:end]) >= PHRASE_BYTES), None):
            yield words[start:end]
