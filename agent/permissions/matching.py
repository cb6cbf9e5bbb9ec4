"""Whether a person, a place or a call's arguments fit what a rule names.

The answer may be in doubt. A rule that only may fit gives no right, but it does hold a call back.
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


class Fit(IntEnum):
    """`min` is "and", and `max` is "or"."""

    NO = 0
    MAYBE = 1
    YES = 2

    @classmethod
    def of(cls, fits: bool) -> "Fit":
        return cls.YES if fits else cls.NO


def _check_place(pattern: str) -> str:
    if not re.fullmatch(r"\*|slack:(dm|#\S+|[A-Z0-9*?]+)|matrix:(dm|[!*]\S*)|(web|terminal|ext):\S+", pattern):
        raise ValueError(f'{pattern!r} names no place; write "slack:C123", "slack:#name", "matrix:!room" or "slack:dm"')
    return pattern.lower() if pattern.startswith("slack:#") else pattern


PlacePattern = Annotated[str, AfterValidator(_check_place)]


def place_fits(names: Iterable[str], patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _globs(written: Any) -> list[str]:
    values = written if isinstance(written, list | tuple) else [written]
    if not all(isinstance(value, str | int | float) for value in values):
        raise ValueError('must be a glob, a number, true, false or a list of them; quote a nested key, as in "a.b"')
    return [_as_text(value) for value in values]


Globs = Annotated[tuple[str, ...], BeforeValidator(_globs), Field(min_length=1)]

_CLIMBS = re.compile(r"(^|[/\\])(\.|%2e){2}([/\\]|%2f|$)|(^|/)\./|(?<![:/])//|^//", re.IGNORECASE)


@dataclass(frozen=True)
class Compound:
    """A value that does several things, such as a shell's command line. A glob must fit each part."""

    whole: str
    parts: Sequence[str]
    cores: Sequence[str]
    """The parts without what only leads up to them. One that fits casts doubt, but gives no right."""


def arguments_fit(arguments: Mapping[str, Any], schema: Mapping[str, Any], wanted: Mapping[str, Sequence[str]]) -> Fit:
    """An argument that is left out has its schema's default. With none, it fits nothing."""
    properties = schema.get("properties")
    described = properties.items() if isinstance(properties, dict) else ()
    defaults = {name: each["default"] for name, each in described if isinstance(each, dict) and "default" in each}
    given = defaults | dict(arguments)
    return min((_fit(given, key, globs) for key, globs in wanted.items()), default=Fit.YES)


def _compound_fit(value: Compound, globs: Sequence[str]) -> Fit:
    def fits(part: str) -> bool:
        climbs = re.search(r"""(^|[\s/='"])\.\.($|[\s/'"])""", part)
        return part in globs or any(fnmatchcase(part, glob) and not (climbs and "/" in glob) for glob in globs)

    if value.whole in globs or (value.parts and all(map(fits, value.parts))):
        return Fit.YES
    texts = (value.whole, *value.parts, *value.cores)
    return Fit.MAYBE if any(fnmatchcase(text.casefold(), g.casefold()) for text in texts for g in globs) else Fit.NO


def _fit(value: Any, key: str, globs: Sequence[str]) -> Fit:
    match value:
        case Compound():
            return _compound_fit(value, globs)
        case list():
            fits = {_fit(item, key, globs) for item in value} or {Fit.NO}
            return fits.pop() if len(fits) == 1 else Fit.MAYBE
        case dict() if key:
            step, _, rest = (key, "", "") if key in value else key.partition(".")
            return _fit(value[step], rest, globs) if step in value else Fit.NO
        case str() if key:
            # Some servers take an object that was sent as a string of JSON.
            return Fit.MAYBE if value.lstrip().startswith(("{", "[")) else Fit.NO
        case _ if key:
            return Fit.NO
    text = _as_text(value)
    if text in globs:
        return Fit.YES
    if _CLIMBS.search(text) and any("/" in glob or "\\" in glob for glob in globs):
        return Fit.MAYBE  # "/srv/../etc" is not what it begins with.
    if any(fnmatchcase(text, glob) for glob in globs):
        return Fit.YES
    return Fit.MAYBE if any(fnmatchcase(text.strip().casefold(), glob.casefold()) for glob in globs) else Fit.NO


@dataclass(frozen=True)
class Clause:
    """One rule, reduced to what it says about a file's path or a URL. It is plain data, so it can go to a process."""

    rule: int
    """The rule's position in the config."""
    allows: bool
    globs: tuple[str, ...] | None
    """None if the rule names no path or URL, and so catches whatever the rules before it left."""
    certain: bool = True
    """False if the rule's other conditions only may fit."""


def holding_back(clauses: Sequence[Clause], fit: Callable[[Sequence[str]], Fit]) -> Iterator[Clause]:
    """The clauses that ask or deny, up to the first that certainly fits."""
    for clause in clauses:
        found = min(Fit.YES if clause.globs is None else fit(clause.globs), Fit.YES if clause.certain else Fit.MAYBE)
        if found and not clause.allows:
            yield clause
        if found is Fit.YES:
            return


def path_fit(path: str, globs: Sequence[str]) -> Fit:
    """For a real path within a folder. A glob for a folder covers its content, and may fit in another letter case."""
    globs = [re.sub(r"^(\./|/work/)+|(?<=.)/+$", "", glob) for glob in globs]
    names = path.split("/")
    parents = ["/".join(names[:count]) for count in range(1, len(names) + 1)]
    if any(each == glob or fnmatchcase(each, glob) for each in parents for glob in globs):
        return Fit.YES
    # People write "**/secrets" for a folder at any depth, the top included.
    loose = {each for glob in globs for each in (glob.casefold(), re.sub(r"^\*+/", "", glob.casefold()))}
    return Fit.MAYBE if any(fnmatchcase(each.casefold(), glob) for each in parents for glob in loose) else Fit.NO


def url_fit(url: str, globs: Sequence[str]) -> Fit:
    """A glob may fit any spelling that a server would probably take for the same address."""
    if (exact := _fit(url, "", globs)) is not Fit.NO:
        return exact
    rest = re.sub(r"^([^/:?]*)\.(?=[/:?]|$)", r"\1", url.partition("://")[2].partition("#")[0])
    bare = unquote(rest.partition("?")[0]).rstrip("/")
    spellings = [scheme + each for scheme in ("http://", "https://") for each in (rest, bare, f"{bare}/")]
    return Fit.MAYBE if any(_fit(each, "", globs) for each in spellings) else Fit.NO
