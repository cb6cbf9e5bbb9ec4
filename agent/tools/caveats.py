"""Caveats: the things that an answer must admit it does not cover, such as messages that a tool could not read.

A turn keeps each caveat under a key. A later tool result can replace or withdraw an earlier caveat.
"""

from collections.abc import Iterable, Mapping

DRIFT_SECONDS = 120
"""The tolerance when periods are compared. A relative time such as `24h` names a slightly later moment in each call."""
_SEPARATOR = "\t"


def period_key(subject: str, since: float, until: float, cut_at: float | None = None) -> str:
    """Return the caveat key for a call that read this period of `subject`.

    The unread gap is the part before `cut_at`. Without `cut_at`, it may be anywhere in the period.
    """
    return _SEPARATOR.join([subject.replace(_SEPARATOR, " "), *map(repr, (since, until, cut_at or until))])


def merge_caveats(caveats: Iterable[tuple[str, str]], changed: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Return the caveats with the changes applied.

    A new caveat replaces the one with the same key, and those whose gap lies inside its period. A new caveat with
    an empty text only removes them.
    """
    kept = {
        key: text for key, text in caveats if key in changed or not any(_covers(new_key, key) for new_key in changed)
    }
    return tuple((key, text) for key, text in {**kept, **changed}.items() if text)


def _covers(later_key: str, earlier_key: str) -> bool:
    match later_key.split(_SEPARATOR), earlier_key.split(_SEPARATOR):
        case [subject, since, until, _], [earlier_subject, gap_since, _, gap_until] if subject == earlier_subject:
            # The model continues reading from a rounded `cut_at`, hence the small tolerance at the end.
            return float(since) <= float(gap_since) + DRIFT_SECONDS and float(until) >= float(gap_until) - 0.001
    return False
