"""Lengths of time as people write them: 90, "90s", "15m", "24h", "7d"."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def _parse(value: object) -> object:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([dhms]?)\s*", value):
        return float(match[1]) * _UNITS[match[2] or "s"]
    raise ValueError(f'{value!r} is not a length of time; write it like "30s", "15m", "24h" or "7d"')


Seconds = Annotated[float, BeforeValidator(_parse), Field(gt=0, allow_inf_nan=False)]


def spoken(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {unit}"
    return f"{round(seconds, 1):g} s"
