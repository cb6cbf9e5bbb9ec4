"""Reads the details and history of Slack's channels. There is no search, because a bot's token can't use Slack's."""

import asyncio
import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from channels.base import ChannelError, Refused
from channels.history import HistoryExcerpt, HistoryMessage, Permalink, PlaceInfo, PlaceVisibility, TimeRange
from channels.slack import mrkdwn
from channels.slack.api import ApiCall, Json, SlackApi, SlackBotIdentity, paginate
from channels.slack.conversations import is_direct, joined_channels, joined_of_type, list_members
from channels.slack.lookup import SlackLookup
from channels.slack.messages import SlackMessageReader
from channels.slack.read_limiter import ReadRateLimiter

PAGE_SIZE = 999
THREADS_PER_PAGE = 5
"""For every so many threads that a reading may open, it checks one page of older messages for new replies."""
MAX_REPLIES = 5000
MAX_SINGLE_LOOKUPS = 20
"""Up to this many people are looked up one by one. For more, listing the whole workspace is cheaper."""

_PERMALINK = re.compile(r"https?://[^\s/]+/archives/([CDG][A-Z0-9]*)/p(\d{10})(\d{6})\b(?:\?thread_ts=(\d+\.\d+))?")


class SlackHistoryReader:
    """The `HistoryReader` for a Slack workspace. A `ReadRateLimiter` keeps it to a share of Slack's limits."""

    def __init__(self, api: SlackApi, lookup: SlackLookup) -> None:
        self._api = api
        self._lookup = lookup
        self._limiter = ReadRateLimiter(api)

    def links_in(self, text: str) -> list[Permalink]:
        return [
            Permalink(place=match[1], message=f"{match[2]}.{match[3]}", written=match[0], thread=match[4] or "")
            for match in _PERMALINK.finditer(text)
        ]

    async def link(self, place: str, message: str) -> str:
        return _permalink(await self._api.identity(), place, message)

    async def places(self) -> dict[str, list[str]]:
        return {place: [name] for place, name in (await joined_channels(self._api, self._limiter.call)).items()}

    async def public_places(self) -> set[str]:
        return set(await joined_of_type(self._api, "public_channel", self._limiter.call))

    async def place_info(self, place: str) -> PlaceInfo:
        if is_direct(place):
            members = PlaceVisibility.MEMBERS
            return PlaceInfo(title="a direct message", open_to=members, seen_by=members, direct=True)
        channel = (await self._limiter.call("conversations_info", channel=place))["channel"]
        open_to = PlaceVisibility.ORGANISATION if channel.get("is_private") is False else PlaceVisibility.MEMBERS
        # Another organisation decides by itself who sees its side of a shared channel.
        is_shared = any(channel.get(flag) for flag in ("is_shared", "is_ext_shared", "is_pending_ext_shared"))
        descriptions = dict.fromkeys((channel.get(key) or {}).get("value") or "" for key in ("topic", "purpose"))
        me = await self._api.identity()
        return PlaceInfo(
            title=f"#{channel.get('name') or place}",
            open_to=open_to,
            seen_by=PlaceVisibility.WORLD if is_shared else open_to,
            topic=mrkdwn.to_markdown(" · ".join(filter(None, descriptions)), me.user),
        )

    async def members(self, place: str, *, invited: bool) -> set[str]:
        me = await self._api.identity()
        return {f"slack:{user}" for user in await list_members(self._limiter.call, place) if user != me.user}

    async def guests(self, people: Collection[str]) -> set[str]:
        unconfirmed = set(people) - (await self._lookup.full_members() if len(people) > MAX_SINGLE_LOOKUPS else set())
        for person in sorted(unconfirmed)[:MAX_SINGLE_LOOKUPS]:
            with suppress(Refused):
                if not (await self._lookup.profile(person)).guest:
                    unconfirmed.remove(person)
        return unconfirmed

    async def last_joined(self, place: str, people: Collection[str]) -> float:
        return 0  # A member sees all of a channel's past.

    async def read(self, place: str, span: TimeRange, most: int, threads: int) -> HistoryExcerpt:
        collector = await self._new_collector(partial(self._limiter.call, bulk=True), place)
        roots, cut_at = await collector.top_level(span, most, older_pages=max(1, threads // THREADS_PER_PAGE))
        since = cut_at or span.since
        active = [raw for raw in roots if float(raw.get("latest_reply") or 0) > since]
        active.sort(key=lambda raw: float(raw["latest_reply"]), reverse=True)
        opened = 0
        cause = "there are too many"
        try:
            for root in active[:threads]:
                with suppress(Refused):  # The thread was deleted meanwhile.
                    await collector.replies(root["ts"], TimeRange(since, span.until))
                opened += 1
        except ChannelError as error:
            cause = str(error)
        if opened < len(active):
            collector.gaps.append(f"the replies in {len(active) - opened} of {len(active)} threads ({cause})")
        return HistoryExcerpt(list(collector.found.values()), cut_at, list(dict.fromkeys(collector.gaps)))

    async def thread(self, place: str, link: Permalink, most: int) -> HistoryExcerpt:
        collector = await self._new_collector(self._limiter.call, place)
        root = await collector.replies(link.thread or link.message, TimeRange(0))
        if root not in (link.thread, link.message):
            await collector.replies(root, TimeRange(0))
        if not collector.found:
            raise Refused("message_not_found")
        by_age = sorted(collector.found, key=float)
        kept = {root, link.message, *by_age[-most:]} & collector.found.keys()
        if len(kept) < len(by_age):
            collector.gaps.append(f"{len(by_age) - len(kept)} earlier replies")
        return HistoryExcerpt([collector.found[ts] for ts in kept], gaps=list(dict.fromkeys(collector.gaps)))

    async def _new_collector(self, call: ApiCall, place: str) -> "_MessageCollector":
        me = await self._api.identity()
        return _MessageCollector(call, me, SlackMessageReader(me.user, self._lookup, agent_pane=True), place)


@dataclass
class _MessageCollector:
    """Collects the messages of one reading of a channel, and notes what it has to leave out."""

    call: ApiCall
    me: SlackBotIdentity
    reader: SlackMessageReader
    place: str
    found: dict[str, HistoryMessage] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)

    async def top_level(self, span: TimeRange, most: int, older_pages: int) -> tuple[list[Json], float | None]:
        """Collect up to `most` top-level messages of the period, the newest first.

        Old threads can have new replies, so up to `older_pages` further pages are fetched too. Return every message
        that was fetched, and the time at which collecting stopped if that was inside the period.
        """
        seen: list[Json] = []
        taken = 0
        cut_at = None
        past_end = False
        arguments = {"channel": self.place, "limit": PAGE_SIZE, **_range_arguments(TimeRange(0, span.until))}
        try:
            async for page in paginate(self.call, "conversations_history", "messages", **arguments):
                if past_end:
                    older_pages -= 1
                for raw in page:
                    if float(raw["ts"]) > span.since and taken < most:
                        taken += 1
                        await self._collect(raw)
                    elif not past_end:
                        past_end = True
                        if float(raw["ts"]) > span.since:
                            cut_at = float(seen[-1]["ts"])
                            # A reading that was cut is often continued, so save the rate limit for that.
                            older_pages = 1
                    seen.append(raw)
                if page.more and not older_pages:
                    break
            else:
                return seen, cut_at
        except ChannelError as error:
            if not seen:
                raise
            if not past_end:
                cut_at = float(seen[-1]["ts"])
                self.gaps.append(f"anything older ({error})")
        self.gaps.append(f"new replies in threads that began more than {len(seen):,} messages back")
        return seen, cut_at

    async def replies(self, ts: str, span: TimeRange) -> str:
        """Collect a thread, and return its root's `ts`. If `ts` is a reply, Slack returns only that reply."""
        root = ts
        count = 0
        arguments = {"channel": self.place, "ts": ts, "limit": PAGE_SIZE, **_range_arguments(span)}
        async for page in paginate(self.call, "conversations_replies", "messages", **arguments):
            for raw in page:
                root = raw.get("thread_ts") or root
                count += raw["ts"] != root
                await self._collect(raw)
            if page.more and count >= MAX_REPLIES:
                self.gaps.append(f"the latest replies in a thread that has more than {count:,}")
                break
        return root

    async def _collect(self, raw: Json) -> None:
        try:
            message = await self.reader.read(self.place, raw, notices=True)
        except ValueError:
            self.gaps.append("a message whose form I don't know")
            return
        if message:
            link = _permalink(self.me, self.place, message.message, message.thread)
            self.found[message.message] = HistoryMessage(message, float(message.message), link)
        if len(self.found) % 100 == 0:
            await asyncio.sleep(0)  # A page has up to a thousand messages, so let other tasks run.


def _range_arguments(span: TimeRange) -> dict[str, str]:
    return {name: f"{at:.6f}" for name, at in (("oldest", span.since), ("latest", span.until)) if 0 < at < math.inf}


def _permalink(me: SlackBotIdentity, place: str, ts: str, thread: str = "") -> str:
    link = f"{me.url.rstrip('/')}/archives/{place}/p{ts.replace('.', '')}"
    return link if thread in ("", ts) else f"{link}?thread_ts={thread}&cid={place}"
