"""Registers the configured remote agents for `list_agents` and `invoke_agent`."""

from bot.config import extras
from bot.config.declarations import FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.remote_agents.doctor import check_remote_agent
from bot.features.remote_agents.settings import RemoteAgentsConfig
from bot.runtime.findings import Check


class RemoteAgentsFeature(Feature[RemoteAgentsConfig]):
    """Agents on other servers, reached over A2A. The optional library `a2a` is imported only if one is configured."""

    config_model = RemoteAgentsConfig

    @classmethod
    def declare(cls, settings: RemoteAgentsConfig) -> FeatureDeclarations:
        return FeatureDeclarations(external_agent_names=settings.remote_agents.keys())

    async def setup(self, settings: RemoteAgentsConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        if not settings.remote_agents:
            return
        extras.require("a2a", "a2a", "remote_agents")
        from bot.features.remote_agents.remote_agent import RemoteAgent

        for name, agent in settings.remote_agents.items():
            registry.add_external_agent(name, RemoteAgent(name, agent, core.config.redactor, core.file_reader), rank=20)

    def doctor_checks(self, settings: RemoteAgentsConfig, context: DoctorContext) -> dict[str, Check]:
        return {f"remote_agents.{name}": check_remote_agent(agent) for name, agent in settings.remote_agents.items()}
