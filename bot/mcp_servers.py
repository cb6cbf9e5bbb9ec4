"""Connects to the config's MCP servers, and keeps the connections through reloads."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from agent.files.reading import Reader
from agent.mcp.settings import McpSettings
from agent.permissions.directory import Directory
from bot.config import Config
from bot.connections import Connections
from storage.database import Database

if TYPE_CHECKING:
    from agent.mcp.personal import Personal
    from agent.mcp.supervisor import Supervisor

CALM_SECONDS = 5.0


class McpServers:
    """The MCP servers of one process."""

    def __init__(self, config: Config, group: asyncio.TaskGroup, db: Database, reader: Reader) -> None:
        self._db = db
        self._reader = reader
        self._shared: Connections[McpSettings, Supervisor] = Connections(
            group, partial(_supervise, config, reader), CALM_SECONDS
        )

    async def shared(self, config: Config) -> dict[str, "Supervisor"]:
        """The servers that everyone uses through one connection."""
        return self._shared.get({name: each for name, each in config.settings.mcp.items() if not each.oauth})

    async def personal(self, config: Config, directory: Directory) -> dict[str, "Personal"]:
        """The servers to which each person signs in."""
        servers = {}
        for name, settings in config.settings.mcp.items():
            if settings.oauth:
                from agent.mcp.personal import Personal
                from agent.mcp.signing import Signing
                from agent.vault import Vault

                signing = Signing(name, settings, Vault(self._db, config.keyring), config.url)
                servers[name] = Personal(signing, directory, self._reader)
                await servers[name].load()
        return servers

    async def close(self) -> None:
        await self._shared.close()


def _supervise(config: Config, reader: Reader, name: str, settings: McpSettings) -> "Supervisor":
    from agent.mcp.supervisor import Supervisor

    return Supervisor(name, settings, config.folder, reader)
