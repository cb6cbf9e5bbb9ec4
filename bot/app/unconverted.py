"""The wiring of the features that are not on `Feature` yet. Each part moves to its feature's `feature.py`."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.files.file_reader import FileReader
from bot.config.base import Config
from bot.config.folder_guard import FolderAccess, FolderUse
from bot.feature_api.core import Core
from bot.feature_api.feature import Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.browser.feature import Browsers
from bot.features.charts.tools import chart_tool
from bot.features.knowledge import feature as knowledge_feature
from bot.features.skills import loader
from bot.features.web_tools.tools import web_tools
from bot.web.console.layout import PageSection
from storage.engine.database import Database


class Unconverted:
    """Temporary."""

    def __init__(self, config: Config, group: asyncio.TaskGroup, db: Database, reader: FileReader) -> None:
        self.knowledge = knowledge_feature.Knowledge(group)

        self._browsers = Browsers(group)

    async def close(self) -> None:
        await self.knowledge.close()

        await self._browsers.close()

    def validate(self, config: Config) -> None:
        knowledge_feature.check(config)

        self._browsers.check(config)

    async def setup(self, core: Core, registry: FeatureRegistry) -> None:
        for name in vars(Unconverted):
            if name.startswith("_set_up_"):
                await getattr(self, name)(core, registry)

    async def _set_up_knowledge(self, core: Core, registry: FeatureRegistry) -> None:
        registry.web.add_templates(Path(knowledge_feature.__file__).with_name("templates"))
        registry.web.add_section(
            PageSection(slot="health.status", template="knowledge_health.html", data=lambda: self.knowledge.libraries)
        )
        keys = {t: f"knowledge.{n}" for n, each in core.config.settings.knowledge.items() for t in each.tool_names(n)}
        for tool in self.knowledge.tools(core.config, core.models, core.directory):
            registry.add_tools([tool], rank=10, config_key=keys[tool.name])

    async def _set_up_browser(self, core: Core, registry: FeatureRegistry) -> None:
        registry.add_tools(self._browsers.offer(core.config, core.db, core.file_reader).tools, rank=160)

    async def _set_up_web_tools(self, core: Core, registry: FeatureRegistry) -> None:
        registry.add_tools(web_tools(core.config.settings.web, core.file_reader), rank=80)

    async def _set_up_charts(self, core: Core, registry: FeatureRegistry) -> None:
        cache = core.config.resolve_path(core.config.settings.data_dir) / "cache"
        registry.add_tools([chart_tool(core.blobs, cache)], rank=110)


@dataclass(frozen=True)
class OldView:
    """Temporary: `app.wiring`, `app.services` and `app.wirer` for the code that still uses them."""

    app: Any

    def __getattr__(self, name: str) -> Any:
        runtime = self.app.runtime
        renamed = {
            "setup": runtime.turn_services,
            "agent_registry": runtime.core.agents,
            "operators": runtime.core.admin_notifier,
            "sights": runtime.access_scopes,
            "commands": runtime.registry.commands,
            "console_url": runtime.config.url,
            "model": runtime.core.agents.agents["default"].model.label,
        }
        if name in renamed:
            return renamed[name]
        owners = (runtime, runtime.core, self.app.process.unconverted, runtime.config)
        return getattr(next(each for each in owners if hasattr(each, name)), name)


class UnconvertedFolders(Feature[Any]):
    """Temporary: the folders of knowledge and skills."""

    def folders(self, settings: Any, config: Config) -> Any:
        for name, each in settings.knowledge.items():
            yield FolderUse(
                key=f"knowledge.{name}.path", path=config.resolve_path(each.path), access=FolderAccess.INDEX
            )
        paths = [config.resolve_path(path) for path in settings.skills.paths]
        optional = "paths" not in settings.skills.model_fields_set
        for path in paths:
            yield FolderUse(
                key="skills.paths", path=path, access=FolderAccess.PROTECT, label="the skills", optional=optional
            )
        self.skills = loader.find_skills(paths)
        for name, skill in self.skills.items():
            yield FolderUse(
                key="skills.paths", path=skill.folder, access=FolderAccess.READ, mount=f"{loader.MOUNT}/{name}"
            )

    async def setup(self, settings: Any, core: Core, registry: FeatureRegistry) -> None:
        registry.add_tools([loader.skill_tool(self.skills)] if self.skills else [], rank=50)
