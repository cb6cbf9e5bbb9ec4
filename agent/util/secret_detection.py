"""Tells credentials from ordinary settings, by their names and their shapes."""

import re
from collections.abc import Iterator

Span = tuple[int, int]
"""The start and the end of a stretch of text."""

_NAME_SUFFIX = r"(?:[_-]?(?:\d+|value|base|header))?\Z"
_PASSWORD_WORDS = r"token|secret|passw(?:or)?d|passphrase|(?<![a-z])(?:pass|pwd)"
_OTHER_SECRET_WORDS = r"credentials?|authorization|cookie|signature|key|(?<![a-z])(?:pat|auth|sig|dsn)"
_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD_WORDS}){_NAME_SUFFIX}", re.IGNORECASE)
_SECRET_NAME = re.compile(rf"(?:{_PASSWORD_WORDS}|{_OTHER_SECRET_WORDS}){_NAME_SUFFIX}", re.IGNORECASE)
_ID_NAME = re.compile(r"(?<![a-z])ids?\Z", re.IGNORECASE)

_AUTH_SCHEME = re.compile(r"\A(?:Bearer|Basic|Token) +", re.IGNORECASE)
_FLAG_OR_PATH = re.compile(r"(?i:true|false|none|null|[01]|)|(?:~|\.\.?)?/[\w.-]+/[\w./-]*\.\w+|[~.]+/.*")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,16}")
_WORDS_AND_NUMBERS = re.compile(r"\d*(?:[A-Z]?[a-z]{2,24}(?:[A-Z][a-z]{2,})*|[A-Z]{2,16})?\d{0,4}")
_MIN_KEY_CHARS = 12
_MIN_RANDOM_CHARS = 8

_KNOWN_SECRET_FORMATS = [
    re.compile(pattern)
    for pattern in (
        r"://[^/\s:@]*:([^/\s]+)@",
        r"\b(?:Bearer|Basic) +([\w.~+/=-]{8,})",
        r"\b((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|hf_|AKIA|AIza|eyJ)[\w.-]{12,})",
        r"(?<![\w:.-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z]\d*[A-Za-z])((?=[\w-]*[A-Za-z\d]{24})[\w-]{32,}=*)",
    )
]
_ASSIGNMENT = re.compile(r"""([\w-]+)(?:=|"?: *)(["']?)""")
_URL = re.compile(r"\w://(?:([^/\s:@]+)@)?[^/?\s]*(\S*)")
_URL_PIECE = re.compile(r"(?<=[/=])[^/?&#=]+(?:=+(?![^/?&#]))?(?![^/?&#])")


def is_secret_name(name: str) -> bool:
    """Whether a variable, header or option of this name usually holds a credential."""
    return bool(_SECRET_NAME.search(name))


def is_password_name(name: str) -> bool:
    """Whether the name says that its value is a credential, even if that value is an ordinary word."""
    return bool(_PASSWORD_NAME.search(name))


def is_plain_word(value: str) -> bool:
    """Whether the value is one ordinary word, such as "auto" or "INFO"."""
    return bool(_PLAIN_WORD.fullmatch(value))


def looks_like_a_key(value: str) -> bool:
    """Whether the value has a stretch of random characters. Words, numbers, versions, hosts and paths have none."""
    if len(value) < _MIN_KEY_CHARS or re.search(r"\s|://|\A[/~.]", value):
        return False
    pieces = re.findall(rf"[A-Za-z0-9]{{{_MIN_RANDOM_CHARS},}}", value)
    return not all(map(_WORDS_AND_NUMBERS.fullmatch, pieces))


def looks_like_a_password(value: str) -> bool:
    """Whether a single word mixes letters and digits with symbols that names, paths and URLs do not have."""
    is_one_word = not re.search(r"\s|://", value)
    return is_one_word and all(re.search(kind, value) for kind in ("[A-Za-z]", r"\d", r"[!#$%&*+=?^]"))


def is_credential(name: str, value: str) -> bool:
    """Whether the whole value of a variable, header or option is a credential."""
    if _FLAG_OR_PATH.fullmatch(value.strip()) or _ID_NAME.search(name):
        return False
    if is_secret_name(name):
        return is_password_name(name) or not is_plain_word(value)
    return looks_like_a_key(value)


def secret_spans(text: str, *, whole: bool = False) -> list[Span]:
    """Return where the credentials are within a URL, an argument or a connection string. The spans never overlap.

    With `whole`, the text itself is a credential, apart from a scheme such as `Bearer`.
    """
    if whole and not _FLAG_OR_PATH.fullmatch(text.strip()):
        spans = [_span_without_scheme(text, 0)]
    else:
        spans = [match.span(1) for pattern in _KNOWN_SECRET_FORMATS for match in pattern.finditer(text)]
        spans += [*_assigned_secrets(text), *_keys_in_urls(text)]
    return _merge_overlapping([(start, end) for start, end in spans if text[start:end].strip()])


def _merge_overlapping(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _assigned_secrets(text: str) -> Iterator[Span]:
    """Yield the value of each `name=value` or `name: value` whose name is that of a secret."""
    for assignment in _ASSIGNMENT.finditer(text):
        name, quote = assignment.groups()
        rest = text[assignment.end() :]
        value = rest.partition(quote)[0] if quote else re.split(r"[&;](?=[\w ]+=)", rest)[0]
        if is_secret_name(name) and not _FLAG_OR_PATH.fullmatch(value.strip()):
            yield _span_without_scheme(value, assignment.end())


def _keys_in_urls(text: str) -> Iterator[Span]:
    """Yield each user name, path segment and query value of a URL that looks like a key."""
    for url in _URL.finditer(text):
        if url[1] and looks_like_a_key(url[1]):
            yield url.span(1)
        yield from (piece.span() for piece in _URL_PIECE.finditer(text, *url.span(2)) if looks_like_a_key(piece[0]))


def _span_without_scheme(value: str, offset: int) -> Span:
    """Return the span of a value that starts at `offset`, without a leading scheme such as `Bearer`."""
    end = offset + len(value)
    return end - len(_AUTH_SCHEME.sub("", value)), end
