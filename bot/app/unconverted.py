"""The wiring of the features that are not on `Feature` yet. Each part moves to its feature's `feature.py`."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.files.file_reader import FileReader
from agent.profiles.registry import Agent
from agent.sandbox.command_slots import CommandSlots
from agent.sandbox.settings import ShellSettings
from bot.app.toolkit import backend_of
from bot.config.base import Config
from bot.feature_api.core import Core
from bot.feature_api.registry import FeatureRegistry
from bot.features.browser.feature import Browsers
from bot.features.charts.tools import chart_tool
from bot.features.coding import commands as coding_commands
from bot.features.coding.tools import worktree_tools
from bot.features.knowledge import feature as knowledge_feature
from bot.features.project_tools.create_project_tool import create_project_tool
from bot.features.project_tools.edit_tools import file_editing_tools
from bot.features.project_tools.python_tool import python_tool
from bot.features.project_tools.read_tools import file_reading_tools
from bot.features.project_tools.shell_tool import ConfiguredShell, shell_tool
from bot.features.runners import commands as runner_commands
from bot.features.runners.feature import Runners, build_launchers
from bot.features.skills import loader
from bot.features.wasm.feature import OtherAgents
from bot.features.web_tools.tools import web_tools
from bot.web.console.layout import PageSection
from storage.engine.database import Database


class Unconverted:
    """Temporary."""

    def __init__(self, config: Config, group: asyncio.TaskGroup, db: Database, reader: FileReader) -> None:
        self.knowledge = knowledge_feature.Knowledge(group)

        self._browsers = Browsers(group)

        self._runners = Runners(group, config.resolve_path(config.settings.data_dir))
        self._other_agents = OtherAgents(group)

    async def close(self) -> None:
        await self.knowledge.close()

        await self._browsers.close()

        await self._runners.close()
        await self._other_agents.close()

    def validate(self, config: Config) -> None:
        knowledge_feature.check(config)

        self._browsers.check(config)

        self._other_agents.check(config)

    async def setup(self, core: Core, registry: FeatureRegistry) -> None:
        for name in vars(Unconverted):
            if name.startswith("_set_up_"):
                await getattr(self, name)(core, registry)

    def wrap_agents(self, agents: dict[str, Agent], core: Core) -> dict[str, Agent]:
        return self._runners.take_over(agents, build_launchers(core.config, core.folders), core.workdirs)

    async def _set_up_knowledge(self, core: Core, registry: FeatureRegistry) -> None:
        registry.web.add_templates(Path(knowledge_feature.__file__).with_name("templates"))
        registry.web.add_section(
            PageSection(slot="health.status", template="knowledge_health.html", data=lambda: self.knowledge.libraries)
        )
        keys = {t: f"knowledge.{n}" for n, each in core.config.settings.knowledge.items() for t in each.tool_names(n)}
        for tool in self.knowledge.tools(core.config, core.models, core.directory):
            registry.add_tools([tool], rank=10, config_key=keys[tool.name])

    async def _set_up_project_tools(self, core: Core, registry: FeatureRegistry) -> None:
        config, settings, workdirs = core.config, core.config.settings, core.workdirs

        def shell(own: ShellSettings, project: str = "") -> ConfiguredShell:
            return ConfiguredShell(backend_of(config, core.folders, own, workdirs.git_mounts(project)), own.timeout)

        of_projects = {name: shell(each.shell or settings.shell, name) for name, each in core.folders.projects.items()}
        slots = CommandSlots(workdirs.locks, settings.shell.max_running)
        registry.add_tools([shell_tool(workdirs, shell(settings.shell), of_projects, slots)], rank=60)
        registry.add_tools(
            file_reading_tools(workdirs, core.file_reader, int(settings.files.max_megabytes * 1e6)), rank=61
        )
        registry.add_tools(file_editing_tools(workdirs), rank=62)
        registry.add_tools([python_tool(workdirs)], rank=100)
        registry.add_tools([create_project_tool(core.projects)], rank=120)

    async def _set_up_runners(self, core: Core, registry: FeatureRegistry) -> None:
        runner_commands.add_commands(registry.commands, agents=core.agents, requests=core.requests)

    async def _set_up_coding(self, core: Core, registry: FeatureRegistry) -> None:
        registry.add_tools((each for each in worktree_tools(core.workdirs).values() if each.projects), rank=70)
        coding_commands.add_commands(
            registry.commands,
            workdirs=core.workdirs,
            agents=core.agents,
            policy=core.policy,
            blobs=core.blobs,
            requests=core.requests,
        )

    async def _set_up_remote_agents_and_wasm(self, core: Core, registry: FeatureRegistry) -> None:
        offer = self._other_agents.offer(core.config, core.db, core.file_reader)
        registry.add_tools(offer.tools, rank=150)
        for source in offer.sources:
            registry.add_tool_source(source)

    async def _set_up_browser(self, core: Core, registry: FeatureRegistry) -> None:
        registry.add_tools(self._browsers.offer(core.config, core.db, core.file_reader).tools, rank=160)

    async def _set_up_skills(self, core: Core, registry: FeatureRegistry) -> None:
        registry.add_tools([loader.skill_tool(core.folders.skills)] if core.folders.skills else [], rank=50)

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
