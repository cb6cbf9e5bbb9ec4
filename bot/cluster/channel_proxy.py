"""Wraps a platform's channel so that every replica can use it, whichever replica holds the account."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from bot.cluster.leader_rpc import CHANNEL_METHODS, HISTORY_METHODS, LeaderRpc, RemoteMethod
from bot.cluster.lease_manager import LeaseManager
from channels.base import Channel, Post
from channels.history import HasHistory


class ClusterChannelProxy:
    """A proxy for a channel, whose look-ups run here while this replica holds the account, and else on the leader.

    The constructor copies the channel's public attributes by name, so the proxy meets exactly the same protocols. It
    then replaces the methods that `bot.cluster.leader_rpc` lists with ones that choose where to run.
    """

    def __init__(
        self, channel: Channel, leases: LeaseManager, rpc: LeaderRpc, on_late_send: Callable[[Post], None]
    ) -> None:
        """`on_late_send` is called for a post whose send ended after this replica had lost the account."""
        self._channel = channel
        self._leases = leases
        self._rpc = rpc
        self._on_late_send = on_late_send
        self._local_methods: dict[str, RemoteMethod] = {}
        for name in set(dir(channel)) - set(dir(self)):
            if not name.startswith("_"):
                setattr(self, name, getattr(channel, name))
        vars(self).update(self._route_methods(channel, CHANNEL_METHODS))
        if isinstance(channel, HasHistory):
            routed = self._route_methods(channel.history_reader, HISTORY_METHODS)
            self.history_reader = SimpleNamespace(links_in=channel.history_reader.links_in, **routed)

    @property
    def problem(self) -> str | None:
        if self._is_leader:
            return self._channel.problem
        lease = self._leases.seen.get(self._channel.account)
        return lease.problem if lease else "no replica is connected"

    async def run(self) -> None:
        """Run the channel, and answer the other replicas' calls. Only the leader runs this."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._channel.run())
            await self._rpc.serve(self._local_methods)

    async def create(self, post: Post) -> str:
        try:
            return await self._channel.create(post)
        finally:
            self._report_if_late(post)

    async def edit(self, ref: str, post: Post) -> None:
        try:
            await self._channel.edit(ref, post)
        finally:
            self._report_if_late(post)

    @property
    def _is_leader(self) -> bool:
        return self._leases.holds(self._channel.account)

    def _report_if_late(self, post: Post) -> None:
        if not (self._is_leader or post.private_to):
            self._on_late_send(post)

    def _route_methods(self, owner: object, declarations: Mapping[str, RemoteMethod]) -> dict[str, RemoteMethod]:
        """Register those of the declared methods that `owner` has, and return a stand-in for each, by its name."""
        stand_ins: dict[str, RemoteMethod] = {}
        for rpc_name, declaration in declarations.items():
            name = declaration.__name__
            if hasattr(owner, name):
                self._local_methods[rpc_name] = getattr(owner, name)
                stand_ins[name] = partial(self._call, rpc_name)
        return stand_ins

    async def _call(self, rpc_name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_leader:
            return await self._local_methods[rpc_name](*args, **kwargs)
        return await self._rpc.call(rpc_name, *args, **kwargs)
