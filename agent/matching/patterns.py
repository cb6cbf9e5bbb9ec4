"""Matches places, call arguments, file paths and URLs against the globs of a rule.

A match can be uncertain. A rule that only may match grants no right, but it can still deny a call or ask about it.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field


class MatchResult(IntEnum):
    """Whether something matches a pattern: no, maybe or yes. Combine values with `min` for "and", `max` for "or"."""

    NO = 0
    MAYBE = 1
    YES = 2

    @classmethod
    def from_bool(cls, matches: bool) -> "MatchResult":
        return cls.YES if matches else cls.NO


def _check_place(pattern: str) -> str:
    if not re.fullmatch(r"\*|slack:(dm|#\S+|[A-Z0-9*?]+)|matrix:(dm|[!*]\S*)|(web|terminal|ext):\S+", pattern):
        raise ValueError(f'{pattern!r} names no place; write "slack:C123", "slack:#name", "matrix:!room" or "slack:dm"')
    return pattern.lower() if pattern.startswith("slack:#") else pattern


PlacePattern = Annotated[str, AfterValidator(_check_place)]


def place_matches(names: Iterable[str], patterns: Iterable[str]) -> bool:
    """Whether any of a place's names, such as its id or its `#name`, matches any of the patterns."""
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parse_globs(configured: Any) -> list[str]:
    values = configured if isinstance(configured, list | tuple) else [configured]
    if not all(isinstance(value, str | int | float) for value in values):
        raise ValueError('must be a glob, a number, true, false or a list of them; quote a nested key, as in "a.b"')
    return [_as_text(value) for value in values]


Globs = Annotated[tuple[str, ...], BeforeValidator(_parse_globs), Field(min_length=1)]

_PATH_TRAVERSAL = re.compile(r"(^|[/\\])(\.|%2e){2}([/\\]|%2f|$)|(^|/)\./|(?<![:/])//|^//", re.IGNORECASE)


@dataclass(frozen=True)
class MultiPartArgument:
    """An argument that does several things, such as a shell command line. To match it, globs must match every part."""

    whole: str
    parts: Sequence[str]
    bare_commands: Sequence[str]
    """The parts without the prefixes that only lead up to the command. A match on one of these is only a MAYBE."""


def match_arguments(
    arguments: Mapping[str, Any], schema: Mapping[str, Any], wanted: Mapping[str, Sequence[str]]
) -> MatchResult:
    """Match a call's arguments against the globs that a rule has for each key.

    An omitted argument has its default from the schema. If it has no default, it matches nothing.
    """
    properties = schema.get("properties")
    described = properties.items() if isinstance(properties, dict) else ()
    defaults = {name: spec["default"] for name, spec in described if isinstance(spec, dict) and "default" in spec}
    given = defaults | dict(arguments)
    return min((_match_value(given, key, globs) for key, globs in wanted.items()), default=MatchResult.YES)


def _match_compound(value: MultiPartArgument, globs: Sequence[str]) -> MatchResult:
    def part_matches(part: str) -> bool:
        has_parent_dir = re.search(r"""(^|[\s/='"])\.\.($|[\s/'"])""", part)
        return part in globs or any(fnmatchcase(part, glob) and not (has_parent_dir and "/" in glob) for glob in globs)

    if value.whole in globs or (value.parts and all(map(part_matches, value.parts))):
        return MatchResult.YES
    texts = (value.whole, *value.parts, *value.bare_commands)
    may_match = any(fnmatchcase(text.casefold(), glob.casefold()) for text in texts for glob in globs)
    return MatchResult.MAYBE if may_match else MatchResult.NO


def _match_value(value: Any, key: str, globs: Sequence[str]) -> MatchResult:
    """Match the part of a JSON value that the dotted `key` leads to. An empty key means the value itself."""
    match value:
        case MultiPartArgument():
            return _match_compound(value, globs)
        case list():
            matches = {_match_value(item, key, globs) for item in value} or {MatchResult.NO}
            return matches.pop() if len(matches) == 1 else MatchResult.MAYBE
        case dict() if key:
            first, _, rest = (key, "", "") if key in value else key.partition(".")
            return _match_value(value[first], rest, globs) if first in value else MatchResult.NO
        case str() if key:
            # Some servers accept an object that was sent as a string of JSON.
            return MatchResult.MAYBE if value.lstrip().startswith(("{", "[")) else MatchResult.NO
        case _ if key:
            return MatchResult.NO
    return _match_text(_as_text(value), globs)


def _match_text(text: str, globs: Sequence[str]) -> MatchResult:
    if text in globs:
        return MatchResult.YES
    if _PATH_TRAVERSAL.search(text) and any("/" in glob or "\\" in glob for glob in globs):
        return MatchResult.MAYBE  # "/srv/../etc" begins with "/srv/", but is not inside that folder.
    if any(fnmatchcase(text, glob) for glob in globs):
        return MatchResult.YES
    return (
        MatchResult.MAYBE
        if any(fnmatchcase(text.strip().casefold(), glob.casefold()) for glob in globs)
        else MatchResult.NO
    )


@dataclass(frozen=True)
class ResourceClause:
    """One rule, reduced to what it says about a file's path or a URL.

    It is plain data, so that it can be sent to a child process.
    """

    rule: int
    """The rule's position in the config."""
    allows: bool
    globs: tuple[str, ...] | None
    """None if the rule names no path or URL, and so catches whatever the rules before it did not."""
    certain: bool = True
    """False if the rule's other conditions only may match."""


def restricting_clauses(
    clauses: Sequence[ResourceClause], match: Callable[[Sequence[str]], MatchResult]
) -> Iterator[ResourceClause]:
    """Yield the matching clauses that ask or deny. The first clause that certainly matches ends the search."""
    for clause in clauses:
        matched = MatchResult.YES if clause.globs is None else match(clause.globs)
        if not clause.certain:
            matched = min(matched, MatchResult.MAYBE)
        if matched and not clause.allows:
            yield clause
        if matched is MatchResult.YES:
            return


def match_path(path: str, globs: Sequence[str]) -> MatchResult:
    """Match a real path, relative to the working folder.

    A glob for a folder covers the folder's content. A match in another letter case is a MAYBE.
    """
    globs = [re.sub(r"^(\./|/work/)+|(?<=.)/+$", "", glob) for glob in globs]
    names = path.split("/")
    prefixes = ["/".join(names[:count]) for count in range(1, len(names) + 1)]
    if any(prefix == glob or fnmatchcase(prefix, glob) for prefix in prefixes for glob in globs):
        return MatchResult.YES
    # People write "**/secrets" for a folder at any depth, the top level included.
    loose = {form for glob in globs for form in (glob.casefold(), re.sub(r"^\*+/", "", glob.casefold()))}
    return (
        MatchResult.MAYBE
        if any(fnmatchcase(prefix.casefold(), glob) for prefix in prefixes for glob in loose)
        else MatchResult.NO
    )


def match_url(url: str, globs: Sequence[str]) -> MatchResult:
    """Match a URL. A match on another spelling that a server would probably treat as the same address is a MAYBE."""
    exact = _match_text(url, globs)
    if exact is not MatchResult.NO:
        return exact
    address = url.partition("://")[2].partition("#")[0]
    address = re.sub(r"^([^/:?]*)\.(?=[/:?]|$)", r"\1", address)  # Without a dot at the end of the host.
    bare = unquote(address.partition("?")[0]).rstrip("/")
    spellings = [scheme + form for scheme in ("http://", "https://") for form in (address, bare, f"{bare}/")]
    return MatchResult.MAYBE if any(_match_text(spelling, globs) for spelling in spellings) else MatchResult.NO
