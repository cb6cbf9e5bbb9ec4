"""Keeps the config's folders of documents indexed, through reloads, and builds their tools."""

import asyncio
from typing import TYPE_CHECKING

from agent.knowledge.library import Library, Source
from agent.knowledge.searching import search_tool
from agent.knowledge.tagging import tag_experts_tool
from agent.models.registry import Registry
from agent.permissions.directory import Directory
from agent.tools.contract import Tool
from bot import extras
from bot.config import Config
from bot.connections import Connections

if TYPE_CHECKING:
    from agent.knowledge.embedder import Embedder


def check(config: Config) -> None:
    for name, each in config.settings.knowledge.items():
        if each.embedding_model:
            extras.require("embeddings", "numpy", f"knowledge.{name}.embedding_model")


class Knowledge:
    def __init__(self, group: asyncio.TaskGroup) -> None:
        self.libraries: dict[str, Library] = {}
        self._running = Connections(group, Library, calm_seconds=0)

    def tools(self, config: Config, models: Registry, directory: Directory) -> list[Tool]:
        folders, cache = config.settings.knowledge, config.data_dir / "cache" / "knowledge"
        self.libraries = self._running.get(
            {
                name: Source(config.real(each.path), cache / name, _embedder(models, each.embedding_model))
                for name, each in folders.items()
            }
        )
        projects = [config.real(each.path) for each in config.settings.projects.values()]
        searches = [
            search_tool(self.libraries[name], each, config.real(each.path), projects) for name, each in folders.items()
        ]
        return searches + [tag_experts_tool(name, each, directory) for name, each in folders.items() if each.experts]

    async def close(self) -> None:
        await self._running.close()


def _embedder(models: Registry, name: str | None) -> "Embedder | None":
    if not name:
        return None
    from agent.knowledge.embedder import Embedder

    upstream, _, model = models.full_name(name).partition("/")
    return Embedder(models.upstreams[upstream], model)
