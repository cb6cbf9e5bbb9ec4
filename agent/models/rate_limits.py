"""Reads what a server says of its rate limit: how long to wait, and whether one request is over the limit alone."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600}
_AMOUNT = re.compile(rf"(\d{{1,6}}(?:\.\d+)?) ?({'|'.join(_UNITS)})[a-z]*", re.IGNORECASE)
_WAIT = re.compile(
    rf"(?:(?:try again|retry|wait)(?: in| after| for)?|retry.?delay)\W{{1,4}}((?:{_AMOUNT.pattern} ?)+)", re.IGNORECASE
)
_NUMBER = r"(\d[\d,]{2,12})"
_LIMIT_AND_REQUESTED = re.compile(
    rf"(?:\(I?TPM\)|tokens).{{0,30}}?limit:? {_NUMBER}.{{0,40}}requested:? ~?{_NUMBER}", re.I
)
_LIMIT_ALONE = re.compile(rf"{_NUMBER} (?:input )?tokens per min|input_token_count, limit: {_NUMBER}", re.IGNORECASE)


def wait_asked_for(headers: Mapping[str, str], message: str) -> float | None:
    """The seconds that the headers name, or else the message, as in "try again in 1m26.4s"."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    if said := _WAIT.search(message):
        return sum(float(amount) * _UNITS[unit.lower()] for amount, unit in _AMOUNT.findall(said[1]))
    return None


def exceeded_by_one_request(message: str, estimated_tokens: int) -> int | None:
    """The limit in tokens, if the request is larger than that by itself. No wait would let such a request through."""
    if found := _LIMIT_AND_REQUESTED.search(message):
        limit, requested = _number(found[1]), _number(found[2])
    elif found := _LIMIT_ALONE.search(message):
        limit, requested = _number(found[1] or found[2]), estimated_tokens
    else:
        return None
    return limit if requested > limit else None


def _number(digits: str) -> int:
    return int(digits.replace(",", ""))
