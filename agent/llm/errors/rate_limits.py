"""Reads a server's rate limit error: how long to wait, and whether one request alone is over the limit."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_SECONDS_PER_UNIT = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_AMOUNT = re.compile(rf"(\d{{1,6}}(?:\.\d+)?) ?({'|'.join(_SECONDS_PER_UNIT)})[a-z]*", re.IGNORECASE)
_WAIT = re.compile(
    rf"(?:(?:try again|retry|wait)(?: in| after| for)?|retry.?delay)\W{{1,4}}((?:{_AMOUNT.pattern} ?)+)", re.IGNORECASE
)
_NUMBER = r"(\d[\d,]{2,12})"
_LIMIT_AND_REQUESTED = re.compile(
    rf"(?:\(I?TPM\)|tokens).{{0,30}}?limit:? {_NUMBER}.{{0,40}}requested:? ~?{_NUMBER}", re.IGNORECASE
)
_LIMIT_ONLY = re.compile(rf"{_NUMBER} (?:input )?tokens per min|input_token_count, limit: {_NUMBER}", re.IGNORECASE)


def requested_wait(headers: Mapping[str, str], message: str) -> float | None:
    """Return the seconds to wait that the headers name, or else that the message names: "try again in 1m26.4s"."""
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value):
            return float(value) * seconds_per_unit
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    if wait := _WAIT.search(message):
        return sum(float(amount) * _SECONDS_PER_UNIT[unit.lower()] for amount, unit in _AMOUNT.findall(wait[1]))
    return None


def limit_exceeded_by_one_request(message: str, estimated_tokens: int) -> int | None:
    """Return the limit in tokens if the request alone is larger than that. No wait would let such a request through."""
    if match := _LIMIT_AND_REQUESTED.search(message):
        limit = _parse_number(match[1])
        requested = _parse_number(match[2])
    elif match := _LIMIT_ONLY.search(message):
        limit = _parse_number(match[1] or match[2])
        requested = estimated_tokens
    else:
        return None
    return limit if requested > limit else None


def _parse_number(digits: str) -> int:
    return int(digits.replace(",", ""))
