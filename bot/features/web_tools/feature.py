"""Registers the tools `web_fetch` and `web_search`."""

from bot.config.declarations import FeatureConfig, FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.web_tools.tools import web_tools


class WebToolsFeature(Feature[FeatureConfig]):
    """Lets the model read web pages, and search the web if `[web.search]` is set."""

    @classmethod
    def declare(cls, settings: FeatureConfig) -> FeatureDeclarations:
        return FeatureDeclarations(tool_groups={"web": ("web_fetch", "web_search")})

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        registry.add_tools(web_tools(core.config.settings.web, core.file_reader), rank=80)
