"""Slack's channels as a reader finds them. A bot's token can't use Slack's search, so there is only the history."""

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
"""For every so many threads that a reading may open, it looks through a page of older messages for new replies."""
MAX_REPLIES = 5000
MAX_SINGLE_LOOKUPS = 20
"""So many are looked up one by one. For more, the workspace's list is cheaper."""

_PERMALINK = re.compile(r"https?://[^\s/]+/archives/([CDG][A-Z0-9]*)/p(\d{10})(\d{6})\b(?:\?thread_ts=(\d+\.\d+))?")


class SlackHistoryReader:
    def __init__(self, api: SlackApi, lookup: SlackLookup) -> None:
        self._api = api
        self._lookup = lookup
        self._ration = ReadRateLimiter(api)

    def links_in(self, text: str) -> list[Permalink]:
        return [Permalink(at[1], f"{at[2]}.{at[3]}", at[0], at[4] or "") for at in _PERMALINK.finditer(text)]

    async def link(self, place: str, message: str) -> str:
        return _permalink(await self._api.identity(), place, message)

    async def places(self) -> dict[str, list[str]]:
        return {place: [name] for place, name in (await joined_channels(self._api, self._ration.call)).items()}

    async def public_places(self) -> set[str]:
        return set(await joined_of_type(self._api, "public_channel", self._ration.call))

    async def place_info(self, place: str) -> PlaceInfo:
        if is_direct(place):
            return PlaceInfo("a direct message", PlaceVisibility.MEMBERS, PlaceVisibility.MEMBERS, direct=True)
        about = (await self._ration.call("conversations_info", channel=place))["channel"]
        reach = PlaceVisibility.ORGANISATION if about.get("is_private") is False else PlaceVisibility.MEMBERS
        # Another organisation decides by itself who sees its side of a shared channel.
        shared = any(about.get(f"is_{each}") for each in ("shared", "ext_shared", "pending_ext_shared"))
        written = dict.fromkeys((about.get(each) or {}).get("value") or "" for each in ("topic", "purpose"))
        topic = mrkdwn.to_markdown(" · ".join(filter(None, written)), (await self._api.identity()).user)
        return PlaceInfo(
            f"#{about.get('name') or place}", reach, PlaceVisibility.WORLD if shared else reach, topic=topic
        )

    async def members(self, place: str, *, invited: bool) -> set[str]:
        me = await self._api.identity()
        return {f"slack:{user}" for user in await list_members(self._ration.call, place) if user != me.user}

    async def guests(self, people: Collection[str]) -> set[str]:
        doubtful = set(people) - (await self._lookup.full_members() if len(people) > MAX_SINGLE_LOOKUPS else set())
        for person in sorted(doubtful)[:MAX_SINGLE_LOOKUPS]:
            with suppress(Refused):
                if not (await self._lookup.profile(person)).guest:
                    doubtful.remove(person)
        return doubtful

    async def last_joined(self, place: str, people: Collection[str]) -> float:
        return 0  # A member sees all of a channel's past.

    async def read(self, place: str, span: TimeRange, most: int, threads: int) -> HistoryExcerpt:
        reading = await self._reading(partial(self._ration.call, bulk=True), place)
        roots, cut_at = await reading.top_level(span, most, older_pages=max(1, threads // THREADS_PER_PAGE))
        since = cut_at or span.since
        active = [each for each in roots if float(each.get("latest_reply") or 0) > since]
        active.sort(key=lambda each: float(each["latest_reply"]), reverse=True)
        opened, cause = 0, "there are too many"
        try:
            for root in active[:threads]:
                with suppress(Refused):  # It was deleted meanwhile.
                    await reading.replies(root["ts"], TimeRange(since, span.until))
                opened += 1
        except ChannelError as error:
            cause = str(error)
        if opened < len(active):
            reading.gaps.append(f"the replies in {len(active) - opened} of {len(active)} threads ({cause})")
        return HistoryExcerpt(list(reading.found.values()), cut_at, list(dict.fromkeys(reading.gaps)))

    async def thread(self, place: str, link: Permalink, most: int) -> HistoryExcerpt:
        reading = await self._reading(self._ration.call, place)
        root = await reading.replies(link.thread or link.message, TimeRange(0))
        if root not in (link.thread, link.message):
            await reading.replies(root, TimeRange(0))
        if not reading.found:
            raise Refused("message_not_found")
        by_age = sorted(reading.found, key=float)
        kept = {root, link.message, *by_age[-most:]} & reading.found.keys()
        if len(kept) < len(by_age):
            reading.gaps.append(f"{len(by_age) - len(kept)} earlier replies")
        return HistoryExcerpt([reading.found[each] for each in kept], gaps=list(dict.fromkeys(reading.gaps)))

    async def _reading(self, call: ApiCall, place: str) -> "_Reading":
        me = await self._api.identity()
        return _Reading(call, me, SlackMessageReader(me.user, self._lookup, agent_pane=True), place)


@dataclass
class _Reading:
    call: ApiCall
    me: SlackBotIdentity
    reader: SlackMessageReader
    place: str
    found: dict[str, HistoryMessage] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)

    async def top_level(self, span: TimeRange, most: int, older_pages: int) -> tuple[list[Json], float | None]:
        """Gives all that it saw, and where it was cut. It reads on past its end, for old threads' new replies."""
        seen: list[Json] = []
        taken, cut_at, over = 0, None, False
        asked = {"channel": self.place, "limit": PAGE_SIZE, **_bounds(TimeRange(0, span.until))}
        try:
            async for page in paginate(self.call, "conversations_history", "messages", **asked):
                older_pages -= over
                for raw in page:
                    if float(raw["ts"]) > span.since and taken < most:
                        taken += 1
                        await self._keep(raw)
                    elif not over:
                        over, cut_at = True, float(seen[-1]["ts"]) if float(raw["ts"]) > span.since else None
                        # A reading that is cut is often continued, and needs its calls for that.
                        older_pages = 1 if cut_at else older_pages
                    seen.append(raw)
                if page.more and not older_pages:
                    break
            else:
                return seen, cut_at
        except ChannelError as error:
            if not seen:
                raise
            if not over:
                cut_at = float(seen[-1]["ts"])
                self.gaps.append(f"anything older ({error})")
        self.gaps.append(f"new replies in threads that began more than {len(seen):,} messages back")
        return seen, cut_at

    async def replies(self, ts: str, span: TimeRange) -> str:
        """Gives the thread's root. Asked for a reply, Slack answers with that alone."""
        root, count = ts, 0
        asked = {"channel": self.place, "ts": ts, "limit": PAGE_SIZE, **_bounds(span)}
        async for page in paginate(self.call, "conversations_replies", "messages", **asked):
            for raw in page:
                root = raw.get("thread_ts") or root
                count += raw["ts"] != root
                await self._keep(raw)
            if page.more and count >= MAX_REPLIES:
                self.gaps.append(f"the latest replies in a thread that has more than {count:,}")
                break
        return root

    async def _keep(self, raw: Json) -> None:
        try:
            said = await self.reader.read(self.place, raw, notices=True)
        except ValueError:
            self.gaps.append("a message whose form I don't know")
            return
        if said:
            link = _permalink(self.me, self.place, said.message, said.thread)
            self.found[said.message] = HistoryMessage(said, float(said.message), link)
        if len(self.found) % 100 == 0:
            await asyncio.sleep(0)  # A page has up to a thousand messages.


def _bounds(span: TimeRange) -> dict[str, str]:
    return {name: f"{at:.6f}" for name, at in (("oldest", span.since), ("latest", span.until)) if 0 < at < math.inf}


def _permalink(me: SlackBotIdentity, place: str, ts: str, thread: str = "") -> str:
    link = f"{me.url.rstrip('/')}/archives/{place}/p{ts.replace('.', '')}"
    return link if thread in ("", ts) else f"{link}?thread_ts={thread}&cid={place}"
