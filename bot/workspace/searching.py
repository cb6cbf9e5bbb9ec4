"""Searches places by reading their recent messages."""

import asyncio
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from agent.caveats import period_key
from agent.tools.contract import Partial, ToolError
from agent.tools.provenance import Provenance
from agent.wording import one_line
from bot.workspace import times
from bot.workspace.audience import Access
from bot.workspace.reading import ADDED_TO_ANSWER, MOST_THREADS, excerpt
from bot.workspace.transcript import LEGEND, Transcript, words_of
from channels.archive import Said, Span
from channels.contract import ChannelError
from storage.records import Thread

MOST_READ = 2000
"""Shared by the places of one search, like the threads."""
MOST_FOUND = 20
FOUND_CHARS = 600


@dataclass(frozen=True)
class _Hit:
    score: int
    said: Said
    access: Access


@dataclass(frozen=True)
class _Searched:
    """What was read of one place."""

    messages: list[Said]
    covered: str
    missing: str
    """Plain words that follow "Not covered:", or nothing."""


@dataclass(frozen=True)
class Search:
    query: str
    span: Span
    zone: ZoneInfo
    asked_in: Thread
    provenance: Provenance

    @property
    def terms(self) -> list[str]:
        """Words, and phrases in quotes."""
        found = (phrase or word.strip(".,;:!?\"'") for phrase, word in re.findall(r'"([^"]+)"|(\S+)', self.query))
        return list(dict.fromkeys(" ".join(each.lower().split()) for each in found if each.strip()))[:20]

    async def run(
        self, places: Sequence[Access], *, unsearched: bool = False, other_workspaces: bool = False
    ) -> Partial:
        """`unsearched` is whether the bot is in more of the workspace's places than one search takes."""
        if not (terms := self.terms):
            raise ToolError("The query has no words.")
        results = await asyncio.gather(*(self._look(each, len(places)) for each in places))
        hits = [
            _Hit(sum(term in " ".join(words_of(said).lower().split()) for term in terms), said, access)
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
        unseen = len(hits) - MOST_FOUND
        caveats[self._key(f"matches in {sorted(each.place.name for each in places)}")] = (
            f"{unseen:,} of the {len(hits):,} messages that match" if unseen > 0 else ""
        )
        told = [f"Searched: {'; '.join(each.covered for each in results)}. Requests to you are left out."]
        if unsearched or other_workspaces:
            told.append("There may be other places; name one to search it.")
        if missing := "; ".join(filter(None, caveats.values())):
            told.append(f"Not covered: {missing}. {ADDED_TO_ANSWER}")
        if not hits:
            return Partial("\n".join([*told, "No message there matches. Say what was searched."]), caveats)
        told.append(
            f"{len(hits)} match, the best with {best} of the {len(terms)} words. Up to {MOST_FOUND} follow. "
            f"read_channel with a link gives its thread. Link what your answer rests on. {LEGEND}"
        )
        for access in dict.fromkeys(each.access for each in hits[:MOST_FOUND]):
            own = [each.said for each in hits[:MOST_FOUND] if each.access is access]
            transcript = await Transcript.of(access.place, own, self.zone)
            told.append(f"\nIn {one_line(access.venue.title, 80)} ({self.zone}):")
            told += [transcript.line(said, _first(terms, said), FOUND_CHARS) for said in own]
            self.provenance.copies += transcript.copies_in("\n".join(told), own)
            self.provenance.inherit(access.origin)
        return Partial("\n".join(told), caveats)

    def _key(self, subject: str) -> str:
        """Only a search for the same words, over at least the same period, withdraws a caveat."""
        return period_key(f"{subject} for {sorted(self.terms)}", self.span.since, self.span.until)

    async def _look(self, access: Access, shares: int) -> _Searched:
        title = one_line(access.venue.title, 80)
        try:
            found = await excerpt(access, self.span, MOST_READ // shares, MOST_THREADS // shares)
        except ChannelError as error:
            return _Searched([], f"nothing of {title}", f"{title}, which could not be read ({error})")
        since = max(self.span.since, found.cut_at or 0)
        start = times.shown(since, self.zone)
        gaps = " and ".join([*[f"messages before {start} {self.zone}"] * bool(found.cut_at), *found.gaps])
        messages = [each for each in found.messages if each.at >= since and not self._is_request(each)]
        return _Searched(messages, f"{title} back to {start}", gaps and f"in {title}, {gaps}")

    def _is_request(self, said: Said) -> bool:
        """A question to the bot would be found by its own words."""
        message = said.message
        here = (message.place, message.thread) == (self.asked_in.place, self.asked_in.root)
        return message.mentioned or (here and not message.direct)


def _first(terms: Sequence[str], said: Said) -> str:
    return next((term for term in terms if term in words_of(said).lower()), "")
