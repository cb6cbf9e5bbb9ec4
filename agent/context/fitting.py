"""Makes a history fit its room, by the cheapest step that will do."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from agent import wording
from agent.context import sizes
from agent.context.history import MAX_MESSAGES, History
from agent.context.shortening import shown, squeezed
from agent.models.contract import Entry
from agent.tools.running import cap
from storage.records import Role

CROWDED, ROOMY, TAIL = 0.7, 0.5, 0.3
"""Shares of the room: from where it is worth making more, what is enough, and what is kept word for word."""
CROWDED_MESSAGES, TAIL_MESSAGES = 300, 100

Summarise = Callable[[History, int, int], Awaitable[History]]
"""Puts a summary of at most so many bytes in place of so many entries, as far as it can."""


@dataclass(frozen=True)
class Fit:
    history: History
    lead: str
    entries: Sequence[Entry]
    size: int

    @property
    def leaves_out(self) -> bool:
        """Whether messages are missing that no summary stands for."""
        return self.history.gap or len(self.entries) < len(self.history.entries)

    def within(self, size: float, messages: int) -> bool:
        return self.size <= size and len(self.entries) <= messages


def as_it_is(history: History, room: int) -> Fit:
    entries = shown(history, room)
    return Fit(history, history.lead, entries, sizes.of_text(history.lead) + sizes.of_entries(entries))


def is_crowded(fit: Fit, room: int) -> bool:
    return fit.history.skips or fit.history.gap or not fit.within(room * CROWDED, CROWDED_MESSAGES)


async def fitted(history: History, room: int, summarise: Summarise) -> Fit:
    """It fits if the room is at least `sizes.LEAST_ROOM`, whatever becomes of the summary."""
    if history.skips and not is_crowded(fit := as_it_is(replace(history, skipped_to=0), room), room):
        return fit  # What was left out for a smaller window.
    if (fit := as_it_is(history, room)).within(room, MAX_MESSAGES - 100):
        return fit
    # A summary across a gap would close it for good. The chore after the turn begins further back.
    fit = await with_room_made(history, room, _as_it_was if history.gap else summarise, enough=CROWDED)
    if not fit.within(room, MAX_MESSAGES - 100) and (old := _old(fit.history, room)):
        fit = as_it_is(replace(fit.history, skipped_to=fit.history.entries[old - 1].message.id), room)
    if fit.size <= room:
        return fit
    lead = wording.paragraphs(wording.summarised(_cut(fit.history.summary, room // 8)), wording.LEFT_OUT)
    entries = squeezed(fit.entries, room - sizes.of_text(lead))
    return Fit(fit.history, lead, entries, sizes.of_text(lead) + sizes.of_entries(entries))


async def with_room_made(history: History, room: int, summarise: Summarise, *, enough: float = ROOMY) -> Fit:
    """Old results are cut to their ends, and only if that is not enough is there a summary."""
    if old := _old(history, room):
        history = replace(history, trimmed_to=max(history.trimmed_to, history.entries[old - 1].message.id))
    fit = as_it_is(history, room)
    if old and (history.skips or not fit.within(room * enough, CROWDED_MESSAGES)):
        return as_it_is(await summarise(history, old, summary_bytes(room)), room)
    return fit


async def _as_it_was(history: History, *_: int) -> History:
    return history


def summary_bytes(room: int) -> int:
    return min(room // 6, 12_000)


def _old(history: History, room: int) -> int:
    """How many entries come before the tail. The tail begins with what someone said, where it can."""
    entries, used, start = shown(replace(history, skipped_to=0), room), 0, len(history.entries) - 1
    for index in reversed(range(max(len(entries) - TAIL_MESSAGES, 0), len(entries))):
        if (used := used + sizes.of_entry(entries[index])) > room * TAIL:
            break
        start = index
    spoken = (
        index for index in range(max(start, 0), len(entries)) if entries[index].message.role is not Role.ASSISTANT
    )
    start = next(spoken, start)
    # A result that is still to come would be missing from a summary for ever.
    return max(0, next((i for i, entry in enumerate(entries[:start]) if any(c.open for c in entry.calls)), start))


def _cut(text: str, size: int) -> str:
    return text if len(text.encode(errors="replace")) <= size else cap(text, size // 4)
