"""Registers runners: each agent that has `[agents.NAME.runner]` gets that program in place of its model and tools."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from agent.profiles.registry import Agent
from agent.tools.base import Tool
from agent.tools.toolbox import Toolbox
from bot.config.declarations import FeatureConfig
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.runners import commands
from bot.features.runners.doctor import check_runner
from bot.features.runners.model_adapter import RunnerModelAdapter
from bot.features.runners.runner_launcher import RunnerLauncher, build_launcher
from bot.runtime.findings import Check

if TYPE_CHECKING:
    from bot.features.runners.runner_pool import RunnerPool

HOMES_FOLDER = "runners"
"""The folder in `data_dir` that holds the runners' home folders, by family of sessions and then by agent."""


class RunnersFeature(Feature[FeatureConfig]):
    """Outside coding agents. Their processes outlive a reload; one with old settings is replaced at its next use."""

    def __init__(self) -> None:
        self._pool: RunnerPool | None = None

    async def setup(self, settings: FeatureConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        commands.add_commands(registry.commands, agents=core.agents, requests=core.requests)
        for name, agent in core.config.settings.agents.items():
            if agent.runner:
                launcher = build_launcher(core.config, core.folders, name, agent.runner)
                tool = self._build_tool(core, name, launcher)
                registry.wrap_agent(name, partial(_with_runner, tool, agent.runner.label))

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()

    def doctor_checks(self, settings: FeatureConfig, context: DoctorContext) -> dict[str, Check]:
        return {
            f"agents.{name}.runner": check_runner(context, name, agent.runner)
            for name, agent in context.config.settings.agents.items()
            if agent.runner
        }

    def _build_tool(self, core: CoreServices, agent: str, launcher: RunnerLauncher) -> Tool:
        # These modules import the optional library `acp`.
        from bot.features.runners.runner_pool import RunnerPool
        from bot.features.runners.runner_tool import RunnerTool

        self._pool = self._pool or RunnerPool(core.task_group)
        return RunnerTool(
            agent=agent,
            launcher=launcher,
            pool=self._pool,
            workdirs=core.workdirs,
            homes=core.config.resolve_path(core.config.settings.data_dir) / HOMES_FOLDER,
            db=core.db,
            blobs=core.blobs,
        ).tool


def _with_runner(runner_tool: Tool, label: str, agent: Agent, own_model_tools: Collection[str]) -> Agent:
    """Return the agent with the runner in charge. Its real model stays for reviews, side questions and the like."""
    kept = [tool for name, tool in agent.toolbox.catalog().tools.items() if name in own_model_tools]
    return replace(
        agent,
        model=RunnerModelAdapter(label, agent.model),
        reader=agent.model,
        toolbox=Toolbox([runner_tool, *kept], (), ["*"]),
    )
