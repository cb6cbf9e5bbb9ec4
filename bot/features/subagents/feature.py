"""Registers the subagents feature: its tools, the `!subagents` command, and the delivery of reports."""

from bot.config.declarations import FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.subagents.commands import add_commands
from bot.features.subagents.service import SubagentService
from bot.features.subagents.settings import SubagentsConfig
from bot.features.subagents.tools import subagent_tools


class SubagentsFeature(Feature[SubagentsConfig]):
    """Lets the model hand tasks to child sessions, which work in the background and report back."""

    config_model = SubagentsConfig

    @classmethod
    def declare(cls, settings: SubagentsConfig) -> FeatureDeclarations:
        tools = ("spawn", "fork", "await", "list_subagents", "steer_subagent", "stop_subagent")
        return FeatureDeclarations(tool_groups={"subagents": tools})

    async def setup(self, settings: SubagentsConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        subagents = SubagentService(settings.subagents, core.steering)
        registry.add_tools(subagent_tools(subagents), rank=130)
        registry.on_turn_end(subagents.on_turn_end)
        add_commands(registry.commands, subagents=subagents, requests=core.requests)
