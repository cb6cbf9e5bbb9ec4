"""Reads a place or a thread for a model, and says what it left out."""

import math
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from agent.tools.contract import Partial
from agent.tools.provenance import Provenance
from agent.wording import one_line
from bot.workspace import times
from bot.workspace.audience import Access
from bot.workspace.transcript import LEGEND, Transcript
from channels.archive import Excerpt, Link, Span
from channels.contract import Refused
from storage.records import Copy

MOST_MESSAGES = 500
MOST_THREADS = 25
MOST_REPLIES = 100
BEFORE_JOINING = "anything from before everyone who can see this answer had joined"
_FRAME_CHARS = 1200
"""For all of a result but the messages."""


async def excerpt(access: Access, span: Span, most: int, threads: int) -> Excerpt:
    """With nothing that is not for the audience. A thread's root may be older than the span."""
    allowed, found = Span(max(span.since, access.since), span.until), Excerpt(())
    if allowed.since < allowed.until:
        found = await access.place.archive.read(access.place.id, allowed, most, threads)
    gaps, reached = list(found.gaps), found.cut_at or span.since
    if access.venue.known_since > max(reached, access.since):
        gaps.append("anything from before I joined")
    elif access.since > reached:
        gaps.append(BEFORE_JOINING)
    return Excerpt([each for each in found.messages if each.at >= access.since], found.cut_at, gaps)


@dataclass(frozen=True)
class Reading:
    access: Access
    zone: ZoneInfo
    max_chars: int
    provenance: Provenance

    @property
    def title(self) -> str:
        return one_line(self.access.venue.title, 80)

    async def recent(self, span: Span, now: float) -> Partial:
        found = await excerpt(self.access, span, MOST_MESSAGES, MOST_THREADS)
        since = max(span.since, found.cut_at or 0)
        wanted = sorted((each for each in found.messages if since <= each.at < span.until), key=lambda each: -each.at)
        transcript = await Transcript.of(self.access.place, wanted, self.zone)
        lines, taken = transcript.fitted(found.messages, wanted, MOST_MESSAGES, self.max_chars - _FRAME_CHARS)
        self._note(transcript.copies_in(lines, found.messages))
        cut_at = taken[-1].at if len(taken) < len(wanted) else found.cut_at

        start, end = (times.shown(each, self.zone) for each in (cut_at or span.since, min(now, span.until)))
        older = f"messages before {start} {self.zone}, as I read at most {MOST_MESSAGES} at a time" if cut_at else ""
        count = "1 message" if len(taken) == 1 else f"{len(taken)} messages"
        told = [f"{count} in {self.title}, from {start} to {end} ({self.zone})."]
        if missing := "; ".join(filter(None, (older, *found.gaps))):
            told.append(f"Not covered: {missing}. A line that says so is added to your answer.")
        if cut_at:
            told.append(f"For older ones, call again with until={times.exact(cut_at, self.zone)}")
        if lines:
            told.append(f"Link the messages that your answer rests on. {LEGEND}\n\n{lines}")
        caveats = {"older": older} | {gap: gap for gap in found.gaps}
        name = self.access.place.name
        return Partial("\n".join(told), {f"{name} {k}": v and f"in {self.title}, {v}" for k, v in caveats.items()})

    async def thread(self, link: Link) -> str:
        """Raises `Refused` with words for people."""
        place = self.access.place
        try:
            found = await place.archive.thread(place.id, link, MOST_REPLIES)
        except Refused as refusal:
            gone = "not_found" in str(refusal).lower()
            raise Refused("there is no such message, or it is hidden from me" if gone else str(refusal)) from None
        messages = [each for each in found.messages if each.at >= self.access.since]
        if not messages:
            raise Refused("it is from before everyone who can see my answer had joined there")
        wanted = sorted(messages, key=lambda each: -math.inf if each.message.message == link.message else -each.at)
        transcript = await Transcript.of(place, wanted, self.zone)
        lines, taken = transcript.fitted(messages, wanted, len(wanted), self.max_chars - _FRAME_CHARS)
        self._note(transcript.copies_in(lines, messages))
        left_out = {
            BEFORE_JOINING: len(messages) < len(found.messages),
            "earlier replies, which did not fit": len(taken) < len(wanted),
            "the linked message itself": wanted[0].message.message != link.message,
        }
        gaps = [*found.gaps, *filter(left_out.get, left_out)]
        missing = f" Not covered: {'; '.join(gaps)}." if gaps else ""
        return f"The thread of {wanted[0].link} in {self.title} ({self.zone}).{missing} {LEGEND}\n\n{lines}"

    def _note(self, copies: list[Copy]) -> None:
        self.provenance.copies += copies
        self.provenance.inherit(self.access.origin)
