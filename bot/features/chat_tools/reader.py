"""Reads a place or a thread for a model, and says what it left out."""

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
"""For all of a result but the messages."""


async def read_excerpt(access: ReadAccess, span: TimeRange, most: int, threads: int) -> HistoryExcerpt:
    """With nothing that is not for the audience. A thread's root may be older than the span."""
    allowed, found = TimeRange(max(span.since, access.since), span.until), HistoryExcerpt(())
    if allowed.since < allowed.until:
        found = await access.place.archive.read(access.place.id, allowed, most, threads)
    gaps, reached = list(found.gaps), found.cut_at or span.since
    if access.place_info.known_since > max(reached, access.since):
        gaps.append("anything from before I joined")
    elif access.since > reached:
        gaps.append(BEFORE_JOINING)
    return HistoryExcerpt([each for each in found.messages if each.at >= access.since], found.cut_at, gaps)


@dataclass(frozen=True)
class ChatReader:
    access: ReadAccess
    zone: ZoneInfo
    max_chars: int
    provenance: ResultProvenance

    @property
    def title(self) -> str:
        return one_line(self.access.place_info.title, 80)

    async def read_period(self, span: TimeRange, now: float) -> PartialResult:
        found = await read_excerpt(self.access, span, MAX_MESSAGES, MAX_THREADS)
        since = max(span.since, found.cut_at or 0)
        wanted = sorted((each for each in found.messages if since <= each.at < span.until), key=lambda each: -each.at)
        transcript = await ChatTranscript.create(self.access.place, wanted, self.zone)
        fitted = transcript.fit(found.messages, wanted, MAX_MESSAGES, self.max_chars - _FRAME_CHARS)
        lines, taken = fitted.lines, fitted.taken
        self._note(transcript.copies_in(lines, found.messages))
        cut_at = taken[-1].at if len(taken) < len(wanted) else found.cut_at

        start, end = (times.format_time(each, self.zone) for each in (cut_at or span.since, min(now, span.until)))
        older = f"messages before {start} {self.zone}{_why_cut(len(taken), len(wanted))}" if cut_at else ""
        count = "1 message" if len(taken) == 1 else f"{len(taken)} messages"
        told = [f"{count} in {self.title}, from {start} to {end} ({self.zone})."]
        if missing := "; ".join(filter(None, (older, *found.gaps, SHORTENED * bool(fitted.shortened)))):
            told.append(f"Not covered: {missing}. {ADDED_TO_ANSWER}")
        if cut_at:
            told.append(f"For older ones, call again with until={times.format_iso(cut_at, self.zone)}")
        if fitted.shortened:
            told.append("A message that was cut ends in …. Call again with its link for more of it.")
        if lines:
            told.append(f"Link the messages that your answer rests on. {LEGEND}\n\n{lines}")
        caveats = {period_key("older", span.since, span.until, cut_at): older} | {gap: gap for gap in found.gaps}
        return PartialResult("\n".join(told), self._caveats(caveats, fitted))

    async def read_thread(self, link: Permalink) -> PartialResult:
        """Raises `Refused` with words for people."""
        place = self.access.place
        try:
            found = await place.archive.thread(place.id, link, MAX_REPLIES)
        except Refused as refusal:
            gone = "not_found" in str(refusal).lower()
            raise Refused("there is no such message, or it is hidden from me" if gone else str(refusal)) from None
        messages = [each for each in found.messages if each.at >= self.access.since]
        if not messages:
            raise Refused("it is from before everyone who can see my answer had joined there")
        wanted = sorted(messages, key=lambda each: -math.inf if each.message.message == link.message else -each.at)
        transcript = await ChatTranscript.create(place, wanted, self.zone)
        room = self.max_chars - _FRAME_CHARS
        fitted = transcript.fit(messages, wanted, len(wanted), room, first=max(room * 2 // 3, MESSAGE_CHARS))
        lines, taken = fitted.lines, fitted.taken
        self._note(transcript.copies_in(lines, messages))
        left_out = {
            BEFORE_JOINING: len(messages) < len(found.messages),
            "earlier replies, which did not fit": len(taken) < len(wanted),
            "the linked message itself": wanted[0].message.message != link.message,
        }
        gaps = [*found.gaps, *filter(left_out.get, left_out)]
        missing = "; ".join([*gaps, *[SHORTENED] * bool(fitted.shortened)])
        missing = missing and f" Not covered: {missing}."
        text = f"The thread of {wanted[0].link} in {self.title} ({self.zone}).{missing} {LEGEND}\n\n{lines}"
        thread = wanted[0].message.thread or link.message
        return PartialResult(
            text, self._caveats({thread: " and ".join(gaps) and f"of one thread, {' and '.join(gaps)}"}, fitted)
        )

    def _caveats(self, gaps: Mapping[str, str], fitted: FittedTranscript) -> dict[str, str]:
        """For the line under the answer. An empty text withdraws what an earlier reading said under that key."""
        whole = {f"end of {each.message.message}": "" for each in fitted.taken}
        cut = {f"end of {each.message.message}": SHORTENED for each in fitted.shortened}
        found = {**gaps, **whole, **cut}
        return {f"{self.access.place.name} {key}": gap and f"in {self.title}, {gap}" for key, gap in found.items()}

    def _note(self, copies: list[CopiedContent]) -> None:
        self.provenance.copies += copies
        self.provenance.inherit(self.access.origin)


def _why_cut(taken: int, wanted: int) -> str:
    """Empty if the platform ended the reading, which then names its own cause."""
    if taken >= MAX_MESSAGES:
        return f", as I read at most {MAX_MESSAGES} at a time"
    return f", as only {taken:,} fit into one reading" if taken < wanted else ""
