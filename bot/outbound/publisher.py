"""The loop that reads an account's outbox and sends what is due."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, Wakeup, WakeupTopic
from agent.dispatch.telemetry import PostRefused
from agent.util.formatting import escape_markdown, one_line
from bot.outbound import post_groups
from bot.outbound.delivery import PostDelivery
from bot.outbound.scheduler import SendScheduler
from bot.outbound.thread_opener import ThreadOpener
from bot.runtime.throttled_query import ThrottledQuery
from channels.base import Channel, ChannelError, RateLimited, Refused, Unreachable
from storage.engine.database import Database, StorageError
from storage.files.blobs import BlobStore
from storage.files.keyring import Keyring
from storage.queries import outbox
from storage.records import OutboxEntry, PostContent
from storage.schema.columns import new_id

log = structlog.get_logger()

MAX_TRIES = 10
"""A post that fails this often through a bug or a permanent fault is given up, so that its thread can go on."""


class OutboxPublisher:
    """Sends one account's outbox entries to its channel, and retries or gives up those that fail."""

    def __init__(
        self,
        channel: Channel,
        db: Database,
        dispatcher: Dispatcher,
        blobs: BlobStore,
        threads: ThreadOpener,
        keys: Callable[[], Keyring],
    ) -> None:
        self._channel = channel
        self._db = db
        self._dispatcher = dispatcher
        self._blobs = blobs
        self._thread_opener = threads
        self._keys = keys
        self._scheduler = SendScheduler(channel.allowance, time.monotonic())
        self._due_posts = ThrottledQuery(db, outbox.due, channel.account)
        self._in_flight: dict[str, OutboxEntry] = {}
        self._lasting_faults: Counter[str] = Counter()

    async def run(self) -> None:
        with self._dispatcher.listen(self._channel.account, WakeupTopic.OUTBOX) as wakeup:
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

    async def _read_due(self) -> list[OutboxEntry]:
        try:
            return await self._due_posts.rows()
        except StorageError as error:
            log.warning("can't read the outbox", cause=str(error))
            return []

    def _choose_followers(
        self, post: OutboxEntry, due: Sequence[OutboxEntry], in_flight: Sequence[OutboxEntry]
    ) -> list[OutboxEntry]:
        """Return the posts to send in one message with this post. There are none except in a storm."""
        if not (post.automation and self._scheduler.has_storm(post.thread.place)):
            return []
        busy = {other.session_id for other in (*in_flight, *self._in_flight.values()) if other is not post}
        return post_groups.choose_followers(post, [other for other in due if other.session_id not in busy])

    async def _refresh_groups(
        self, due: Sequence[OutboxEntry], in_flight: Sequence[OutboxEntry], wakeup: Wakeup
    ) -> None:
        """Make a group's leader due again if a follower has changed since the group was shown."""
        pending = {post.marker for post in (*due, *in_flight)}
        changed_by_leader = {post.leader: post for post in due if post.leader and post.leader not in pending}
        for follower in changed_by_leader.values():
            with suppress(StorageError):
                await self._db.write(outbox.refresh_group, follower)
                wakeup.notify()

    async def _send(self, post: OutboxEntry, followers: Sequence[OutboxEntry], wakeup: Wakeup) -> None:
        post = replace(post, leader=post.marker) if followers else post
        delivery = PostDelivery(post, self._channel, self._db, self._blobs, self._thread_opener, self._keys())
        try:
            if followers:
                await self._db.write(outbox.form_group, post, followers)
            if post.thread.place:
                await delivery.run()
            else:
                await self._thread_opener.open_direct_message(post)
            self._forget(post)
        except RateLimited as limited:
            self._scheduler.record_rate_limit(post, limited.seconds, time.monotonic(), creating=delivery.creating)
        except (Unreachable, StorageError) as error:
            await self._handle_outage(post, error)
        except Exception as error:
            await self._handle_failure(post, error)
        finally:
            for creating in delivery.extra_requests:
                self._scheduler.spend(creating=creating)
            for member in (post, *followers):
                del self._in_flight[member.marker]
            wakeup.notify()

    async def _handle_outage(self, post: OutboxEntry, error: Unreachable | StorageError) -> None:
        log.warning("a post has to wait", **self._log_fields(post), cause=str(error))
        unreachable = error if isinstance(error, Unreachable) else Unreachable(str(error))
        self._scheduler.record_failure(post, unreachable.seconds, time.monotonic())
        # Tries during an outage never count, however long the outage lasts.
        if unreachable.lasting and not self._channel.problem and self._is_last_try(post):
            await self._abandon(post, error)

    async def _handle_failure(self, post: OutboxEntry, error: Exception) -> None:
        """Handle the platform's refusal, which is final, or a bug."""
        refused = isinstance(error, Refused)
        if not (refused and post.opens_thread):
            log.error(
                "a post failed", **self._log_fields(post), cause=str(error) if refused else None, exc_info=not refused
            )
        self._scheduler.record_failure(post, None, time.monotonic())
        if self._is_last_try(post) or refused:
            await self._abandon(post, error)

    def _log_fields(self, post: OutboxEntry) -> dict[str, object]:
        return {
            "account": self._channel.account,
            "place": post.thread.place,
            "post": post.marker,
            "session": post.session_id,
            "turn": post.turn_id or None,
        }

    def _is_last_try(self, post: OutboxEntry) -> bool:
        """Count a fault that waiting will probably not fix, and return True if the post has had all its tries."""
        self._lasting_faults[post.marker] += 1
        return self._lasting_faults[post.marker] >= MAX_TRIES

    def _forget(self, post: OutboxEntry) -> None:
        self._scheduler.record_finished(post)
        del self._lasting_faults[post.marker]

    async def _abandon(self, post: OutboxEntry, error: Exception) -> None:
        with suppress(StorageError):
            # The message of any other exception may quote the post, so only its type is recorded.
            cause = str(error) if isinstance(error, ChannelError | StorageError) else ""
            await self._db.write(self._record_group_refused, post, cause or type(error).__name__)
            self._forget(post)

    def _record_group_refused(self, conn: Connection, post: OutboxEntry, cause: str) -> None:
        members = outbox.in_group(conn, post.leader) if post.leader else ()
        followers = [member for member in members if member.is_follower]
        for refused in (post, *followers):
            self._record_refusal(conn, refused, cause)

    def _record_refusal(self, conn: Connection, post: OutboxEntry, cause: str) -> None:
        self._dispatcher.report(conn, PostRefused(post.thread.account))
        if post.opens_thread:
            self._thread_opener.record_not_opened(conn, post, cause, time.time())
            return
        outbox.mark_shown(conn, post, cause)
        self._thread_opener.admin_notifier().warn_of_refused_post(conn, post, cause, time.time())
        if post.content.file:
            # The model was told that the file is on its way, and may have said so.
            text = f"⚠️ I could not post {post.content.text} ({escape_markdown(one_line(cause, 100))})."
            outbox.add(conn, replace(post, marker=new_id(), content=PostContent(text), revision=1, parts=()))
