"""Registers the tool `chart`."""

from bot.config.declarations import FeatureConfig
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.charts.tools import chart_tool


class ChartsFeature(Feature[FeatureConfig]):
    """Lets the model draw charts. The tool is offered even without matplotlib, and then says how to install that."""

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        cache = core.config.resolve_path(core.config.settings.data_dir) / "cache"
        registry.add_tools([chart_tool(core.blobs, cache)], rank=110)
