"""`SecretRedactor`: blanks out secrets in a text, in every spelling in which servers and programs echo them."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from agent.util.config_templates import EnvVariable
from agent.util.secret_detection import looks_like_a_key

REDACTED = "[secret]"
MIN_SECRET_CHARS = 6
"""A shorter value, such as a port, would be found all over a text that has nothing to do with it."""
_MIN_NAMED_SECRET_CHARS = 4
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|PIN)$", re.IGNORECASE)
_MAX_ENCODED_CHAR_LENGTH = 20

_Pattern = tuple[list[str], re.Pattern[str]]
"""The substrings that every spelling of a secret contains, and the pattern that matches those spellings."""


class SecretRedactor:
    """Replaces known secrets with "[secret]", also where they are escaped, percent-encoded or in Base64."""

    def __init__(self, secrets: Iterable[str], variables: Iterable[EnvVariable] = ()) -> None:
        """`variables` adds values that are too short for `secrets`, if their variable's name marks them as secret."""
        self._secrets = {part for secret in secrets for part in _secret_parts(secret) if len(part) >= MIN_SECRET_CHARS}
        self._secrets |= {
            variable.value
            for variable in variables
            if _SECRET_NAME.search(variable.name) and _MIN_NAMED_SECRET_CHARS <= len(variable.value) < MIN_SECRET_CHARS
        }

    def copy(self) -> "SecretRedactor":
        """Return a copy, to which the secrets that only one call knows can be added."""
        copy = SecretRedactor(())
        copy._secrets = set(self._secrets)
        copy._patterns = list(self._patterns)
        return copy

    def add(self, secret: str) -> None:
        if new := SecretRedactor([secret])._secrets - self._secrets:
            self._patterns += _patterns_of(new)
            self._secrets |= new

    @cached_property
    def _patterns(self) -> list[_Pattern]:
        return _patterns_of(self._secrets)

    def __call__(self, text: str, *, cut_before: bool = False, cut_after: bool = False) -> str:
        """Return the text with its secrets blanked.

        If the text was cut at its start or its end, half a secret could be left there. So the broken line is dropped
        too, as far as a secret could reach.
        """
        pieces = []
        position = 0
        # All secrets are found first, because blanking one would leave the rest of another that overlaps it.
        for start, end in sorted(self._find_spans(text)):
            if start >= position:
                pieces += [text[position:start], REDACTED]
            position = max(position, end)
        text = "".join([*pieces, text[position:]])
        reach = _MAX_ENCODED_CHAR_LENGTH * max(map(len, self._secrets), default=0)
        if cut_after:
            text = text[: max(text.rfind("\n") + 1, len(text) - reach)]
        if cut_before:
            text = text[min(text.find("\n") + 1 or reach, reach) :]
        return text

    def redact_json(self, tree: Any) -> Any:
        """Return a copy of parsed JSON, with the secrets in its strings blanked."""
        if isinstance(tree, dict):
            return {key: self.redact_json(value) for key, value in tree.items()}
        if isinstance(tree, list):
            return [self.redact_json(item) for item in tree]
        return self(tree) if isinstance(tree, str) else tree

    def finds_secret_in(self, data: bytes) -> bool:
        """Return whether a file's bytes hold a secret."""
        return any(self._find_spans(data.decode(errors="replace")))

    def _find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        for fixed_parts, pattern in self._patterns:
            # A plain search is many times as fast as the pattern, and rules out nearly every text.
            if all(part in text for part in fixed_parts):
                yield from (match.span() for match in pattern.finditer(text))


def _patterns_of(secrets: set[str]) -> list[_Pattern]:
    spelled = [(re.findall("[A-Za-z0-9]+", secret), "".join(map(_char_pattern, secret))) for secret in secrets]
    encoded = [([fragment], re.escape(fragment)) for secret in secrets for fragment in _base64_fragments(secret)]
    return [(sorted(parts, key=len, reverse=True), re.compile(pattern)) for parts, pattern in spelled + encoded]


def _secret_parts(secret: str) -> Iterator[str]:
    """Yield the secret, and the parts of it that may be echoed alone: lines, a header's token, a URL's password."""
    yield secret
    yield from map(str.strip, secret.splitlines())
    if credentials := re.fullmatch(r"(?:Bearer|Basic|Token|Bot|ApiKey) +(\S+)", secret, re.IGNORECASE):
        yield credentials[1]
    if url := re.fullmatch(r"\w+://(?:([^:/]*):([^/]*)@)?([^?]*)\??(.*)", secret):
        user, password, path, query = url.groups("")
        # In postgres:postgres@, the password alone is a common word.
        yield unquote(f"{user}:{password}@" if password and password == user else password)
        pieces = [*path.split("/")[1:], *re.findall(r"=([^&]*)", query)]
        yield from filter(looks_like_a_key, map(unquote, pieces))


def _char_pattern(char: str) -> str:
    """Return a pattern for a character: plain, escaped up to twice with backslashes or %, or as an HTML entity."""
    if char.isascii() and char.isalnum():
        return char
    units = re.findall("....", char.encode("utf-16-be", "surrogatepass").hex())
    coded = [
        "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="surrogateescape")),
        "".join(rf"\\{{1,2}}u{unit}" for unit in units),
        f"&#0*{ord(char)};|&#x0*{ord(char):x};",
    ]
    plain = {char, html.escape(char), json.dumps(char)[1:-1].lstrip("\\") or char, "+" if char == " " else char}
    escaped = "|".join(map(re.escape, sorted(plain, key=len, reverse=True)))
    return rf"(?:(?i:{'|'.join(coded)})|\\{{0,3}}(?:{escaped}))"


def _base64_fragments(secret: str) -> Iterator[str]:
    """Yield the Base64 that a secret becomes at each of the three alignments, whatever text is encoded around it.

    That finds it in a header for Basic authentication, for example.
    """
    data = secret.encode(errors="surrogateescape")
    for skipped in range(3):
        core = data[skipped:]
        if len(core) >= MIN_SECRET_CHARS:
            yield base64.b64encode(core[: len(core) // 3 * 3]).decode()
