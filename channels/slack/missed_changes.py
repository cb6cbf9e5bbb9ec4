"""Finds the edits and deletions made during an outage, by comparing a thread with the messages stored from it."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from channels.base import Inbound, MessageDeletion, RateLimited, Refused
from channels.slack import thread_reader
from channels.slack.api import Json, SlackApi
from channels.slack.messages import SlackMessageReader
from channels.slack.thread_cache import SlackThreadCache

MAX_MESSAGES = 2000
"""The most messages that are read from one thread or place."""
VISIBLE_SECONDS = 85 * 86400
"""A free workspace hides a message after 90 days, which looks exactly like a deletion."""
CLOCK_SKEW_SECONDS = 60
CALLS_PER_MINUTE = 47
"""A check is put off while a method has had this many calls. Slack allows 50."""
_TIMESTAMP = re.compile(r"\d+\.\d{6}")
_NOT_FOUND = ("thread_not_found", "message_not_found")


async def find_missed_changes(
    api: SlackApi,
    reader: SlackMessageReader,
    cache: SlackThreadCache,
    place: str,
    thread: str,
    stored: Mapping[str, float],
) -> list[MessageDeletion | Inbound]:
    """Implement `FindsMissedChanges.missed_changes`."""
    # Slash commands and clicks have other ids, and are not in Slack's history.
    wanted = {ts: stored_at for ts, stored_at in stored.items() if _TIMESTAMP.fullmatch(ts)}
    if not wanted:
        return []
    listed = {raw["ts"]: raw for raw in cache.get(place, thread) or ()}
    if not listed:
        oldest = min(map(float, wanted))
        listed = await _fetch_messages(api, place, thread, oldest=f"{oldest - 1:.6f}")
    visible_from = _visible_from(listed)
    found: list[MessageDeletion | Inbound] = []
    for ts, stored_at in wanted.items():
        if ts not in listed and float(ts) < visible_from:
            continue
        # A message may be stored for another thread than its own, so a missing message is asked for by itself.
        raw = listed.get(ts) or (await _fetch_messages(api, place, ts, oldest=ts, latest=ts, inclusive="true")).get(ts)
        if not raw or raw.get("subtype") == "tombstone":
            found.append(MessageDeletion(place=place, thread=thread, message=ts))
            continue
        with suppress(ValueError):
            if deleted_files := reader.deleted_files(place, raw):
                found.append(deleted_files)
            edit = await reader.read(place, raw)
            if edit and edit.revision and float(edit.revision) > stored_at - CLOCK_SKEW_SECONDS:
                found.append(replace(edit, overtaken=True))
    return found


def _visible_from(listed: Mapping[str, Json]) -> float:
    """Return the time before which a message may be missing from the listing without having been deleted."""
    times = [float(ts) for ts, raw in listed.items() if raw.get("subtype") != "tombstone"]
    if len(listed) >= MAX_MESSAGES:
        return min(times, default=time.time())
    return min([time.time() - VISIBLE_SECONDS, *times])


async def _fetch_messages(api: SlackApi, place: str, thread: str, **span: str) -> dict[str, Json]:
    """Return messages by their `ts`. Raise `Refused` if the place can't be read, which says nothing of its messages."""
    if wait := api.usage.seconds_until_below(f"conversations_{'replies' if thread else 'history'}", CALLS_PER_MINUTE):
        raise RateLimited(wait)
    listed: dict[str, Json] = {}
    try:
        async for raw in thread_reader.iter_messages(api, place, thread, **span):
            listed[raw["ts"]] = raw
            if len(listed) >= MAX_MESSAGES:
                break
    except Refused as refusal:
        if str(refusal) not in _NOT_FOUND:
            raise
    return listed
