"""Sends, edits and deletes the bot's Slack messages."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from channels.base import Post, Refused, UneditableError
from channels.slack import blocks, files, thread_reader
from channels.slack.api import Json, SlackApi
from channels.slack.lookup import SlackLookup
from channels.slack.streams import SlackStreams

_BLOCK_ERRORS = ("invalid_blocks", "msg_blocks_too_long", "msg_blocks_too_many", "msg_too_long")


class SlackSender:
    """Implements `create`, `edit` and `delete` of `Channel`: as a message, a stream, a file or a private reply."""

    def __init__(self, api: SlackApi, lookup: SlackLookup, streams: SlackStreams, *, native: bool) -> None:
        self._api = api
        self._lookup = lookup
        self._streams = streams
        self._native = native

    async def create(self, post: Post) -> str:
        if post.private_to:
            await self._send_privately(post, post.private_to)
            return "private"
        return await self._post(post)

    async def edit(self, ref: str, post: Post) -> None:
        if post.private_to or await self._streams.extend(ref, post):
            return
        try:
            await self._send("chat_update", post, ts=ref)
        except Refused as refusal:
            if str(refusal) != "streaming_state_conflict":
                raise
            await self._streams.stop(ref, post)  # An earlier process began the stream.
            await self._send("chat_update", post, ts=ref)

    async def delete(self, place: str, ref: str) -> None:
        self._streams.forget(place, ref)
        with suppress(UneditableError):
            if ref.startswith(files.REF_PREFIX):
                await self._api.call("files_delete", file=ref.removeprefix(files.REF_PREFIX))
            else:
                await self._api.call("chat_delete", channel=place, ts=ref)

    async def _post(self, post: Post) -> str:
        if post.file:
            return await files.upload(self._api, post, post.file)
        if self._native and post.draft and post.thread and (ts := await self._start_stream(post)):
            return ts
        no_previews = {"unfurl_links": False, "unfurl_media": False}
        where = {"thread_ts": post.thread or None, "metadata": blocks.marker_metadata(post)}
        return str((await self._send("chat_postMessage", post, **where, **no_previews))["ts"])

    async def _start_stream(self, post: Post) -> str | None:
        try:
            team = await self._lookup.team_of(post.requester)
        except Refused:
            return None
        return await self._streams.start(post, team)

    async def _send_privately(self, post: Post, person: str) -> None:
        """Show a post to one person: through the response URL, else as an ephemeral message, else in a DM.

        A response URL works five times, for half an hour. Only a DM can take a file.
        """
        if not post.file:
            forms = (blocks.render_message(post, plain=plain) for plain in (False, True))
            if post.handle and await self._api.respond(post.handle, *forms):
                return
            # In a thread that has no reply yet, Slack accepts an ephemeral message but shows it to nobody.
            thread = (
                post.thread
                if post.thread and await thread_reader.has_replies(self._api, post.place, post.thread)
                else ""
            )
            with suppress(Refused):
                user = person.removeprefix("slack:")
                await self._send("chat_postEphemeral", post, user=user, thread_ts=thread or None)
                return
        direct = await self._lookup.open_direct(person)
        await self._post(replace(post, place=direct or "", thread="", private_to=None))

    async def _send(self, method: str, post: Post, **arguments: Any) -> Json:
        arguments |= {"channel": post.place, "parse": "none"}
        try:
            return await self._api.call(method, **arguments, **blocks.render_message(post, self._lookup.places))
        except Refused as refusal:
            # Slack turns Markdown into blocks of its own, and those have limits that can't be measured here.
            if str(refusal) not in _BLOCK_ERRORS:
                raise
            return await self._api.call(method, **arguments, **blocks.render_message(post, plain=True))
