"""Blanks out secrets in a text, in the spellings that servers and programs echo them in."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from agent.declared.templates import Variable
from agent.secret_detection import looks_like_a_key

BLANK = "[secret]"
SHORTEST = 6
"""Anything shorter, such as a port, would be found all over a text that has nothing to do with it."""
_SHORTEST_BY_NAME = 4
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|PIN)$", re.IGNORECASE)
_LONGEST_SPELLING = 20

_Pattern = tuple[list[str], re.Pattern[str]]
"""A pattern, after the parts that are the same in all the spellings that it matches."""


class Scrubber:
    def __init__(self, secrets: Iterable[str], variables: Iterable[Variable] = ()) -> None:
        """Of the variables, it hides even a short one whose name says that it is a secret."""
        self._secrets = {part for each in secrets for part in _parts(each) if len(part) >= SHORTEST}
        self._secrets |= {
            each.value
            for each in variables
            if _SECRET_NAME.search(each.name) and _SHORTEST_BY_NAME <= len(each.value) < SHORTEST
        }

    def copy(self) -> "Scrubber":
        """For adding secrets that only one call knows."""
        copy = Scrubber(())
        copy._secrets, copy._patterns = set(self._secrets), list(self._patterns)
        return copy

    def add(self, secret: str) -> None:
        if new := Scrubber([secret])._secrets - self._secrets:
            self._patterns += _patterns_of(new)
            self._secrets |= new

    @cached_property
    def _patterns(self) -> list[_Pattern]:
        return _patterns_of(self._secrets)

    def __call__(self, text: str, *, cut_before: bool = False, cut_after: bool = False) -> str:
        """Where the text was cut, the broken line goes too, as far as the rest of a secret could reach."""
        kept, at = [], 0
        # All are found first, or blanking one would leave the rest of another that overlaps it.
        for start, end in sorted(self._spans(text)):
            if start >= at:
                kept += [text[at:start], BLANK]
            at = max(at, end)
        text, reach = "".join([*kept, text[at:]]), _LONGEST_SPELLING * max(map(len, self._secrets), default=0)
        if cut_after:
            text = text[: max(text.rfind("\n") + 1, len(text) - reach)]
        return text[min(text.find("\n") + 1 or reach, reach) :] if cut_before else text

    def within(self, tree: Any) -> Any:
        """A copy of parsed JSON, with the secrets in its strings blanked."""
        if isinstance(tree, dict):
            return {key: self.within(value) for key, value in tree.items()}
        if isinstance(tree, list):
            return [self.within(each) for each in tree]
        return self(tree) if isinstance(tree, str) else tree

    def is_in(self, data: bytes) -> bool:
        """Whether a file's bytes hold a secret."""
        return any(self._spans(data.decode(errors="replace")))

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for fixed_parts, pattern in self._patterns:
            # A plain search is many times as fast as the pattern, and rules out nearly every text.
            if all(part in text for part in fixed_parts):
                yield from (match.span() for match in pattern.finditer(text))


def _patterns_of(secrets: set[str]) -> list[_Pattern]:
    spelled = [(re.findall("[A-Za-z0-9]+", each), "".join(map(_spellings, each))) for each in secrets]
    encoded = [([core], re.escape(core)) for each in secrets for core in _in_base64(each)]
    return [(sorted(parts, key=len, reverse=True), re.compile(pattern)) for parts, pattern in spelled + encoded]


def _parts(secret: str) -> Iterator[str]:
    """The secret, and those of its parts that may come back alone."""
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


def _spellings(char: str) -> str:
    """Plain, escaped with backslashes or percent signs up to twice, or as an HTML entity."""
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


def _in_base64(secret: str) -> Iterator[str]:
    """What it always becomes, whatever stands around it, as in a header for Basic authentication."""
    data = secret.encode(errors="surrogateescape")
    for skipped in range(3):
        core = data[skipped:]
        if len(core) >= SHORTEST:
            yield base64.b64encode(core[: len(core) // 3 * 3]).decode()
