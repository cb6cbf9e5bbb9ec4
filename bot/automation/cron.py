"""Cron schedules as people write them, rewritten into the dialect that cronsim reads."""

import re
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "hourly": "0 * * * *",
    "daily": "0 0 * * *",
    "midnight": "0 0 * * *",
    "weekly": "0 0 * * 0",
    "monthly": "0 0 1 * *",
    "yearly": "0 0 1 1 *",
    "annually": "0 0 1 1 *",
}
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_FIELDS = (
    (range(60), ()),
    (range(60), ()),
    (range(24), ()),
    (range(1, 32), ()),
    (range(1, 13), _MONTHS),
    (range(7), _DAYS),
)
"""The values and the names of each field, from the second to the day of the week."""


def checked_cron(written: str) -> str:
    """The schedule in cronsim's dialect. Raises a `ValueError` that names the cause."""
    try:
        expression = _rewritten(written)
        next(CronSim(expression, datetime.now(UTC)))
    except (CronSimError, StopIteration, ValueError) as error:
        cause = str(error).lower() or "it never comes"
        raise ValueError(f'{written!r} is no cron schedule ({cause}); write it like "0 9 * * mon-fri"') from None
    return expression


def _rewritten(written: str) -> str:
    text = re.sub("[\u2010-\u2015\u2212]", "-", " ".join(written.split())).strip("`'\" ")
    if nickname := _NICKNAMES.get(text.lower().removeprefix("@")):
        return nickname
    fields = re.sub(r" ?([,-]) ?", r"\1", text).split()
    if len(fields) not in (5, 6):
        return text
    if len(fields) == 6 and fields[3] == "?" and re.search(r"(?<![#/0-9])[0-9]", fields[5]):
        raise ValueError("Quartz counts Sunday as 1 and cron as 0, so name the days")
    for day_field in (-3, -1):
        fields[day_field] = "*" if fields[day_field] == "?" else fields[day_field]
    return " ".join(
        ",".join(_term(term, values, names) for term in field.split(","))
        for field, (values, names) in zip(fields, _FIELDS[-len(fields) :], strict=True)
    )


def _term(term: str, values: range, names: tuple[str, ...]) -> str:
    """One item of a field's list, with names of three letters and no range that wraps around."""
    if names is _DAYS and (last := re.fullmatch(r"(?i)([a-z]{3,})l", term)) and (day := _named(last[1], names)):
        return f"{names.index(day)}L"
    term = re.sub(r"[A-Za-z]{4,}", lambda word: _named(word[0], names)[:3] or word[0], term)
    if not (span := re.fullmatch(r"(\w+)-(\w+)(?:/([1-9][0-9]?))?", term)):
        return term
    first, last_value = (_number(each, values, names) for each in (span[1], span[2]))
    if first is None or last_value is None or first <= last_value:
        return term
    step = f"/{span[3]}" if span[3] else ""
    if names is _DAYS and (first == 7 or last_value == 0):  # Sunday is both 0 and 7.
        return f"{first % 7}-{last_value or 7}{step}"
    wrapped = [*range(first, values.stop), *range(values.start, last_value + 1)]
    return ",".join(map(str, wrapped[:: int(span[3] or 1)]))


def _number(word: str, values: range, names: tuple[str, ...]) -> int | None:
    if name := _named(word, names):
        return values[names.index(name)]
    valid = word.isascii() and word.isdecimal() and (int(word) in values or (names is _DAYS and int(word) == 7))
    return int(word) if valid else None


def _named(word: str, names: tuple[str, ...]) -> str:
    """The day or month that begins with these three or more letters, or else an empty text."""
    return next((name for name in names if len(word) >= 3 and name.startswith(word.lower())), "")
