"""Reads a place or a thread for a model, and says what was left out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from agent.tools.base import PartialResult, ResultProvenance
from agent.tools.caveats import period_key
from agent.util.formatting import one_line
from bot.features.chat_tools import times
from bot.features.chat_tools.transcript import LEGEND, MESSAGE_CHARS, ChatTranscript, FittedTranscript
from bot.runtime.places.audience import ReadAccess
from channels.base import Refused
from channels.history import HistoryExcerpt, Permalink, TimeRange
from storage.records import CopiedContent

MAX_MESSAGES = 500
MAX_THREADS = 25
MAX_REPLIES = 100
BEFORE_JOINING = "anything from before everyone who can see this answer had joined"
SHORTENED = "the end of at least one long message"
ADDED_TO_ANSWER = "A line that says so is added to your answer."
_FRAME_CHARS = 1200
"""The room that is kept for everything in a result except the messages."""


async def read_excerpt(access: ReadAccess, span: TimeRange, max_messages: int, max_threads: int) -> HistoryExcerpt:
    """Read a period, without anything that the audience may not see. A thread's root may be older than the period."""
    allowed = TimeRange(max(span.since, access.since), span.until)
    found = HistoryExcerpt(())
    if allowed.since < allowed.until:
        found = await access.place.history.read(access.place.id, allowed, max_messages, max_threads)
    gaps = list(found.gaps)
    reached = found.cut_at or span.since
    if access.place_info.known_since > max(reached, access.since):
        gaps.append("anything from before I joined")
    elif access.since > reached:
        gaps.append(BEFORE_JOINING)
    return HistoryExcerpt([entry for entry in found.messages if entry.at >= access.since], found.cut_at, gaps)


@dataclass(frozen=True)
class ChatReader:
    """Writes the tool result for one reading of a place, within `max_chars`, and records what it has copied."""

    access: ReadAccess
    zone: ZoneInfo
    max_chars: int
    provenance: ResultProvenance

    @property
    def title(self) -> str:
        return one_line(self.access.place_info.title, 80)

    async def read_period(self, span: TimeRange, now: float) -> PartialResult:
        """Return the newest messages of the period that fit, with how to ask for older ones."""
        found = await read_excerpt(self.access, span, MAX_MESSAGES, MAX_THREADS)
        since = max(span.since, found.cut_at or 0)
        wanted = sorted(
            (entry for entry in found.messages if since <= entry.at < span.until), key=lambda entry: -entry.at
        )
        transcript = await ChatTranscript.create(self.access.place, wanted, self.zone)
        fitted = transcript.fit(found.messages, wanted, MAX_MESSAGES, self.max_chars - _FRAME_CHARS)
        lines = fitted.lines
        taken = fitted.taken
        self._record_provenance(transcript.copies_in(lines, found.messages))
        cut_at = taken[-1].at if len(taken) < len(wanted) else found.cut_at

        start = times.format_time(cut_at or span.since, self.zone)
        end = times.format_time(min(now, span.until), self.zone)
        older = f"messages before {start} {self.zone}{_cause_of_cut(len(taken), len(wanted))}" if cut_at else ""
        count = "1 message" if len(taken) == 1 else f"{len(taken)} messages"
        parts = [f"{count} in {self.title}, from {start} to {end} ({self.zone})."]
        missing = "; ".join(filter(None, (older, *found.gaps, SHORTENED if fitted.shortened else "")))
        if missing:
            parts.append(f"Not covered: {missing}. {ADDED_TO_ANSWER}")
        if cut_at:
            parts.append(f"For older ones, call again with until={times.format_iso(cut_at, self.zone)}")
        if fitted.shortened:
            parts.append("A message that was cut ends in …. Call again with its link for more of it.")
        if lines:
            parts.append(f"Link the messages that your answer rests on. {LEGEND}\n\n{lines}")
        caveats = {period_key("older", span.since, span.until, cut_at): older} | {gap: gap for gap in found.gaps}
        return PartialResult("\n".join(parts), self._caveats(caveats, fitted))

    async def read_thread(self, link: Permalink) -> PartialResult:
        """Return the linked message with as much of its thread as fits. The message of a `Refused` is for people."""
        place = self.access.place
        try:
            found = await place.history.thread(place.id, link, MAX_REPLIES)
        except Refused as refusal:
            gone = "not_found" in str(refusal).lower()  # The error codes of both Slack and Matrix contain this.
            raise Refused("there is no such message, or it is hidden from me" if gone else str(refusal)) from None
        messages = [entry for entry in found.messages if entry.at >= self.access.since]
        if not messages:
            raise Refused("it is from before everyone who can see my answer had joined there")
        # The linked message matters most, and after it the newest replies.
        wanted = sorted(messages, key=lambda entry: -math.inf if entry.message.message == link.message else -entry.at)
        transcript = await ChatTranscript.create(place, wanted, self.zone)
        room = self.max_chars - _FRAME_CHARS
        fitted = transcript.fit(messages, wanted, len(wanted), room, first_chars=max(room * 2 // 3, MESSAGE_CHARS))
        self._record_provenance(transcript.copies_in(fitted.lines, messages))

        gaps = list(found.gaps)
        if len(messages) < len(found.messages):
            gaps.append(BEFORE_JOINING)
        if len(fitted.taken) < len(wanted):
            gaps.append("earlier replies, which did not fit")
        if wanted[0].message.message != link.message:
            gaps.append("the linked message itself")
        missing = [*gaps, SHORTENED] if fitted.shortened else gaps
        not_covered = f" Not covered: {'; '.join(missing)}." if missing else ""
        text = f"The thread of {wanted[0].link} in {self.title} ({self.zone}).{not_covered} {LEGEND}\n\n{fitted.lines}"
        thread = wanted[0].message.thread or link.message
        caveat = f"of one thread, {' and '.join(gaps)}" if gaps else ""
        return PartialResult(text, self._caveats({thread: caveat}, fitted))

    def _caveats(self, gaps: Mapping[str, str], fitted: FittedTranscript) -> dict[str, str]:
        """Return the caveats for the line under the answer. An empty text withdraws an earlier caveat with that key."""
        whole = {f"end of {entry.message.message}": "" for entry in fitted.taken}
        cut = {f"end of {entry.message.message}": SHORTENED for entry in fitted.shortened}
        found = {**gaps, **whole, **cut}
        return {f"{self.access.place.name} {key}": gap and f"in {self.title}, {gap}" for key, gap in found.items()}

    def _record_provenance(self, copies: list[CopiedContent]) -> None:
        self.provenance.copies += copies
        self.provenance.inherit(self.access.origin)


def _cause_of_cut(taken: int, wanted: int) -> str:
    """Say why a reading stopped early. The result is empty if the platform ended it, which names its own cause."""
    if taken >= MAX_MESSAGES:
        return f", as I read at most {MAX_MESSAGES} at a time"
    return f", as only {taken:,} fit into one reading" if taken < wanted else ""
