"""Registers knowledge: the indexes of the config's folders, their tools, and their checks."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from agent.llm.registry import ModelRegistry
from bot.config import extras
from bot.config.base import Config
from bot.config.declarations import FeatureDeclarations, references
from bot.config.folder_guard import FolderAccess, FolderUse
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.knowledge.doctor import check_documents
from bot.features.knowledge.knowledge_base import KnowledgeBase, KnowledgeSource
from bot.features.knowledge.search_tool import search_tool
from bot.features.knowledge.settings import KnowledgeConfig, KnowledgeSettings
from bot.features.knowledge.tag_experts_tool import tag_experts_tool
from bot.runtime.connections import ConnectionSet
from bot.runtime.findings import Check
from bot.web.console.layout import PageSection

if TYPE_CHECKING:
    from bot.features.knowledge.embedder import Embedder


class KnowledgeFeature(Feature[KnowledgeConfig]):
    """Keeps a `KnowledgeBase` for each `[knowledge.NAME]`. An index outlasts a reload that leaves its source alone."""

    config_model = KnowledgeConfig

    def __init__(self) -> None:
        self.knowledge_bases: Mapping[str, KnowledgeBase] = {}
        """Those of the config that is in force."""
        self._running: ConnectionSet[KnowledgeSource, KnowledgeBase] | None = None

    @classmethod
    def declare(cls, settings: KnowledgeConfig) -> FeatureDeclarations:
        named = []
        tool_names: list[str] = []
        for name, folder in settings.knowledge.items():
            tool_names += folder.tool_names(name)
            named += references(f"knowledge.{name}.agents", "agent", folder.agents)
            named += references(f"knowledge.{name}.experts", "person", folder.experts)
            named += references(f"knowledge.{name}.places", "place", folder.places)
            named += references(f"knowledge.{name}.embedding_model", "model", folder.embedding_model)
        return FeatureDeclarations(
            references=named, tool_groups={"knowledge": tool_names}, public_url_sections=["knowledge"]
        )

    def validate(self, settings: KnowledgeConfig, config: Config) -> None:
        for name, folder in settings.knowledge.items():
            if folder.embedding_model:
                extras.require("embeddings", "numpy", f"knowledge.{name}.embedding_model")

    def folders(self, settings: KnowledgeConfig, config: Config) -> Iterator[FolderUse]:
        for name, folder in settings.knowledge.items():
            path = config.resolve_path(folder.path)
            yield FolderUse(key=f"knowledge.{name}.path", path=path, access=FolderAccess.INDEX)

    async def setup(self, settings: KnowledgeConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        sources = {
            name: _source_of(name, folder, core.config, _embedder(core.models, folder.embedding_model))
            for name, folder in settings.knowledge.items()
        }
        running = self._running or ConnectionSet(core.task_group, KnowledgeBase, idle_seconds=0)
        self._running = running
        knowledge_bases = running.prepare(sources)

        projects = [core.config.resolve_path(project.path) for project in core.config.settings.projects.values()]
        for name, folder in settings.knowledge.items():
            tool = search_tool(knowledge_bases[name], folder, sources[name].root, projects)
            registry.add_tools([tool], rank=10, config_key=f"knowledge.{name}")
        for name, folder in settings.knowledge.items():
            if folder.experts:
                tool = tag_experts_tool(name, folder, core.directory)
                registry.add_tools([tool], rank=10, config_key=f"knowledge.{name}")

        registry.web.add_templates(Path(__file__).with_name("templates"))
        registry.web.add_section(
            PageSection(slot="health.status", template="knowledge_health.html", data=lambda: knowledge_bases)
        )

        def activate() -> None:
            running.activate()
            self.knowledge_bases = knowledge_bases

        registry.on_activate(activate)

    async def close(self) -> None:
        if self._running:
            await self._running.close()

    def doctor_checks(self, settings: KnowledgeConfig, context: DoctorContext) -> dict[str, Check]:
        return {
            f"knowledge.{name}": check_documents(name, _source_of(name, folder, context.config), context.scratch)
            for name, folder in settings.knowledge.items()
        }


def _source_of(
    name: str, folder: KnowledgeSettings, config: Config, embedder: "Embedder | None" = None
) -> KnowledgeSource:
    return KnowledgeSource(config.resolve_path(folder.path), config.data_dir / "cache" / "knowledge" / name, embedder)


def _embedder(models: ModelRegistry, model_name: str | None) -> "Embedder | None":
    if not model_name:
        return None
    from bot.features.knowledge.embedder import Embedder  # It needs numpy, which is an extra.

    upstream, _, model = models.full_name(model_name).partition("/")
    return Embedder(models.upstreams[upstream], model)
