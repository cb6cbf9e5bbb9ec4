"""A platform's channel as every replica has it: its own while it holds the account, and else the holder's."""

import asyncio
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from bot.cluster.leader_rpc import OF_ARCHIVE, OF_CHANNEL, LeaderRpc, Method
from bot.cluster.lease_manager import LeaseManager
from channels.base import Channel, Post
from channels.history import HasHistory


class SharedChannel:
    """It has whatever `own` has, and so meets the same protocols."""

    def __init__(
        self, own: Channel, holder: LeaseManager, referrals: LeaderRpc, sent_late: Callable[[Post], None]
    ) -> None:
        self._own = own
        self._holder = holder
        self._referrals = referrals
        self._sent_late = sent_late
        self._methods: dict[str, Method] = {}
        for name in set(dir(own)) - set(dir(self)):
            if not name.startswith("_"):
                setattr(self, name, getattr(own, name))
        vars(self).update(self._referred(own, OF_CHANNEL))
        if isinstance(own, HasHistory):
            self.archive = SimpleNamespace(links_in=own.archive.links_in, **self._referred(own.archive, OF_ARCHIVE))

    @property
    def problem(self) -> str | None:
        if self._is_ours:
            return self._own.problem
        lease = self._holder.seen.get(self._own.account)
        return lease.problem if lease else "no replica is connected"

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._own.run())
            await self._referrals.serve(self._methods)

    async def create(self, post: Post) -> str:
        try:
            return await self._own.create(post)
        finally:
            self._check_time(post)

    async def edit(self, ref: str, post: Post) -> None:
        try:
            await self._own.edit(ref, post)
        finally:
            self._check_time(post)

    @property
    def _is_ours(self) -> bool:
        return self._holder.holds(self._own.account)

    def _check_time(self, post: Post) -> None:
        if not (self._is_ours or post.private_to):
            self._sent_late(post)

    def _referred(self, owner: object, methods: tuple[Any, ...]) -> dict[str, Method]:
        found = {name: getattr(owner, name) for each in methods if hasattr(owner, name := each.__name__)}
        self._methods |= found
        return {name: partial(self._call, name) for name in found}

    async def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        call = self._methods[method] if self._is_ours else partial(self._referrals.call, method)
        return await call(*args, **kwargs)
