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

from agent.context import sizes
from agent.context.history import MAX_MESSAGES, SessionHistory
from agent.context.truncation import squeeze_entries, visible_entries
from agent.llm.base import HistoryEntry
from agent.tools.execution import truncate_middle
from agent.util import model_texts
from agent.util.formatting import paragraphs
from storage.records import MessageRole

CROWDED_SHARE = 0.7
"""When the history fills more than this share of the room, it is worth making room before the next turn."""
TARGET_SHARE = 0.5
"""Making room has done enough when the history fills no more than this share."""
TAIL_SHARE = 0.3
"""The share of the room that is kept word for word."""
CROWDED_MESSAGES = 300
TAIL_MESSAGES = 100

Summarise = Callable[[SessionHistory, int, int], Awaitable[SessionHistory]]
"""Takes a history, a number of entries and a size in bytes. Replaces those entries by a summary, as far as it can."""


@dataclass(frozen=True)
class FittedHistory:
    """A history in the form in which it is sent to the model, with its size in bytes."""

    history: SessionHistory
    lead: str
    """The text before the entries: the summary, and a note if messages are left out."""
    entries: Sequence[HistoryEntry]
    size: int

    @property
    def omits_messages(self) -> bool:
        """Whether messages are missing that no summary covers."""
        return self.history.gap or len(self.entries) < len(self.history.entries)

    def is_within(self, size: float, messages: int) -> bool:
        return self.size <= size and len(self.entries) <= messages


def measure(history: SessionHistory, room: int) -> FittedHistory:
    """Return the history as the model would see it now, without making any room."""
    entries = visible_entries(history, room)
    return FittedHistory(
        history, history.preamble, entries, sizes.text_size(history.preamble) + sizes.entries_size(entries)
    )


def is_crowded(fit: FittedHistory, room: int) -> bool:
    """Whether the history is worth summarising before the next turn."""
    return (
        fit.history.has_skipped_messages or fit.history.gap or not fit.is_within(room * CROWDED_SHARE, CROWDED_MESSAGES)
    )


async def fit_history(history: SessionHistory, room: int, summarise: Summarise) -> FittedHistory:
    """Make the history fit. With `MIN_HISTORY_BYTES` of room or more, this succeeds even if the summary fails."""
    max_entries = MAX_MESSAGES - 100
    if history.has_skipped_messages:
        # Messages that were skipped for a smaller window come back if there is room for them now.
        fit = measure(replace(history, skipped_to=0), room)
        if not is_crowded(fit, room):
            return fit
    fit = measure(history, room)
    if fit.is_within(room, max_entries):
        return fit

    # A summary across a gap would lose the missing messages for good. The chore after the turn begins further back.
    fit = await make_room(history, room, _no_summary if history.gap else summarise, target_share=CROWDED_SHARE)
    if not fit.is_within(room, max_entries):
        old = _count_before_tail(fit.history, room)
        if old:
            fit = measure(replace(fit.history, skipped_to=fit.history.entries[old - 1].message.id), room)
    return fit if fit.size <= room else _squeeze(fit, room)


async def make_room(
    history: SessionHistory, room: int, summarise: Summarise, *, target_share: float = TARGET_SHARE
) -> FittedHistory:
    """Cut the tool results before the tail. If that is not enough, summarise the messages before the tail too."""
    old = _count_before_tail(history, room)
    if not old:
        return measure(history, room)
    history = replace(history, trimmed_to=max(history.trimmed_to, history.entries[old - 1].message.id))
    fit = measure(history, room)
    if history.has_skipped_messages or not fit.is_within(room * target_share, CROWDED_MESSAGES):
        return measure(await summarise(history, old, summary_bytes(room)), room)
    return fit


def summary_bytes(room: int) -> int:
    """Return how long a summary may be."""
    return min(room // 6, 12_000)


async def _no_summary(history: SessionHistory, *_: int) -> SessionHistory:
    return history


def _squeeze(fit: FittedHistory, room: int) -> FittedHistory:
    """The last resort: shorten the summary and the tail."""
    summary = fit.history.summary
    max_summary_bytes = room // 8
    if len(summary.encode(errors="replace")) > max_summary_bytes:
        summary = truncate_middle(summary, max_summary_bytes // 4)
    lead = paragraphs(model_texts.summary_preamble(summary), model_texts.LEFT_OUT)
    entries = squeeze_entries(fit.entries, room - sizes.text_size(lead))
    return FittedHistory(fit.history, lead, entries, sizes.text_size(lead) + sizes.entries_size(entries))


def _count_before_tail(history: SessionHistory, room: int) -> int:
    """Return how many entries come before the tail."""
    entries = visible_entries(replace(history, skipped_to=0), room)
    start = len(history.entries) - 1
    tail_size = 0
    for index in reversed(range(max(len(entries) - TAIL_MESSAGES, 0), len(entries))):
        tail_size += sizes.entry_size(entries[index])
        if tail_size > room * TAIL_SHARE:
            break
        start = index

    # Where possible, the tail begins with a message to the model and not with one of its answers.
    for index in range(max(start, 0), len(entries)):
        if entries[index].message.role is not MessageRole.ASSISTANT:
            start = index
            break

    # An open call stays in the tail, because its result would be missing from a summary for ever.
    for index, entry in enumerate(entries[:start]):
        if any(call.open for call in entry.calls):
            return index
    return max(0, start)
