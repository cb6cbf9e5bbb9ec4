"""Formats a change to a file as the diff that an approval prompt shows."""

import difflib
from collections.abc import Iterator
from itertools import groupby, takewhile

CONTEXT_LINES = 3
MAX_COMPARED_LINES = 600
"""The most lines that difflib compares exactly. That takes quadratic time or worse, and a transaction waits for it."""
MAX_REMOVED_LINES = 60
_LOOK_AHEAD = 60
_MAX_OLD_LINE_CHARS = 500


class _LinearMatcher(difflib.SequenceMatcher):  # type: ignore[type-arg]
    """A fast matcher for long texts. It makes one pass, and finds the next match only after a short difference."""

    a: list[str]
    b: list[str]

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        i = j = 0
        while i < len(self.a) and j < len(self.b) and len(blocks) < MAX_COMPARED_LINES:
            start = self._find_next_match(i, j)
            if not start:
                break
            i, j = start
            size = _common_prefix_length(self.a[i:], self.b[j:])
            blocks.append(difflib.Match(i, j, size))
            i += size
            j += size
        return [*blocks, difflib.Match(len(self.a), len(self.b), 0)]

    def _find_next_match(self, i: int, j: int) -> tuple[int, int] | None:
        """Return the nearest positions from `i` and `j` on at which two lines in a row are equal."""
        for distance in range(_LOOK_AHEAD):
            for skipped in range(distance + 1):
                in_a = i + skipped
                in_b = j + distance - skipped
                lines = self.a[in_a : in_a + 2]
                if lines and lines == self.b[in_b : in_b + 2]:
                    return in_a, in_b
        return None


def format_diff(old: str, new: str) -> str:
    """Return a diff in which every added line is whole. A long run of removed lines is cut, and the rest counted."""
    shown = []
    for sign, rows in groupby(_diff_rows(_split_lines(old), _split_lines(new)), key=lambda row: row[0]):
        run = [row if sign == "+" else _shorten_line(row) for row in rows]
        if sign == "-" and len(run) > MAX_REMOVED_LINES:
            run[MAX_REMOVED_LINES:] = [f"\\ and {len(run) - MAX_REMOVED_LINES:,} more lines are removed"]
        shown += run
    return "\n".join(shown)


def _diff_rows(before: list[str], after: list[str]) -> Iterator[str]:
    # Only the part between the common head and the common tail is compared.
    head = _common_prefix_length(before, after)
    tail = _common_prefix_length(before[head:][::-1], after[head:][::-1])
    skipped_head = max(head - CONTEXT_LINES, 0)
    skipped_tail = max(tail - CONTEXT_LINES, 0)
    before = before[skipped_head : len(before) - skipped_tail]
    after = after[skipped_head : len(after) - skipped_tail]
    matcher = difflib.SequenceMatcher if max(len(before), len(after)) <= MAX_COMPARED_LINES else _LinearMatcher
    for hunk in matcher(None, before, after).get_grouped_opcodes(CONTEXT_LINES):
        yield f"@@ line {skipped_head + hunk[0][1] + 1} @@"
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                yield from (f" {line}" for line in before[old_start:old_end])
            else:
                yield from (f"-{line}" for line in before[old_start:old_end])
                yield from (f"+{line}" for line in after[new_start:new_end])


def _common_prefix_length(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _split_lines(text: str) -> list[str]:
    """Split at `\\n` only. A last line without a newline gets a note, so that it differs from one with a newline."""
    *whole, rest = text.split("\n")
    return [*whole, f"{rest}\n\\ no newline at the end"] if rest else whole


def _shorten_line(row: str) -> str:
    return row if len(row) <= _MAX_OLD_LINE_CHARS else f"{row[:_MAX_OLD_LINE_CHARS]} [… {len(row) - 1:,} characters]"
