"""Connects to the config's MCP servers, and keeps the connections through reloads."""

import asyncio
from typing import TYPE_CHECKING

import structlog

from agent.files.file_reader import FileReader
from agent.permissions.directory import UserDirectory
from bot.config.base import Config
from bot.features.mcp.settings import McpSettings
from bot.runtime.connections import ConnectionSet
from storage.engine.database import Database

if TYPE_CHECKING:
    from bot.features.mcp.client.supervisor import McpSupervisor
    from bot.features.mcp.oauth.per_user_server import PerUserMcpServer

log = structlog.get_logger()

CLOSE_DELAY_SECONDS = 5.0
LOCKED_PROBLEM = "no key opens its sealed credentials; put secret.key back, or add the server in the console again"


class McpServerManager:
    """The MCP servers of one process."""

    def __init__(self, config: Config, group: asyncio.TaskGroup, db: Database, reader: FileReader) -> None:
        self._db = db
        self._reader = reader
        self._config = config
        self._shared: ConnectionSet[McpSettings, McpSupervisor] = ConnectionSet(
            group, self._supervisor, CLOSE_DELAY_SECONDS
        )

    async def shared_servers(self, config: Config) -> dict[str, "McpSupervisor"]:
        """The servers that everyone uses through one connection."""
        self._config = config
        wanted = {name: each for name, each in config.settings.mcp.items() if not each.oauth}
        locked = {name: self._supervisor(name, wanted.pop(name)) for name in config.locked_servers & wanted.keys()}
        for name, supervisor in locked.items():
            supervisor.mark_unavailable(LOCKED_PROBLEM)
            log.warning("an MCP server is not connected", server=name, cause=LOCKED_PROBLEM)
        servers = self._shared.prepare(wanted) | locked
        self._shared.activate()
        return servers

    async def per_user_servers(self, config: Config, directory: UserDirectory) -> dict[str, "PerUserMcpServer"]:
        """The servers to which each person signs in."""
        servers = {}
        for name, settings in config.settings.mcp.items():
            if settings.oauth:
                from bot.features.mcp.oauth.credential_store import CredentialStore
                from bot.features.mcp.oauth.flow import OAuthFlow
                from bot.features.mcp.oauth.per_user_server import PerUserMcpServer

                vault = CredentialStore(self._db, config.keyring)
                signing = OAuthFlow(name, settings, vault, config.url, config.settings.web.private)
                servers[name] = PerUserMcpServer(signing, directory, self._reader, config.redactor)
                await servers[name].load_catalog()
        return servers

    async def close(self) -> None:
        await self._shared.close()

    def _supervisor(self, name: str, settings: McpSettings) -> "McpSupervisor":
        from bot.features.mcp.client.supervisor import McpSupervisor

        return McpSupervisor(name, settings, self._config.folder, self._reader, self._config.redactor)
