"""Stage 1: the loop that reads an account's outbox and sends what is due."""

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
"""A post that fails this often through a bug or a permanent fault is given up, so that its thread can go on."""


class Publisher:
    """Sends one account's outbox entries to its channel, and retries or gives up those that fail."""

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
        self._thread_opener = threads
        self._keys = keys
        self._scheduler = Pacer(channel.allowance, time.monotonic())
        self._due_posts = Rereading(db, outbox.due, channel.account)
        self._in_flight: dict[str, Post] = {}
        self._lasting_faults: Counter[str] = Counter()

    async def run(self) -> None:
        with self._dispatcher.listen(self._channel.account, Topic.OUTBOX) as wakeup:
            async with asyncio.TaskGroup() as group:
                while True:
                    # A send that ends during the read leaves its thread's rows stale, so that thread skips this round.
                    in_flight = list(self._in_flight.values())
                    due = await self._read_due()
                    plan = self._scheduler.plan(due, in_flight, time.monotonic())
                    self._in_flight |= {post.marker: post for post in plan.posts}
                    for post in plan.posts:
                        followers = self._choose_followers(post, due, in_flight)
                        self._in_flight |= {member.marker: replace(member, leader=post.marker) for member in followers}
                        group.create_task(self._send(post, followers, wakeup))
                    await self._refresh_groups(due, in_flight, wakeup)
                    await wakeup.wait(min(SWEEP_SECONDS, max(plan.wait, 0.02)))

    async def _read_due(self) -> list[Post]:
        try:
            return await self._due_posts.rows()
        except StorageError as error:
            log.warning("can't read the outbox", cause=str(error))
            return []

    def _choose_followers(self, post: Post, due: Sequence[Post], in_flight: Sequence[Post]) -> list[Post]:
        """Return the posts to send in one message with this post. There are none except in a storm."""
        if not (post.automation and self._scheduler.has_storm(post.thread.place)):
            return []
        busy = {other.session_id for other in (*in_flight, *self._in_flight.values()) if other is not post}
        return grouping.choose_followers(post, [other for other in due if other.session_id not in busy])

    async def _refresh_groups(self, due: Sequence[Post], in_flight: Sequence[Post], wakeup: Bell) -> None:
        """Make a group's leader due again if a follower has changed since the group was shown."""
        pending = {post.marker for post in (*due, *in_flight)}
        changed_by_leader = {post.leader: post for post in due if post.leader and post.leader not in pending}
        for follower in changed_by_leader.values():
            with suppress(StorageError):
                await self._db.write(outbox.refresh_group, follower)
                wakeup.ring()

    async def _send(self, post: Post, followers: Sequence[Post], wakeup: Bell) -> None:
        post = replace(post, leader=post.marker) if followers else post
        delivery = Sending(post, self._channel, self._db, self._blobs, self._thread_opener, self._keys())
        try:
            if followers:
                await self._db.write(outbox.form_group, post, followers)
            if post.thread.place:
                await delivery.run()
            else:
                await self._thread_opener.address(post)
            self._forget(post)
        except RateLimited as limited:
            self._scheduler.limited(post, limited.seconds, time.monotonic(), creating=delivery.creating)
        except (Unreachable, StorageError) as error:
            await self._handle_outage(post, error)
        except Exception as error:
            await self._handle_failure(post, error)
        finally:
            for creating in delivery.extra_requests:
                self._scheduler.spend(creating=creating)
            for member in (post, *followers):
                del self._in_flight[member.marker]
            wakeup.ring()

    async def _handle_outage(self, post: Post, error: Unreachable | StorageError) -> None:
        log.warning("a post has to wait", **self._log_fields(post), cause=str(error))
        unreachable = error if isinstance(error, Unreachable) else Unreachable(str(error))
        self._scheduler.failed(post, unreachable.seconds, time.monotonic())
        # Tries during an outage never count, however long the outage lasts.
        if unreachable.lasting and not self._channel.problem and self._is_last_try(post):
            await self._abandon(post, error)

    async def _handle_failure(self, post: Post, error: Exception) -> None:
        """Handle the platform's refusal, which is final, or a bug."""
        refused = isinstance(error, Refused)
        if not (refused and post.opens_thread):
            log.error(
                "a post failed", **self._log_fields(post), cause=str(error) if refused else None, exc_info=not refused
            )
        self._scheduler.failed(post, None, time.monotonic())
        if self._is_last_try(post) or refused:
            await self._abandon(post, error)

    def _log_fields(self, post: Post) -> dict[str, object]:
        return {
            "account": self._channel.account,
            "place": post.thread.place,
            "post": post.marker,
            "session": post.session_id,
            "turn": post.turn_id or None,
        }

    def _is_last_try(self, post: Post) -> bool:
        """Count a fault that waiting will probably not fix, and return True if the post has had all its tries."""
        self._lasting_faults[post.marker] += 1
        return self._lasting_faults[post.marker] >= MOST_TRIES

    def _forget(self, post: Post) -> None:
        self._scheduler.finished(post)
        del self._lasting_faults[post.marker]

    async def _abandon(self, post: Post, error: Exception) -> None:
        with suppress(StorageError):
            # The message of any other exception may quote the post, so only its type is recorded.
            cause = str(error) if isinstance(error, ChannelError | StorageError) else ""
            await self._db.write(self._record_group_refused, post, cause or type(error).__name__)
            self._forget(post)

    def _record_group_refused(self, conn: Connection, post: Post, cause: str) -> None:
        members = outbox.in_group(conn, post.leader) if post.leader else ()
        followers = [member for member in members if member.is_follower]
        for refused in (post, *followers):
            self._record_refusal(conn, refused, cause)

    def _record_refusal(self, conn: Connection, post: Post, cause: str) -> None:
        self._dispatcher.report(conn, PostRefused(post.thread.account))
        if post.opens_thread:
            self._thread_opener.not_opened(conn, post, cause, time.time())
            return
        outbox.mark_shown(conn, post, cause)
        self._thread_opener.operators().post_refused(conn, post, cause, time.time())
        if post.content.file:
            # The model was told that the file is on its way, and may have said so.
            text = f"⚠️ I could not post {post.content.text} ({escape(one_line(cause, 100))})."
            outbox.add(conn, replace(post, marker=new_id(), content=Content(text), revision=1, parts=()))
