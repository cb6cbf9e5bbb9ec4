"""Parses and formats lengths of time.

People may write them as 90, "15m", "1h30m", "20 minutes", "half an hour", "PT1H" or "01:30:00".
"""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

_DAY = 86400
_SECONDS_BY_SPELLINGS = {
    "ms msec millisecond": 0.001,
    "s sec second": 1,
    "m min minute": 60,
    "h hr hour hourly": 3600,
    "d day daily": _DAY,
    "w wk week weekly": 7 * _DAY,
    "mo month": 30 * _DAY,
    "y yr year": 365 * _DAY,
}
_SECONDS_PER_UNIT = {
    spelling + plural: seconds
    for spellings, seconds in _SECONDS_BY_SPELLINGS.items()
    for spelling in spellings.split()
    for plural in ("", "s")
}
_SECONDS_PER_UNIT["ms"] = 0.001  # It is not the plural of "m".
_NUMERALS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_AMOUNT_BY_WORDS = {"half an": 0.5, "half a": 0.5, "an": 1, "a": 1} | {word: n for n, word in enumerate(_NUMERALS, 1)}
# A comma before three digits may separate thousands, so only fewer digits make it a decimal comma.
_NUMBER = r"[0-9]*\.[0-9]+|[0-9]+(?:,[0-9]{1,2})?"
_AMOUNT_AND_UNIT = re.compile(rf"(?:({_NUMBER}) ?|({'|'.join(_AMOUNT_BY_WORDS)}) )([a-z]+)\.?(?:,? and |, ?| ?)")
_ISO_8601 = re.compile(r"p(?=.)((?:[0-9.]+[ymwd])*)(?:t((?:[0-9.]+[hms])+))?")
_MAX_TEXT_CHARS = 100
_DISPLAY_UNITS = (("days", _DAY), ("h", 3600), ("min", 60))


def parse_duration(written: str) -> float:
    """Return the seconds that a text stands for, or raise `ValueError`.

    A bare number is seconds, a month is 30 days, and a year is 365 days.
    """
    if re.fullmatch(r"[\s0-9.]+M\s*", written):
        raise ValueError(f'{written!r} could be minutes or months; write "min" or "months"')
    text = re.sub(r"^(?:in|after|every|for) ", "", " ".join(written.lower().split()))
    seconds = _sum_parts(_normalise(text)) if len(text) <= _MAX_TEXT_CHARS else None
    if seconds is None:
        raise ValueError(f'{written!r} is not a length of time; write it like "30s", "15m", "1h30m", "2 hours" or "7d"')
    return seconds


def _normalise(text: str) -> str:
    """Rewrite the forms that leave out a number or a unit, so that each part has both."""
    if clock := re.fullmatch(r"([0-9]+):([0-5][0-9]):([0-5][0-9])", text):
        return "{}h{}m{}s".format(*clock.groups())
    if iso := _ISO_8601.fullmatch(text):
        return iso[1].replace("m", "mo") + (iso[2] or "")
    if re.fullmatch(r"[0-9]+ ?h ?[0-5][0-9]", text):
        return f"{text}m"
    if re.fullmatch(_NUMBER, text):
        return f"{text}s"
    return f"1 {text}" if len(text) > 2 and text in _SECONDS_PER_UNIT else text


def _sum_parts(text: str) -> float | None:
    """Return the sum in seconds, or None. The units must get smaller, so "1h 1h" and "2 days a week" are refused."""
    total = 0.0
    position = 0
    previous_unit = float("inf")
    while position < len(text):
        part = _AMOUNT_AND_UNIT.match(text, position)
        if not part:
            return None
        digits, words, unit_name = part.groups()
        unit = _SECONDS_PER_UNIT.get(unit_name)
        if unit is None or unit >= previous_unit:
            return None
        amount = float(digits.replace(",", ".")) if digits else _AMOUNT_BY_WORDS[words]
        total += amount * unit
        position = part.end()
        previous_unit = unit
    return total if text else None


def _parse_if_text(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


Seconds = Annotated[float, BeforeValidator(_parse_if_text), Field(gt=0, allow_inf_nan=False)]
"""The type of a setting that is a positive length of time, written as a number or as text."""


def format_duration(seconds: float) -> str:
    """Return the duration rounded to one unit, as in "3 h"."""
    for unit, size in _DISPLAY_UNITS:
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {unit}"
    return f"{round(seconds, 1):g} s"


def format_exact_duration(seconds: float) -> str:
    """Return the duration with as many units as it takes, as in "2 h 30 min"."""
    parts = []
    for unit, size in _DISPLAY_UNITS:
        if seconds >= size * (2 if unit == "days" else 1):
            count, seconds = divmod(seconds, size)
            parts.append(f"{count:.0f} {unit}")
    if seconds or not parts:
        parts.append(f"{seconds:g} s")
    return " ".join(parts)
