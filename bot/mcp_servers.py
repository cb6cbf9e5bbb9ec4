"""Connects to the config's MCP servers, and keeps the connections through reloads."""

import asyncio
from typing import TYPE_CHECKING

import structlog

from agent.files.reading import Reader
from agent.mcp.settings import McpSettings
from agent.permissions.directory import Directory
from bot.config import Config
from bot.connections import Connections
from storage.database import Database

if TYPE_CHECKING:
    from agent.mcp.personal import Personal
    from agent.mcp.supervisor import Supervisor

log = structlog.get_logger()

CALM_SECONDS = 5.0
LOCKED = "no key opens its sealed credentials; put secret.key back, or add the server in the console again"


class McpServers:
    """The MCP servers of one process."""

    def __init__(self, config: Config, group: asyncio.TaskGroup, db: Database, reader: Reader) -> None:
        self._db = db
        self._reader = reader
        self._config = config
        self._shared: Connections[McpSettings, Supervisor] = Connections(group, self._supervisor, CALM_SECONDS)

    async def shared(self, config: Config) -> dict[str, "Supervisor"]:
        """The servers that everyone uses through one connection."""
        self._config = config
        wanted = {name: each for name, each in config.settings.mcp.items() if not each.oauth}
        locked = {name: self._supervisor(name, wanted.pop(name)) for name in config.locked_servers & wanted.keys()}
        for name, supervisor in locked.items():
            supervisor.give_up(LOCKED)
            log.warning("an MCP server is not connected", server=name, cause=LOCKED)
        return self._shared.get(wanted) | locked

    async def personal(self, config: Config, directory: Directory) -> dict[str, "Personal"]:
        """The servers to which each person signs in."""
        servers = {}
        for name, settings in config.settings.mcp.items():
            if settings.oauth:
                from agent.mcp.personal import Personal
                from agent.mcp.signing import Signing
                from agent.vault import Vault

                vault = Vault(self._db, config.keyring)
                signing = Signing(name, settings, vault, config.url, config.settings.web.private)
                servers[name] = Personal(signing, directory, self._reader, config.redactor)
                await servers[name].load()
        return servers

    async def close(self) -> None:
        await self._shared.close()

    def _supervisor(self, name: str, settings: McpSettings) -> "Supervisor":
        from agent.mcp.supervisor import Supervisor

        return Supervisor(name, settings, self._config.folder, self._reader, self._config.redactor)
