"""Reads a Slack thread: its earlier messages, or the bot's own message after a send with an unknown result."""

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
"""How long a send with an unknown result gets to appear in the history."""
_CLOCK_SKEW_SECONDS = 3600
_NOT_FOUND_ERRORS = ("channel_not_found", "not_in_channel", "thread_not_found")


async def iter_messages(api: SlackApi, place: str, thread: str, **span: str) -> AsyncIterator[Json]:
    """Yield the messages of a thread, or of the place's top level if `thread` is empty."""
    method, root = ("conversations_replies", {"ts": thread}) if thread else ("conversations_history", {})
    async for page in api.paginate(
        method, "messages", channel=place, limit=999, include_all_metadata=True, **root, **span
    ):
        for message in page:
            yield message


async def read_thread_history(
    api: SlackApi, reader: SlackMessageReader, cache: SlackThreadCache, event: Inbound, most: int
) -> ThreadHistory:
    """Implement `GroupChannel.thread_history`."""
    found = cache.get(event.place, event.thread) or []
    if not any(raw["ts"] == event.message for raw in found):
        found = [raw async for raw in iter_messages(api, event.place, event.thread, latest=event.message)]
    # Each page begins with the root again.
    before = {raw["ts"]: raw for raw in found if float(raw["ts"]) < float(event.message)}
    root = [before.pop(event.thread)] if event.thread in before else []
    parsed = []
    for raw in [*root, *list(before.values())[-most:]]:
        try:
            parsed.append(await reader.read(event.place, raw, notices=True))
        except ValueError:
            log.warning("skipped a malformed Slack message", place=event.place, ts=raw["ts"])
    left_out = max(0, len(before) - most)
    return ThreadHistory([message for message in parsed if message], complete=not left_out, left_out=left_out)


async def has_replies(api: SlackApi, place: str, thread: str) -> bool:
    """Return whether the thread has a reply. The result is also False if Slack can't say so at once."""
    if api.usage.seconds_until_below("conversations_replies", TIER_3_PER_MINUTE):
        return False
    try:
        found = (await api.call("conversations_replies", channel=place, ts=thread, limit=2))["messages"]
    except ChannelError:
        return False
    return any(raw.get("reply_count") or raw["ts"] != thread for raw in found)


async def find_sent_post(api: SlackApi, post: Post) -> list[str]:
    """Implement `Channel.find`: look in the history for the bot's messages that carry the post's marker."""
    await asyncio.sleep(files.SHARING_SECONDS if post.file else SETTLE_SECONDS)
    me = await api.identity()
    span = {} if post.thread else {"oldest": f"{post.created_at - _CLOCK_SKEW_SECONDS:.6f}"}
    try:
        ours = [message async for message in iter_messages(api, post.place, post.thread, **span) if me.wrote(message)]
    except RateLimited as limited:
        raise Unreachable("can't look for an earlier send yet", limited.seconds) from None
    except Refused as refusal:
        if str(refusal) in _NOT_FOUND_ERRORS:
            return []
        raise Unreachable(f"can't look for an earlier send: {refusal}", lasting=True) from None
    marked = sorted((message for message in ours if blocks.has_marker(message, post.marker)), key=lambda raw: raw["ts"])
    return list(dict.fromkeys(files.file_ref_of(message) if post.file else message["ts"] for message in marked))
