"""Rewrites cron expressions as people write them into the dialect that cronsim reads."""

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
"""The valid values and names of each field, from the optional second to the day of the week."""


def normalise_cron(written: str) -> str:
    """Return the expression in cronsim's dialect, or raise a `ValueError` that says what is wrong with it."""
    try:
        expression = _rewrite(written)
        next(CronSim(expression, datetime.now(UTC)))
    except (CronSimError, StopIteration, ValueError) as error:
        cause = str(error).lower() or "it never comes"
        raise ValueError(f'{written!r} is no cron schedule ({cause}); write it like "0 9 * * mon-fri"') from None
    return expression


def _rewrite(written: str) -> str:
    # Chat clients and word processors turn a hyphen into other dashes.
    text = re.sub("[\u2010-\u2015\u2212]", "-", " ".join(written.split())).strip("`'\" ")
    if nickname := _NICKNAMES.get(text.lower().removeprefix("@")):
        return nickname
    fields = re.sub(r" ?([,-]) ?", r"\1", text).split()
    if len(fields) not in (5, 6):
        return text
    if len(fields) == 6 and fields[3] == "?" and re.search(r"(?<![#/0-9])[0-9]", fields[5]):
        raise ValueError("Quartz counts Sunday as 1 and cron as 0, so name the days")
    for day_field in (-3, -1):
        if fields[day_field] == "?":
            fields[day_field] = "*"
    return " ".join(
        ",".join(_rewrite_term(term, values, names) for term in field.split(","))
        for field, (values, names) in zip(fields, _FIELDS[-len(fields) :], strict=True)
    )


def _rewrite_term(term: str, values: range, names: tuple[str, ...]) -> str:
    """Rewrite one item of a field's list, so that names have three letters and no range wraps around."""
    last_in_month = re.fullmatch(r"(?i)([a-z]{3,})l", term)  # As in "friL", the last Friday.
    if names is _DAYS and last_in_month and (day := _full_name(last_in_month[1], names)):
        return f"{names.index(day)}L"
    term = re.sub(r"[A-Za-z]{4,}", lambda word: _full_name(word[0], names)[:3] or word[0], term)
    span = re.fullmatch(r"(\w+)-(\w+)(?:/([1-9][0-9]?))?", term)
    if not span:
        return term
    first = _to_number(span[1], values, names)
    last = _to_number(span[2], values, names)
    if first is None or last is None or first <= last:
        return term
    if names is _DAYS and (first == 7 or last == 0):  # Sunday is both 0 and 7.
        step_suffix = f"/{span[3]}" if span[3] else ""
        return f"{first % 7}-{last or 7}{step_suffix}"
    wrapped = [*range(first, values.stop), *range(values.start, last + 1)]
    return ",".join(map(str, wrapped[:: int(span[3] or 1)]))


def _to_number(word: str, values: range, names: tuple[str, ...]) -> int | None:
    """Return the value of a number or a name, or None if it is not valid in its field."""
    if name := _full_name(word, names):
        return values[names.index(name)]
    if not (word.isascii() and word.isdecimal()):
        return None
    number = int(word)
    return number if number in values or (names is _DAYS and number == 7) else None


def _full_name(word: str, names: tuple[str, ...]) -> str:
    """Return the day or month that begins with these three or more letters, or else an empty text."""
    return next((name for name in names if len(word) >= 3 and name.startswith(word.lower())), "")
