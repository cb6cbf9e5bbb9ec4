"""Keeps the config's folders of documents indexed, through reloads, and builds their tools."""

import asyncio
from typing import TYPE_CHECKING

from agent.llm.registry import ModelRegistry
from agent.permissions.directory import UserDirectory
from agent.tools.base import Tool
from bot.config import extras
from bot.config.base import Config
from bot.features.knowledge.knowledge_base import KnowledgeBase, KnowledgeSource
from bot.features.knowledge.search_tool import search_tool
from bot.features.knowledge.tag_experts_tool import tag_experts_tool
from bot.runtime.connections import ConnectionSet

if TYPE_CHECKING:
    from bot.features.knowledge.embedder import Embedder


def check(config: Config) -> None:
    for name, each in config.settings.knowledge.items():
        if each.embedding_model:
            extras.require("embeddings", "numpy", f"knowledge.{name}.embedding_model")


class Knowledge:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self.libraries: dict[str, KnowledgeBase] = {}
        self._running = ConnectionSet(group, KnowledgeBase, idle_seconds=0)

    def tools(self, config: Config, models: ModelRegistry, directory: UserDirectory) -> list[Tool]:
        folders, cache = config.settings.knowledge, config.data_dir / "cache" / "knowledge"
        self.libraries = self._running.prepare(
            {
                name: KnowledgeSource(
                    config.resolve_path(each.path), cache / name, _embedder(models, each.embedding_model)
                )
                for name, each in folders.items()
            }
        )
        self._running.activate()
        projects = [config.resolve_path(each.path) for each in config.settings.projects.values()]
        searches = [
            search_tool(self.libraries[name], each, config.resolve_path(each.path), projects)
            for name, each in folders.items()
        ]
        return searches + [tag_experts_tool(name, each, directory) for name, each in folders.items() if each.experts]

    async def close(self) -> None:
        await self._running.close()


def _embedder(models: ModelRegistry, name: str | None) -> "Embedder | None":
    if not name:
        return None
    from bot.features.knowledge.embedder import Embedder

    upstream, _, model = models.full_name(name).partition("/")
    return Embedder(models.upstreams[upstream], model)
