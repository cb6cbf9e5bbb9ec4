"""Makes a history fit into the room that the model's window leaves for it.

These measures are tried in order, until the history fits:

1. Cut old tool results down to their beginning and end.
2. Replace old messages with a summary.
3. Skip old messages.
4. Shorten even the latest messages.

`room` is always a size in bytes. The tail is the latest part of the history, which is kept word for word.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from agent import wording
from agent.context import sizes
from agent.context.history import MAX_MESSAGES, History
from agent.context.shortening import shown, squeezed
from agent.models.contract import Entry
from agent.tools.running import cap
from storage.records import Role

CROWDED_SHARE = 0.7
"""When the history fills more than this share of the room, it is worth making room before the next turn."""
TARGET_SHARE = 0.5
"""Making room has done enough when the history fills no more than this share."""
TAIL_SHARE = 0.3
"""The share of the room that is kept word for word."""
CROWDED_MESSAGES = 300
TAIL_MESSAGES = 100

Summarise = Callable[[History, int, int], Awaitable[History]]
"""Takes a history, a number of entries and a size in bytes. Replaces those entries by a summary, as far as it can."""


@dataclass(frozen=True)
class Fit:
    """A history in the form in which it is sent to the model, with its size in bytes."""

    history: History
    lead: str
    """The text before the entries: the summary, and a note if messages are left out."""
    entries: Sequence[Entry]
    size: int

    @property
    def leaves_out(self) -> bool:
        """Whether messages are missing that no summary covers."""
        return self.history.gap or len(self.entries) < len(self.history.entries)

    def within(self, size: float, messages: int) -> bool:
        return self.size <= size and len(self.entries) <= messages


def as_it_is(history: History, room: int) -> Fit:
    """Return the history as the model would see it now, without making any room."""
    entries = shown(history, room)
    return Fit(history, history.lead, entries, sizes.of_text(history.lead) + sizes.of_entries(entries))


def is_crowded(fit: Fit, room: int) -> bool:
    """Whether the history is worth summarising before the next turn."""
    return fit.history.skips or fit.history.gap or not fit.within(room * CROWDED_SHARE, CROWDED_MESSAGES)


async def fitted(history: History, room: int, summarise: Summarise) -> Fit:
    """Make the history fit. This succeeds even if the summary fails, as long as `room` is `MIN_HISTORY_BYTES`."""
    max_entries = MAX_MESSAGES - 100
    if history.skips:
        # Messages that were skipped for a smaller window come back if there is room for them now.
        fit = as_it_is(replace(history, skipped_to=0), room)
        if not is_crowded(fit, room):
            return fit
    fit = as_it_is(history, room)
    if fit.within(room, max_entries):
        return fit

    # A summary across a gap would lose the missing messages for good. The chore after the turn begins further back.
    fit = await with_room_made(history, room, _no_summary if history.gap else summarise, target_share=CROWDED_SHARE)
    if not fit.within(room, max_entries):
        old = _count_before_tail(fit.history, room)
        if old:
            fit = as_it_is(replace(fit.history, skipped_to=fit.history.entries[old - 1].message.id), room)
    return fit if fit.size <= room else _squeeze(fit, room)


async def with_room_made(
    history: History, room: int, summarise: Summarise, *, target_share: float = TARGET_SHARE
) -> Fit:
    """Cut the tool results before the tail. If that is not enough, summarise the messages before the tail too."""
    old = _count_before_tail(history, room)
    if not old:
        return as_it_is(history, room)
    history = replace(history, trimmed_to=max(history.trimmed_to, history.entries[old - 1].message.id))
    fit = as_it_is(history, room)
    if history.skips or not fit.within(room * target_share, CROWDED_MESSAGES):
        return as_it_is(await summarise(history, old, summary_bytes(room)), room)
    return fit


def summary_bytes(room: int) -> int:
    """Return how long a summary may be."""
    return min(room // 6, 12_000)


async def _no_summary(history: History, *_: int) -> History:
    return history


def _squeeze(fit: Fit, room: int) -> Fit:
    """The last resort: shorten the summary and the tail."""
    summary = fit.history.summary
    max_summary_bytes = room // 8
    if len(summary.encode(errors="replace")) > max_summary_bytes:
        summary = cap(summary, max_summary_bytes // 4)
    lead = wording.paragraphs(wording.summarised(summary), wording.LEFT_OUT)
    entries = squeezed(fit.entries, room - sizes.of_text(lead))
    return Fit(fit.history, lead, entries, sizes.of_text(lead) + sizes.of_entries(entries))


def _count_before_tail(history: History, room: int) -> int:
    """Return how many entries come before the tail."""
    entries = shown(replace(history, skipped_to=0), room)
    start = len(history.entries) - 1
    tail_size = 0
    for index in reversed(range(max(len(entries) - TAIL_MESSAGES, 0), len(entries))):
        tail_size += sizes.of_entry(entries[index])
        if tail_size > room * TAIL_SHARE:
            break
        start = index

    # Where possible, the tail begins with a message to the model and not with one of its answers.
    for index in range(max(start, 0), len(entries)):
        if entries[index].message.role is not Role.ASSISTANT:
            start = index
            break

    # An open call stays in the tail, because its result would be missing from a summary for ever.
    for index, entry in enumerate(entries[:start]):
        if any(call.open for call in entry.calls):
            return index
    return max(0, start)
