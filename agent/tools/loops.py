"""Sees when a model goes round in circles."""

from collections.abc import Sequence

REPEATS = 3
LONGEST_CYCLE = 4


def continues_loop(earlier: Sequence[str], call: str) -> bool:
    """Whether `call` begins a fourth lap: A after AAA, A after ABABAB, and so on for cycles of up to four."""
    return any(
        list(earlier[-length * REPEATS :]) == list(earlier[-length:]) * REPEATS and earlier[-length] == call
        for length in range(1, min(LONGEST_CYCLE, len(earlier) // REPEATS) + 1)
    )
