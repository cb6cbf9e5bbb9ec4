"""Keeps an account's threads up to date with the outbox."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import SWEEP_SECONDS, Bell, Dispatcher, Topic
from agent.dispatch.facts import PostRefused
from agent.wording import escape, one_line
from bot.bridge import grouping
from bot.bridge.pacing import Pacer
from bot.bridge.rereading import Rereading
from bot.bridge.sending import Sending
from bot.bridge.threads import Threads
from channels.contract import Channel, ChannelError, RateLimited, Refused, Unreachable
from storage import outbox
from storage.blobs import Blobs
from storage.columns import new_id
from storage.database import Database, StorageError
from storage.keyring import Keyring
from storage.records import Content, Post

log = structlog.get_logger()

MOST_TRIES = 10
"""A post that keeps tripping over our own code or a lasting fault is given up, so that its thread can go on."""


class Publisher:
    def __init__(
        self,
        channel: Channel,
        db: Database,
        dispatcher: Dispatcher,
        blobs: Blobs,
        threads: Threads,
        keys: Callable[[], Keyring],
    ) -> None:
        self._channel = channel
        self._db = db
        self._dispatcher = dispatcher
        self._blobs = blobs
        self._threads = threads
        self._keys = keys
        self._pacer = Pacer(channel.allowance, time.monotonic())
        self._outbox = Rereading(db, outbox.due, channel.account)
        self._in_flight: dict[str, Post] = {}
        self._lasting_faults: Counter[str] = Counter()

    async def run(self) -> None:
        with self._dispatcher.listen(self._channel.account, Topic.OUTBOX) as bell:
            async with asyncio.TaskGroup() as group:
                while True:
                    # A send that ends during the read leaves its thread's rows stale, so that thread sits out.
                    in_flight = list(self._in_flight.values())
                    due = await self._due()
                    plan = self._pacer.plan(due, in_flight, time.monotonic())
                    self._in_flight |= {post.marker: post for post in plan.posts}
                    for post in plan.posts:
                        followers = self._followers(post, due, in_flight)
                        self._in_flight |= {each.marker: replace(each, leader=post.marker) for each in followers}
                        group.create_task(self._send(post, followers, bell))
                    await self._refresh_groups(due, in_flight, bell)
                    await bell.wait(min(SWEEP_SECONDS, max(plan.wait, 0.02)))

    async def _due(self) -> list[Post]:
        try:
            return await self._outbox.rows()
        except StorageError as error:
            log.warning("can't read the outbox", cause=str(error))
            return []

    def _followers(self, post: Post, due: Sequence[Post], in_flight: Sequence[Post]) -> list[Post]:
        if not (post.automation and self._pacer.has_storm(post.thread.place)):
            return []
        busy = {each.session_id for each in (*in_flight, *self._in_flight.values()) if each is not post}
        return grouping.companions(post, [each for each in due if each.session_id not in busy])

    async def _refresh_groups(self, due: Sequence[Post], in_flight: Sequence[Post], bell: Bell) -> None:
        """A follower that has changed since its group was shown needs an edit of the leader's message."""
        pending = {post.marker for post in (*due, *in_flight)}
        for follower in {post.leader: post for post in due if post.leader and post.leader not in pending}.values():
            with suppress(StorageError):
                await self._db.write(outbox.refresh_group, follower)
                bell.ring()

    async def _send(self, post: Post, followers: Sequence[Post], bell: Bell) -> None:
        post = replace(post, leader=post.marker) if followers else post
        sending = Sending(post, self._channel, self._db, self._blobs, self._threads, self._keys())
        where: dict[str, object] = {"account": self._channel.account, "place": post.thread.place, "post": post.marker}
        where |= {"session": post.session_id, "turn": post.turn_id or None}
        try:
            if followers:
                await self._db.write(outbox.form_group, post, followers)
            await (sending.run() if post.thread.place else self._threads.address(post))
            self._finished(post)
        except RateLimited as limited:
            self._pacer.limited(post, limited.seconds, time.monotonic(), creating=sending.creating)
        except (Unreachable, StorageError) as error:
            log.warning("a post has to wait", **where, cause=str(error))
            unreachable = error if isinstance(error, Unreachable) else Unreachable(str(error))
            self._pacer.failed(post, unreachable.seconds, time.monotonic())
            # The tries of an outage never count, however long it lasts.
            if unreachable.lasting and not self._channel.problem and self._is_last_try(post):
                await self._abandon(post, error)
        except Exception as error:
            refused = isinstance(error, Refused)
            if not (refused and post.opens_thread):
                log.error("a post failed", **where, cause=str(error) if refused else None, exc_info=not refused)
            self._pacer.failed(post, None, time.monotonic())
            if self._is_last_try(post) or refused:
                await self._abandon(post, error)
        finally:
            for creating in sending.extra_requests:
                self._pacer.spend(creating=creating)
            for each in (post, *followers):
                del self._in_flight[each.marker]
            bell.ring()

    def _is_last_try(self, post: Post) -> bool:
        """Counts a fault that waiting will probably not mend."""
        self._lasting_faults[post.marker] += 1
        return self._lasting_faults[post.marker] >= MOST_TRIES

    def _finished(self, post: Post) -> None:
        self._pacer.finished(post)
        del self._lasting_faults[post.marker]

    async def _abandon(self, post: Post, error: Exception) -> None:
        with suppress(StorageError):
            # An exception of any other kind may quote the post.
            cause = str(error) if isinstance(error, ChannelError | StorageError) else ""
            await self._db.write(self._give_up, post, cause or type(error).__name__)
            self._finished(post)

    def _give_up(self, conn: Connection, post: Post, cause: str) -> None:
        members = outbox.in_group(conn, post.leader) if post.leader else ()
        for each in (post, *(member for member in members if member.is_follower)):
            self._record_refusal(conn, each, cause)

    def _record_refusal(self, conn: Connection, post: Post, cause: str) -> None:
        self._dispatcher.report(conn, PostRefused(post.thread.account))
        if post.opens_thread:
            self._threads.not_opened(conn, post, cause, time.time())
            return
        outbox.mark_shown(conn, post, cause)
        self._threads.operators().post_refused(conn, post, cause, time.time())
        if post.content.file:
            # The model was told that the file is on its way, and may have said so.
            text = f"⚠️ I could not post {post.content.text} ({escape(one_line(cause, 100))})."
            outbox.add(conn, replace(post, marker=new_id(), content=Content(text), revision=1, parts=()))
