"""The parts of a running bot that are built once, and kept through reloads of the config."""

import asyncio
from collections.abc import Collection, Mapping

from agent.files.file_reader import FileReader
from agent.llm.settings import UpstreamSettings
from agent.llm.upstreams.upstream import Upstream
from bot.config.base import Config
from bot.feature_api.feature import create_features
from bot.inbound.missed_changes import MissedChangeDetector
from bot.outbound.activity_indicator import ActivityIndicator
from bot.runtime.connections import ConnectionSet
from bot.runtime.node import DeploymentNode
from bot.runtime.storage_check import StorageCheck
from channels.base import Channel, FindsMissedChanges
from storage.files.blobs import BlobStore

UPSTREAM_CLOSE_DELAY_SECONDS = 3600.0
"""How long an upstream that a reload has removed stays open. A step that began earlier may still fall back to it."""


class ProcessResources:
    """The database, channels, connections and features of this process. Every `AppRuntime` is built on them."""

    def __init__(
        self,
        config: Config,
        *,
        task_group: asyncio.TaskGroup,
        node: DeploymentNode,
        channels: Mapping[str, Channel],
        accounts: Collection[str],
    ) -> None:
        self.task_group = task_group
        self.node = node
        self.db = node.db
        self.dispatcher = node.dispatcher
        self.channels = channels
        self.accounts = accounts
        self.blobs = BlobStore(config.data_dir / "files")
        self.file_reader = FileReader(self.blobs)
        self.storage_check = StorageCheck(config.data_dir)
        self.upstreams = ConnectionSet(task_group, self._connect_upstream, UPSTREAM_CLOSE_DELAY_SECONDS)
        self.activity_indicators = {
            account: ActivityIndicator(channel, self.db, self.dispatcher) for account, channel in channels.items()
        }
        self.missed_change_detectors = {
            account: MissedChangeDetector(account, channel, self.db, self.dispatcher)
            for account, channel in channels.items()
            if isinstance(channel, FindsMissedChanges)
        }
        self.features = create_features(config)

    async def close(self) -> None:
        await asyncio.gather(self.upstreams.close(), *(feature.close() for feature in self.features))

    def _connect_upstream(self, name: str, settings: UpstreamSettings) -> Upstream:
        return Upstream(name, settings, self.node.limiter_for(name, settings.slots))
