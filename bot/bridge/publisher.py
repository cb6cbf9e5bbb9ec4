"""Keeps an account's threads up to date with the outbox."""

import asyncio
import time
from contextlib import suppress

import structlog

from agent.dispatch.contract import SWEEP_SECONDS, Bell, Dispatcher, Topic
from bot.bridge.delivery import Delivery
from bot.bridge.pacing import Pacer
from channels.contract import Channel, RateLimited, Refused, Unreachable
from storage import outbox
from storage.database import Database, StorageError
from storage.records import Post

log = structlog.get_logger()

TRIES_AFTER_BUG = 10
"""A post that keeps tripping over our own code is given up, so that its thread can go on."""


class Publisher:
    def __init__(self, channel: Channel, db: Database, dispatcher: Dispatcher) -> None:
        self._channel = channel
        self._db = db
        self._dispatcher = dispatcher
        self._pacer = Pacer(channel.allowance, time.monotonic())
        self._in_flight: dict[str, Post] = {}

    async def run(self) -> None:
        with self._dispatcher.listen(self._channel.account, Topic.OUTBOX) as bell:
            async with asyncio.TaskGroup() as group:
                while True:
                    # A delivery that ends during the read leaves its thread's rows stale, so that thread sits out.
                    in_flight = list(self._in_flight.values())
                    plan = self._pacer.plan(await self._due(), in_flight, time.monotonic())
                    for post in plan.posts:
                        self._in_flight[post.marker] = post
                        group.create_task(self._deliver(post, bell))
                    await bell.wait(min(SWEEP_SECONDS, max(plan.wait, 0.02)))

    async def _due(self) -> list[Post]:
        try:
            return await self._db.read(outbox.due, self._channel.account)
        except StorageError as error:
            log.warning("can't read the outbox", cause=str(error))
            return []

    async def _deliver(self, post: Post, bell: Bell) -> None:
        delivery = Delivery(post, self._channel, self._db, self._dispatcher)
        where = {"account": self._channel.account, "place": post.thread.place, "post": post.marker}
        try:
            await delivery.run()
            self._pacer.finished(post)
        except RateLimited as limited:
            self._pacer.limited(post, limited.seconds, time.monotonic(), creating=delivery.creating)
        except (Unreachable, StorageError) as error:
            log.warning("a post has to wait", **where, cause=str(error))
            self._pacer.failed(post, error.seconds if isinstance(error, Unreachable) else None, time.monotonic())
        except Exception as error:
            refused = isinstance(error, Refused)
            log.error("a post failed", **where, cause=str(error), exc_info=not refused)
            if self._pacer.failed(post, None, time.monotonic()) >= TRIES_AFTER_BUG or refused:
                with suppress(StorageError):
                    await self._db.write(outbox.mark_shown, post, str(error) or type(error).__name__)
                    self._pacer.finished(post)
        finally:
            for creating in delivery.extra_requests:
                self._pacer.spend(creating=creating)
            del self._in_flight[post.marker]
            bell.ring()
