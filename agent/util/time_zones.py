"""Looks up time zones by their IANA names, which may come from a person's profile and be invalid."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from storage.records import Person


def find_time_zone(name: str) -> ZoneInfo | None:
    """Return the time zone of this name, or None if this machine knows none."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def time_zone_of(person: Person, default: str) -> ZoneInfo:
    """Return the time zone of a person's profile, or `default` if the profile has no valid one."""
    return find_time_zone(person.timezone) or ZoneInfo(default)
