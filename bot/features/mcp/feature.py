"""Plugs MCP servers into the bot."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from bot.config.declarations import FeatureDeclarations
from bot.feature_api.core import CoreServices
from bot.feature_api.feature import CliCommand, DoctorContext, Feature
from bot.feature_api.registry import FeatureRegistry
from bot.features.mcp import cli
from bot.features.mcp.commands import add_commands
from bot.features.mcp.console import add_to_console
from bot.features.mcp.doctor import check_server
from bot.features.mcp.routes import OAuthRoutes
from bot.features.mcp.server_manager import McpServerManager
from bot.features.mcp.settings import McpConfig, McpSettings
from bot.runtime.findings import Check

if TYPE_CHECKING:
    from bot.features.mcp.oauth.per_user_server import PerUserMcpServer


class McpFeature(Feature[McpConfig]):
    """Offers the tools of each `[mcp.NAME]` server: over one shared connection, or with each person's own account."""

    config_model = McpConfig

    def __init__(self) -> None:
        self._manager: McpServerManager | None = None

    @classmethod
    def declare(cls, settings: McpConfig) -> FeatureDeclarations:
        return FeatureDeclarations(tool_groups={name: [f"{name}__*"] for name in settings.mcp})

    async def setup(self, settings: McpConfig, core: CoreServices, registry: FeatureRegistry) -> None:
        config = core.config
        self._manager = self._manager or McpServerManager(config, core.task_group, core.file_reader)
        shared = self._manager.prepare(
            config, {name: server for name, server in settings.mcp.items() if not server.oauth}
        )
        registry.on_activate(self._manager.activate)
        for supervisor in shared.values():
            registry.add_tool_source(supervisor)
            registry.add_connection(supervisor.display_name, supervisor)

        per_user = await _per_user_servers(settings.mcp, core)
        for server in per_user.values():
            registry.add_tool_source(server, refresh=server.load_catalog)
        oauth_routes = OAuthRoutes(per_user, core.db, core.admin_notifier, config.redactor)
        registry.web.add_routes(lambda _: oauth_routes.routes())

        add_commands(registry.commands, servers=shared, keyring=config.keyring, steering=core.steering)
        add_to_console(registry.web, shared=shared.values(), per_user_names=per_user.keys())

    async def close(self) -> None:
        if self._manager:
            await self._manager.close()

    def doctor_checks(self, settings: McpConfig, context: DoctorContext) -> dict[str, Check]:
        return {
            f"mcp.{name}": check_server(context.config, name, server, context.file_reader)
            for name, server in settings.mcp.items()
        }

    def cli_commands(self) -> Sequence[CliCommand]:
        return [CliCommand("Set up", cli.mcp)]


async def _per_user_servers(servers: Mapping[str, McpSettings], core: CoreServices) -> dict[str, "PerUserMcpServer"]:
    """Return the servers to which each person signs in, with their stored lists of tools."""
    with_oauth = {name: settings for name, settings in servers.items() if settings.oauth}
    if not with_oauth:
        return {}
    # These import the MCP SDK, which is slow to load.
    from bot.features.mcp.oauth.credential_store import CredentialStore
    from bot.features.mcp.oauth.flow import OAuthFlow
    from bot.features.mcp.oauth.per_user_server import PerUserMcpServer

    config = core.config
    per_user = {}
    for name, settings in with_oauth.items():
        flow = OAuthFlow(
            server=name,
            settings=settings,
            credentials=CredentialStore(core.db, config.keyring),
            base_url=config.url,
            private_hosts=config.settings.web.private,
        )
        per_user[name] = PerUserMcpServer(flow, core.directory, core.file_reader, config.redactor)
        await per_user[name].load_catalog()
    return per_user
