"""Sees when a model goes round in circles."""

from collections.abc import Sequence

LAPS = 3
LONGEST_LAP = 4


def continues_loop(earlier: Sequence[str], call: str) -> bool:
    """Whether the last calls went round three times, as in AAA or ABABAB, and this is one of them again."""
    laps = (list(earlier[-length:]) for length in range(1, LONGEST_LAP + 1))
    return any(call in lap and list(earlier[-len(lap) * LAPS :]) == lap * LAPS for lap in laps)
