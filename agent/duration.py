"""Lengths of time as people write them: 90, "15m", "1h30m", "20 minutes", "half an hour", "PT1H" or "01:30:00"."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

_DAY = 86400
_SPELLINGS = {
    "ms msec millisecond": 0.001,
    "s sec second": 1,
    "m min minute": 60,
    "h hr hour hourly": 3600,
    "d day daily": _DAY,
    "w wk week weekly": 7 * _DAY,
    "mo month": 30 * _DAY,
    "y yr year": 365 * _DAY,
}
_UNITS = {name + end: size for names, size in _SPELLINGS.items() for name in names.split() for end in ("", "s")}
_UNITS["ms"] = 0.001
_COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_WORDS = {"half an": 0.5, "half a": 0.5, "an": 1, "a": 1} | {word: n for n, word in enumerate(_COUNTS, 1)}
# A comma before three digits may separate thousands, so only fewer digits make it a decimal comma.
_NUMBER = r"[0-9]*\.[0-9]+|[0-9]+(?:,[0-9]{1,2})?"
_PART = re.compile(rf"(?:({_NUMBER}) ?|({'|'.join(_WORDS)}) )([a-z]+)\.?(?:,? and |, ?| ?)")
_ISO = re.compile(r"p(?=.)((?:[0-9.]+[ymwd])*)(?:t((?:[0-9.]+[hms])+))?")
_LONGEST_TEXT = 100


def parse_duration(written: str) -> float:
    """The seconds that a text stands for. A bare number is seconds, a month is 30 days, and a year is 365."""
    if re.fullmatch(r"[\s0-9.]+M\s*", written):
        raise ValueError(f'{written!r} could be minutes or months; write "min" or "months"')
    text = re.sub(r"^(?:in|after|every|for) ", "", " ".join(written.lower().split()))
    if len(text) > _LONGEST_TEXT or (seconds := _sum_of_parts(_with_units(text))) is None:
        raise ValueError(f'{written!r} is not a length of time; write it like "30s", "15m", "1h30m", "2 hours" or "7d"')
    return seconds


def _with_units(text: str) -> str:
    """Rewrites the forms that leave out a number or a unit, so that each part has both."""
    if clock := re.fullmatch(r"([0-9]+):([0-5][0-9]):([0-5][0-9])", text):
        return "{}h{}m{}s".format(*clock.groups())
    if iso := _ISO.fullmatch(text):
        return iso[1].replace("m", "mo") + (iso[2] or "")
    if re.fullmatch(r"[0-9]+ ?h ?[0-5][0-9]", text):
        return f"{text}m"
    if re.fullmatch(_NUMBER, text):
        return f"{text}s"
    return f"1 {text}" if len(text) > 2 and text in _UNITS else text


def _sum_of_parts(text: str) -> float | None:
    """None unless the units get smaller, so that "1h 1h" and "2 days a week" are refused."""
    total, position, last_unit = 0.0, 0, float("inf")
    while position < len(text):
        if not (part := _PART.match(text, position)) or (unit := _UNITS.get(part[3], last_unit)) >= last_unit:
            return None
        total += unit * (float(part[1].replace(",", ".")) if part[1] else _WORDS[part[2]])
        position, last_unit = part.end(), unit
    return total if text else None


def _parse(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


Seconds = Annotated[float, BeforeValidator(_parse), Field(gt=0, allow_inf_nan=False)]


def spoken(seconds: float) -> str:
    """Rounded to one unit."""
    for unit, size in (("days", _DAY), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {unit}"
    return f"{round(seconds, 1):g} s"


def spoken_exactly(seconds: float) -> str:
    """With as many units as it takes, as in "2 h 30 min"."""
    parts = []
    for unit, size in (("days", _DAY), ("h", 3600), ("min", 60)):
        if seconds >= size * (2 if unit == "days" else 1):
            count, seconds = divmod(seconds, size)
            parts.append(f"{count:.0f} {unit}")
    return " ".join([*parts, f"{seconds:g} s"] if seconds or not parts else parts)
