"""What an answer must admit that it does not cover, and when a later result withdraws such a caveat."""

from collections.abc import Iterable, Mapping

DRIFT_SECONDS = 120
"""A relative time such as `24h` names a slightly later moment in each call."""
_SEPARATOR = "\t"


def period_key(subject: str, since: float, until: float, cut_at: float | None = None) -> str:
    """The key for the caveat of a reading of this period. Its gap is the part before `cut_at`, or else anywhere."""
    return _SEPARATOR.join([subject.replace(_SEPARATOR, " "), *map(repr, (since, until, cut_at or until))])


def updated(caveats: Iterable[tuple[str, str]], changed: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """A caveat replaces the one with its key, and those whose gap is inside its period. An empty one only removes."""
    kept = {key: text for key, text in caveats if key in changed or not any(_covers(each, key) for each in changed)}
    return tuple((key, text) for key, text in {**kept, **changed}.items() if text)


def _covers(later: str, earlier: str) -> bool:
    match later.split(_SEPARATOR), earlier.split(_SEPARATOR):
        case [subject, since, until, _], [earlier_subject, gap_since, _, gap_until] if subject == earlier_subject:
            # The model is given `cut_at` rounded, to read on from.
            return float(since) <= float(gap_since) + DRIFT_SECONDS and float(until) >= float(gap_until) - 0.001
    return False
