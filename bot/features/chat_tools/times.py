"""Parses the times that a model gives to the chat tools, and formats the times that it is shown."""

from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from agent.tools.base import ToolError
from agent.util.durations import parse_duration

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse_time(written: str, now: float, zone: ZoneInfo) -> float:
    """Parse a duration ago, a day or an ISO time. A day means its start, and a weekday the last one before today."""
    text = written.strip().lower()
    today = datetime.fromtimestamp(now, zone)
    days_ago = {"today": 0, "yesterday": 1} | {
        day: (today.weekday() - number) % 7 or 7 for number, day in enumerate(_WEEKDAYS)
    }
    if text in days_ago:
        return (today.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days_ago[text])).timestamp()
    if not text.isdecimal():  # 20300131 is a date, and not a number of seconds.
        with suppress(ValueError):
            return max(0, now - parse_duration(written.strip().removesuffix(" ago")))
    try:
        exact = datetime.fromisoformat(written.strip())
        return max(0, exact.replace(tzinfo=exact.tzinfo or zone).timestamp())
    except (ValueError, OverflowError):
        raise ToolError(f"{written!r} is no time. Write it like 24h, 3d, yesterday or 2030-01-31T09:00.") from None


def format_time(at: float, zone: ZoneInfo) -> str:
    return f"{_to_datetime(at, zone):%a %Y-%m-%d %H:%M}"


def format_iso(at: float, zone: ZoneInfo) -> str:
    return _to_datetime(at, zone).isoformat()


def _to_datetime(at: float, zone: ZoneInfo) -> datetime:
    """Clamp the time to a range that can be shown, because another server can claim any time for a message."""
    return datetime.fromtimestamp(min(max(at, 0), 2**35), zone)
