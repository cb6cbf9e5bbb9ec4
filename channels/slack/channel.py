"""The Slack channel."""

import asyncio
import time
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from aiohttp import web

from channels.contract import Allowance, Inbox, Post, Profile, RateLimited, Refused, Uneditable, Unreachable
from channels.slack import blocks
from channels.slack.api import Api
from channels.slack.receiver import Receiver
from channels.slack.settings import SlackSettings
from channels.splitting import split

PROFILE_SECONDS = 600
REFRESH_SECONDS = 1.0
"""How long a message waits for news of a person who is known already."""
SETTLE_SECONDS = 1.0
"""How long a send of unknown fate gets to show up in the history."""
_CLOCK_SLACK = 3600
_NOT_THERE = ("channel_not_found", "not_in_channel", "thread_not_found")
_BAD_BLOCKS = ("invalid_blocks", "msg_blocks_too_long", "msg_blocks_too_many", "msg_too_long")


class SlackChannel:
    account = "slack"

    def __init__(self, settings: SlackSettings, inbox: Inbox) -> None:
        # 10 edits at once and 40 a minute after that stay within Slack's 50 in any minute.
        self.allowance = Allowance(1.0 if settings.streaming == "edits" else None, per_second=40 / 60, burst=10)
        self._api = Api(settings)
        self._receiver = Receiver(settings, self._api, inbox)
        self._profiles: dict[str, tuple[Profile, float]] = {}
        self._looking_up: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def problem(self) -> str | None:
        return self._receiver.problem

    def routes(self) -> list[web.RouteDef]:
        return self._receiver.routes()

    async def run(self) -> None:
        async with self._api.http:
            await self._receiver.run()

    async def profile(self, place: str, person: str) -> Profile:
        async with self._looking_up.setdefault(person, asyncio.Lock()):
            known, until = self._profiles.get(person, (None, 0))
            if known and time.monotonic() < until:
                return known
            try:
                async with asyncio.timeout(REFRESH_SECONDS if known else None):
                    profile = await self._look_up(person.removeprefix("slack:"))
                self._profiles[person] = profile, time.monotonic() + PROFILE_SECONDS
            except (TimeoutError, RateLimited, Unreachable):
                if not known:
                    raise
                self._profiles[person] = known, time.monotonic() + PROFILE_SECONDS / 10
            return self._profiles[person][0]

    def split(self, text: str) -> list[str]:
        return split(text, blocks.MAX_BYTES, blocks.measure)

    async def create(self, post: Post) -> str:
        thread = post.thread or None
        if post.private_to:
            if not (post.handle and await self._api.respond(post.handle, blocks.message(post))):
                user = post.private_to.removeprefix("slack:")
                await self._send("chat_postEphemeral", post, user=user, thread_ts=thread)
            return "ephemeral"
        try:
            no_previews = {"unfurl_links": False, "unfurl_media": False}
            sent = await self._send(
                "chat_postMessage", post, thread_ts=thread, metadata=blocks.metadata(post), **no_previews
            )
        except Refused as refusal:
            if post.handle:
                text = f"I can't post here (`{refusal}`), so I did not start on that. Invite me, or ask me in a DM."
                await self._api.respond(post.handle, blocks.message(replace(post, text=text)))
            raise
        return str(sent["ts"])

    async def edit(self, ref: str, post: Post) -> None:
        await self._send("chat_update", post, ts=ref)

    async def delete(self, place: str, ref: str) -> None:
        try:
            await self._api.call("chat_delete", channel=place, ts=ref)
        except Uneditable:
            return

    async def find(self, post: Post) -> list[str]:
        if post.private_to:
            return []
        await asyncio.sleep(SETTLE_SECONDS)
        me = await self._receiver.identity()
        method = "conversations_replies" if post.thread else "conversations_history"
        where = {"ts": post.thread} if post.thread else {"oldest": f"{post.created_at - _CLOCK_SLACK:.6f}"}
        found: set[str] = set()
        cursor = None
        while True:
            try:
                page = await self._api.call(
                    method, channel=post.place, cursor=cursor, limit=200, include_all_metadata=True, **where
                )
            except RateLimited as limited:
                raise Unreachable("can't look for an earlier send yet", limited.seconds) from None
            except Refused as refusal:
                if str(refusal) in _NOT_THERE:
                    return []
                raise Unreachable(f"can't look for an earlier send: {refusal}") from None
            ours = (m for m in page["messages"] if m.get("user") == me.user or (me.bot and m.get("bot_id") == me.bot))
            found |= {message["ts"] for message in ours if blocks.carries(message, post.marker)}
            if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                return sorted(found)

    async def _send(self, method: str, post: Post, **arguments: Any) -> dict[str, Any]:
        arguments |= {"channel": post.place, "parse": "none"}
        try:
            return await self._api.call(method, **arguments, **blocks.message(post))
        except Refused as refusal:
            # Slack turns Markdown into blocks of its own, and those have limits that can't be measured here.
            if str(refusal) not in _BAD_BLOCKS:
                raise
            return await self._api.call(method, **arguments, **blocks.message(post, plain=True))

    async def _look_up(self, user_id: str) -> Profile:
        me = await self._receiver.identity()
        user = (await self._api.call("users_info", user=user_id))["user"]
        names = user.get("profile") or {}
        same_org = me.enterprise and (user.get("enterprise_user") or {}).get("enterprise_id") == me.enterprise
        outsider = user.get("is_stranger") or (user.get("team_id", me.team) != me.team and not same_org)
        return Profile(
            names.get("display_name") or names.get("real_name") or user.get("real_name") or user.get("name") or user_id,
            guest=bool(outsider or user.get("is_restricted") or user.get("is_ultra_restricted")),
        )
