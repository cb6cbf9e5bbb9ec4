"""Searches places by reading their recent messages."""

import asyncio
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
"""Shared by the places of one search, like the threads."""
MAX_HITS = 20
HIT_CHARS = 600


@dataclass(frozen=True)
class _Hit:
    score: int
    said: HistoryMessage
    access: ReadAccess


@dataclass(frozen=True)
class _Searched:
    """What was read of one place."""

    messages: list[HistoryMessage]
    covered: str
    missing: str
    """Plain words that follow "Not covered:", or nothing."""


@dataclass(frozen=True)
class ChatSearch:
    query: str
    span: TimeRange
    zone: ZoneInfo
    asked_in: Thread
    provenance: ResultProvenance

    @property
    def terms(self) -> list[str]:
        """Words, and phrases in quotes."""
        found = (phrase or word.strip(".,;:!?\"'") for phrase, word in re.findall(r'"([^"]+)"|(\S+)', self.query))
        return list(dict.fromkeys(" ".join(each.lower().split()) for each in found if each.strip()))[:20]

    async def run(
        self, places: Sequence[ReadAccess], *, unsearched: bool = False, other_workspaces: bool = False
    ) -> PartialResult:
        """`unsearched` is whether the bot is in more of the workspace's places than one search takes."""
        if not (terms := self.terms):
            raise ToolError("The query has no words.")
        results = await asyncio.gather(*(self._look(each, len(places)) for each in places))
        hits = [
            _Hit(sum(term in " ".join(searchable_text(said).lower().split()) for term in terms), said, access)
            for access, result in zip(places, results, strict=True)
            for said in result.messages
        ]
        best = max((each.score for each in hits), default=0)
        enough = max(1, min(best, math.ceil(len(terms) / 2)))
        hits = sorted((each for each in hits if each.score >= enough), key=lambda each: (-each.score, -each.said.at))
        caveats = {
            self._key(f"search {access.place.name}"): result.missing
            for access, result in zip(places, results, strict=True)
        }
        if len(places) > 1 or unsearched:
            caveats[self._key("search places")] = "my other channels, which I did not search" if unsearched else ""
        unseen = len(hits) - MAX_HITS
        caveats[self._key(f"matches in {sorted(each.place.name for each in places)}")] = (
            f"{unseen:,} of the {len(hits):,} messages that match" if unseen > 0 else ""
        )
        told = [f"Searched: {'; '.join(each.covered for each in results)}. Requests to you are left out."]
        if unsearched or other_workspaces:
            told.append("There may be other places; name one to search it.")
        if missing := "; ".join(filter(None, caveats.values())):
            told.append(f"Not covered: {missing}. {ADDED_TO_ANSWER}")
        if not hits:
            return PartialResult("\n".join([*told, "No message there matches. Say what was searched."]), caveats)
        told.append(
            f"{len(hits)} match, the best with {best} of the {len(terms)} words. Up to {MAX_HITS} follow. "
            f"read_channel with a link gives its thread. Link what your answer rests on. {LEGEND}"
        )
        for access in dict.fromkeys(each.access for each in hits[:MAX_HITS]):
            own = [each.said for each in hits[:MAX_HITS] if each.access is access]
            transcript = await ChatTranscript.create(access.place, own, self.zone)
            told.append(f"\nIn {one_line(access.place_info.title, 80)} ({self.zone}):")
            told += [transcript.format_line(said, _first(terms, said), HIT_CHARS) for said in own]
            self.provenance.copies += transcript.copies_in("\n".join(told), own)
            self.provenance.inherit(access.origin)
        return PartialResult("\n".join(told), caveats)

    def _key(self, subject: str) -> str:
        """Only a search for the same words, over at least the same period, withdraws a caveat."""
        return period_key(f"{subject} for {sorted(self.terms)}", self.span.since, self.span.until)

    async def _look(self, access: ReadAccess, shares: int) -> _Searched:
        title = one_line(access.place_info.title, 80)
        try:
            found = await read_excerpt(access, self.span, MAX_MESSAGES_READ // shares, MAX_THREADS // shares)
        except ChannelError as error:
            return _Searched([], f"nothing of {title}", f"{title}, which could not be read ({error})")
        since = max(self.span.since, found.cut_at or 0)
        start = times.format_time(since, self.zone)
        gaps = " and ".join([*[f"messages before {start} {self.zone}"] * bool(found.cut_at), *found.gaps])
        messages = [each for each in found.messages if each.at >= since and not self._is_request(each)]
        return _Searched(messages, f"{title} back to {start}", gaps and f"in {title}, {gaps}")

    def _is_request(self, said: HistoryMessage) -> bool:
        """A question to the bot would be found by its own words."""
        message = said.message
        here = (message.place, message.thread) == (self.asked_in.place, self.asked_in.root)
        return message.mentioned or (here and not message.direct)


def _first(terms: Sequence[str], said: HistoryMessage) -> str:
    return next((term for term in terms if term in searchable_text(said).lower()), "")
