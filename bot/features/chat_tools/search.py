"""Searches places for keywords, by reading their recent messages."""

import asyncio
import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from agent.tools.base import PartialResult, ResultProvenance, ToolError
from agent.tools.caveats import period_key
from agent.util.formatting import one_line
from bot.features.chat_tools import times
from bot.features.chat_tools.reader import ADDED_TO_ANSWER, MAX_THREADS, read_excerpt
from bot.features.chat_tools.transcript import LEGEND, ChatTranscript, searchable_text
from bot.runtime.places.audience import ReadAccess
from channels.base import ChannelError
from channels.history import HistoryMessage, TimeRange
from storage.records import Thread

MAX_MESSAGES_READ = 2000
"""The places of one search share this many messages evenly, as they share the threads."""
MAX_HITS = 20
HIT_CHARS = 600


@dataclass(frozen=True)
class _Hit:
    score: int
    entry: HistoryMessage
    access: ReadAccess


@dataclass(frozen=True)
class _PlaceResult:
    """The messages that were read from one place."""

    access: ReadAccess
    messages: list[HistoryMessage]
    covered: str
    missing: str
    """A phrase that follows "Not covered:", or an empty string."""


@dataclass(frozen=True, kw_only=True)
class ChatSearch:
    """One search: its query and period, and the thread in which it was requested."""

    query: str
    span: TimeRange
    zone: ZoneInfo
    asked_in: Thread
    provenance: ResultProvenance

    @property
    def terms(self) -> list[str]:
        """The query's words, and its phrases in quotes."""
        found = (phrase or word.strip(".,;:!?\"'") for phrase, word in re.findall(r'"([^"]+)"|(\S+)', self.query))
        return list(dict.fromkeys(" ".join(term.lower().split()) for term in found if term.strip()))[:20]

    async def run(
        self, places: Sequence[ReadAccess], *, unsearched: bool = False, other_workspaces: bool = False
    ) -> PartialResult:
        """Search the places. `unsearched` is whether the bot is in more of the workspace's places than these."""
        terms = self.terms
        if not terms:
            raise ToolError("The query has no words.")
        results = await asyncio.gather(*(self._read_place(access, len(places)) for access in places))
        hits = _rank(terms, results)
        caveats = self._caveats(results, len(hits), unsearched=unsearched)

        parts = [f"Searched: {'; '.join(result.covered for result in results)}. Requests to you are left out."]
        if unsearched or other_workspaces:
            parts.append("There may be other places; name one to search it.")
        if missing := "; ".join(filter(None, caveats.values())):
            parts.append(f"Not covered: {missing}. {ADDED_TO_ANSWER}")
        if not hits:
            return PartialResult("\n".join([*parts, "No message there matches. Say what was searched."]), caveats)
        parts.append(
            f"{len(hits)} match, the best with {hits[0].score} of the {len(terms)} words. Up to {MAX_HITS} follow. "
            f"read_channel with a link gives its thread. Link what your answer rests on. {LEGEND}"
        )
        shown = hits[:MAX_HITS]
        for access in dict.fromkeys(hit.access for hit in shown):
            entries = [hit.entry for hit in shown if hit.access is access]
            transcript = await ChatTranscript.create(access.place, entries, self.zone)
            parts.append(f"\nIn {one_line(access.place_info.title, 80)} ({self.zone}):")
            parts += [transcript.format_line(entry, _first_term_in(terms, entry), HIT_CHARS) for entry in entries]
            self.provenance.copies += transcript.copies_in("\n".join(parts), entries)
            self.provenance.inherit(access.origin)
        return PartialResult("\n".join(parts), caveats)

    def _caveats(self, results: Sequence[_PlaceResult], hit_count: int, *, unsearched: bool) -> dict[str, str]:
        """Return the caveats for the line under the answer. An empty text withdraws the earlier one with its key."""
        caveats = {self._caveat_key(f"search {result.access.place.name}"): result.missing for result in results}
        if len(results) > 1 or unsearched:
            other_places = "my other channels, which I did not search" if unsearched else ""
            caveats[self._caveat_key("search places")] = other_places
        place_names = sorted(result.access.place.name for result in results)
        unseen = hit_count - MAX_HITS
        other_matches = f"{unseen:,} of the {hit_count:,} messages that match" if unseen > 0 else ""
        caveats[self._caveat_key(f"matches in {place_names}")] = other_matches
        return caveats

    def _caveat_key(self, subject: str) -> str:
        """Return a key by which only a search for the same words, over at least this period, withdraws a caveat."""
        # The key is stored with the turn. It holds a hash, so that the words of a deleted message do not stay there.
        words = hashlib.sha256(repr(sorted(self.terms)).encode()).hexdigest()[:16]
        return period_key(f"{subject} for {words}", self.span.since, self.span.until)

    async def _read_place(self, access: ReadAccess, place_count: int) -> _PlaceResult:
        title = one_line(access.place_info.title, 80)
        try:
            found = await read_excerpt(access, self.span, MAX_MESSAGES_READ // place_count, MAX_THREADS // place_count)
        except ChannelError as error:
            return _PlaceResult(access, [], f"nothing of {title}", f"{title}, which could not be read ({error})")
        since = max(self.span.since, found.cut_at or 0)
        start = times.format_time(since, self.zone)
        gaps = [f"messages before {start} {self.zone}", *found.gaps] if found.cut_at else found.gaps
        missing = f"in {title}, {' and '.join(gaps)}" if gaps else ""
        messages = [entry for entry in found.messages if entry.at >= since and not self._is_request(entry)]
        return _PlaceResult(access, messages, f"{title} back to {start}", missing)

    def _is_request(self, entry: HistoryMessage) -> bool:
        """Return whether the message is a request to the bot, which a search would find by its own words."""
        message = entry.message
        in_this_thread = (message.place, message.thread) == (self.asked_in.place, self.asked_in.root)
        return message.mentioned or (in_this_thread and not message.direct)


def _rank(terms: Sequence[str], results: Sequence[_PlaceResult]) -> list[_Hit]:
    """Return the messages that hold at least half of the terms, or else as many as any does. The best come first."""
    scored = []
    for result in results:
        for entry in result.messages:
            text = " ".join(searchable_text(entry).lower().split())
            scored.append(_Hit(sum(term in text for term in terms), entry, result.access))
    best = max((hit.score for hit in scored), default=0)
    enough = max(1, min(best, math.ceil(len(terms) / 2)))
    return sorted((hit for hit in scored if hit.score >= enough), key=lambda hit: (-hit.score, -hit.entry.at))


def _first_term_in(terms: Sequence[str], entry: HistoryMessage) -> str:
    return next((term for term in terms if term in searchable_text(entry).lower()), "")
