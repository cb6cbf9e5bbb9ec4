"""Reads what was said: a thread so far, and our own messages after a send of unknown fate."""

import asyncio
from collections.abc import AsyncIterator

import structlog

from channels.base import ChannelError, Inbound, Post, RateLimited, Refused, ThreadHistory, Unreachable
from channels.slack import blocks, files
from channels.slack.api import Json, SlackApi
from channels.slack.messages import SlackMessageReader
from channels.slack.rate_limits import TIER_3_PER_MINUTE
from channels.slack.thread_cache import SlackThreadCache

log = structlog.get_logger()

SETTLE_SECONDS = 1.0
"""How long a send of unknown fate gets to show up in the history."""
_CLOCK_SKEW = 3600
_NOT_THERE = ("channel_not_found", "not_in_channel", "thread_not_found")


async def iter_messages(api: SlackApi, place: str, thread: str, **span: str) -> AsyncIterator[Json]:
    """Those of a thread, or of a place's top level."""
    method, root = ("conversations_replies", {"ts": thread}) if thread else ("conversations_history", {})
    async for page in api.paginate(
        method, "messages", channel=place, limit=999, include_all_metadata=True, **root, **span
    ):
        for message in page:
            yield message


async def read_thread_history(
    api: SlackApi, reader: SlackMessageReader, cache: SlackThreadCache, event: Inbound, most: int
) -> ThreadHistory:
    found = cache.get(event.place, event.thread) or []
    if not any(raw["ts"] == event.message for raw in found):
        found = [raw async for raw in iter_messages(api, event.place, event.thread, latest=event.message)]
    # Each page begins with the root again.
    before = {raw["ts"]: raw for raw in found if float(raw["ts"]) < float(event.message)}
    root = [before.pop(event.thread)] if event.thread in before else []
    read = []
    for raw in [*root, *list(before.values())[-most:]]:
        try:
            read.append(await reader.read(event.place, raw, notices=True))
        except ValueError:
            log.warning("skipped a malformed Slack message", place=event.place, ts=raw["ts"])
    left_out = max(0, len(before) - most)
    return ThreadHistory([each for each in read if each], complete=not left_out, left_out=left_out)


async def has_replies(api: SlackApi, place: str, thread: str) -> bool:
    """False also if Slack can't say so at once."""
    if api.usage.seconds_until_below("conversations_replies", TIER_3_PER_MINUTE):
        return False
    try:
        found = (await api.call("conversations_replies", channel=place, ts=thread, limit=2))["messages"]
    except ChannelError:
        return False
    return any(each.get("reply_count") or each["ts"] != thread for each in found)


async def find_sent_post(api: SlackApi, post: Post) -> list[str]:
    await asyncio.sleep(files.SHARING_SECONDS if post.file else SETTLE_SECONDS)
    me = await api.identity()
    span = {} if post.thread else {"oldest": f"{post.created_at - _CLOCK_SKEW:.6f}"}
    try:
        ours = [message async for message in iter_messages(api, post.place, post.thread, **span) if me.wrote(message)]
    except RateLimited as limited:
        raise Unreachable("can't look for an earlier send yet", limited.seconds) from None
    except Refused as refusal:
        if str(refusal) in _NOT_THERE:
            return []
        raise Unreachable(f"can't look for an earlier send: {refusal}", lasting=True) from None
    marked = sorted((message for message in ours if blocks.has_marker(message, post.marker)), key=lambda m: m["ts"])
    return list(dict.fromkeys(files.file_ref_of(message) if post.file else message["ts"] for message in marked))
