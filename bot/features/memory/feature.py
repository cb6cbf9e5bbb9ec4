"""Registers the memory feature: its tools, the `!memory` command, and its section of the system prompt."""

from bot.config.declarations import FeatureConfig, FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.memory.commands import add_commands
from bot.features.memory.service import MemoryService
from bot.features.memory.tools import memory_tools


class MemoryFeature(Feature[FeatureConfig]):
    """Lets the agent keep facts between conversations, and search its earlier conversations."""

    @classmethod
    def declare(cls, settings: FeatureConfig) -> FeatureDeclarations:
        return FeatureDeclarations(tool_groups={"memory": ("remember", "recall", "forget", "search_history")})

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        memory = MemoryService(core.directory, core.projects, core.place_read_checker.shared_since)
        registry.add_tools(memory_tools(core.db, memory), rank=90)
        registry.add_instructions(memory.prompt_section)
        add_commands(registry.commands, memory=memory)
