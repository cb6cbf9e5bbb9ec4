"""Registers the browser: the tool `browser`, its pool of processes, and its check."""

from bot.config.base import Config
from bot.config.declarations import FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.browser.browser_pool import BrowserPool
from bot.features.browser.doctor import check_browser
from bot.features.browser.installation import build_start_command
from bot.features.browser.settings import BrowserConfig, BrowserSettings
from bot.features.browser.tools import browser_tool
from bot.runtime.findings import Check


class BrowserFeature(Feature[BrowserConfig]):
    """Offers the tool `browser` if an agent names it. A reload closes the browsers only if their settings change."""

    config_model = BrowserConfig

    def __init__(self) -> None:
        self._pool: BrowserPool | None = None

    @classmethod
    def declare(cls, settings: BrowserConfig) -> FeatureDeclarations:
        return FeatureDeclarations(reserved_tool_names=["browser"])

    async def setup(self, settings: BrowserConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        pool = self._pool_for(settings.browser, core) if _is_named_by_an_agent(core.config) else None
        if pool:
            registry.add_tools([browser_tool(pool, core.config.settings.web.domains, core.blobs)], rank=160)
        registry.on_activate(lambda: self._switch_to(pool))

    async def close(self) -> None:
        if self._pool:
            self._pool.close("the bot stopped")
            await self._pool.wait_closed()

    def doctor_checks(self, settings: BrowserConfig, context: DoctorContext) -> dict[str, Check]:
        if not _is_named_by_an_agent(context.config):
            return {}
        return {"browser": check_browser(settings.browser, context.config)}

    def _pool_for(self, settings: BrowserSettings, core: CoreServices) -> BrowserPool:
        """Return the running pool if it has these settings, or else a new and empty one. Raises `StartError`."""
        start_command = build_start_command(settings, core.config)
        if self._pool and self._pool.settings == settings and self._pool.start_command == start_command:
            return self._pool
        return BrowserPool(core.task_group, settings, start_command)

    def _switch_to(self, pool: BrowserPool | None) -> None:
        if self._pool and self._pool is not pool:
            self._pool.close("the browser's settings have changed")
        self._pool = pool


def _is_named_by_an_agent(config: Config) -> bool:
    """Whether an agent's `tools` has `browser`, directly or through a group."""
    settings = config.settings
    groups = (f"group:{name}" for name, tools in settings.all_tool_groups.items() if "browser" in tools)
    names = {"browser", *groups}
    return any(names.intersection(agent.tools) for agent in settings.agents.values())
