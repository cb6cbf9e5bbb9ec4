"""Registers the three ways to export a session: `!export`, `threadhand export` and the console's download links."""

from collections.abc import Sequence

from bot.config.declarations import FeatureConfig
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import CliCommand, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.exports import cli, commands, console


class ExportsFeature(Feature[FeatureConfig]):
    """Exports a session as Markdown, as fine-tuning data or as an agent trajectory."""

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        commands.add_commands(registry.commands, readers=core.place_read_checker, agents=core.agents, blobs=core.blobs)
        console.add_to_console(registry.web)

    def cli_commands(self) -> Sequence[CliCommand]:
        return [CliCommand("Look back", cli.export)]
