"""Tells credentials from ordinary settings, by their names and their shapes."""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_SUFFIX = r"(?:[_-]?(?:\d+|value|base|header))?\Z"
_PASSWORD_WORDS = r"token|secret|passw(?:or)?d|passphrase|(?<![a-z])(?:pass|pwd)"
_OTHER_WORDS = r"credentials?|authorization|cookie|signature|key|(?<![a-z])(?:pat|auth|sig|dsn)"
_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD_WORDS}){_SUFFIX}", re.IGNORECASE)
_SECRET_NAME = re.compile(rf"(?:{_PASSWORD_WORDS}|{_OTHER_WORDS}){_SUFFIX}", re.IGNORECASE)
_ID_NAME = re.compile(r"(?<![a-z])ids?\Z", re.IGNORECASE)

_SCHEME = re.compile(r"\A(?:Bearer|Basic|Token) +", re.IGNORECASE)
_SWITCH_OR_FILE = re.compile(r"(?i:true|false|none|null|[01]|)|(?:~|\.\.?)?/[\w.-]+/[\w./-]*\.\w+|[~.]+/.*")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,16}")
_WORDS_AND_NUMBERS = re.compile(r"\d*(?:[A-Z]?[a-z]{2,24}(?:[A-Z][a-z]{2,})*|[A-Z]{2,16})?\d{0,4}")
_SHORTEST_KEY = 12
_SHORTEST_RANDOM_PIECE = 8

_KNOWN_SHAPES = [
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


def names_a_secret(name: str) -> bool:
    """Whether a variable, header or option of this name usually holds a credential."""
    return bool(_SECRET_NAME.search(name))


def names_a_password(name: str) -> bool:
    """Whether the name says that its value is a credential, even if that value is an ordinary word."""
    return bool(_PASSWORD_NAME.search(name))


def is_plain_word(value: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(value))


def looks_like_a_key(value: str) -> bool:
    """Whether the value has a stretch of random characters. Words, numbers, versions, hosts and paths have none."""
    if len(value) < _SHORTEST_KEY or re.search(r"\s|://|\A[/~.]", value):
        return False
    pieces = re.findall(rf"[A-Za-z0-9]{{{_SHORTEST_RANDOM_PIECE},}}", value)
    return not all(map(_WORDS_AND_NUMBERS.fullmatch, pieces))


def looks_like_a_password(value: str) -> bool:
    """Whether a single word mixes letters and digits with symbols that names, paths and URLs do not have."""
    is_one_word = not re.search(r"\s|://", value)
    return is_one_word and all(re.search(kind, value) for kind in ("[A-Za-z]", r"\d", r"[!#$%&*+=?^]"))


def is_credential(name: str, value: str) -> bool:
    """Whether the whole value of a variable, header or option is a credential."""
    if _SWITCH_OR_FILE.fullmatch(value.strip()) or _ID_NAME.search(name):
        return False
    if names_a_secret(name):
        return names_a_password(name) or not is_plain_word(value)
    return looks_like_a_key(value)


def secret_spans(text: str, *, whole: bool = False) -> list[Span]:
    """The places of credentials within a URL, an argument or a connection string. They never overlap.

    With `whole`, the text itself is a credential, apart from a scheme such as `Bearer`.
    """
    if whole and not _SWITCH_OR_FILE.fullmatch(text.strip()):
        spans = [_without_scheme(text, 0)]
    else:
        spans = [found.span(1) for shape in _KNOWN_SHAPES for found in shape.finditer(text)]
        spans += [*_assigned_secrets(text), *_keys_in_urls(text)]
    merged: list[Span] = []
    for start, end in sorted(span for span in spans if text[span[0] : span[1]].strip()):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _assigned_secrets(text: str) -> Iterator[Span]:
    for assignment in _ASSIGNMENT.finditer(text):
        rest, quote = text[assignment.end() :], assignment[2]
        value = rest.partition(quote)[0] if quote else re.split(r"[&;](?=[\w ]+=)", rest)[0]
        if names_a_secret(assignment[1]) and not _SWITCH_OR_FILE.fullmatch(value.strip()):
            yield _without_scheme(value, assignment.end())


def _keys_in_urls(text: str) -> Iterator[Span]:
    for url in _URL.finditer(text):
        if url[1] and looks_like_a_key(url[1]):
            yield url.span(1)
        yield from (piece.span() for piece in _URL_PIECE.finditer(text, *url.span(2)) if looks_like_a_key(piece[0]))


def _without_scheme(value: str, offset: int) -> Span:
    end = offset + len(value)
    return end - len(_SCHEME.sub("", value)), end
