"""Keeps the connections to the shared MCP servers open through reloads."""

import asyncio
from collections.abc import Mapping

import structlog

from agent.files.file_reader import FileReader
from bot.config.base import Config
from bot.features.mcp.client.supervisor import McpSupervisor
from bot.features.mcp.settings import McpSettings
from bot.runtime.connections import ConnectionSet

log = structlog.get_logger()

CLOSE_DELAY_SECONDS = 5.0
"""How long a server that a reload has removed or changed must be idle before its connection is closed."""
LOCKED_PROBLEM = "no key opens its sealed credentials; put secret.key back, or add the server in the console again"


class McpServerManager:
    """Owns the connections to the MCP servers that everyone shares. It outlives reloads."""

    def __init__(self, config: Config, group: asyncio.TaskGroup, reader: FileReader) -> None:
        self._config = config
        self._reader = reader
        self._connections: ConnectionSet[McpSettings, McpSupervisor] = ConnectionSet(
            group, self._new_supervisor, CLOSE_DELAY_SECONDS
        )

    def prepare(self, config: Config, servers: Mapping[str, McpSettings]) -> dict[str, McpSupervisor]:
        """Return a supervisor for each of these servers. Nothing is started or stopped until `activate`.

        A server whose credentials cannot be decrypted gets a supervisor that only reports that problem.
        """
        self._config = config
        usable = {name: settings for name, settings in servers.items() if name not in config.locked_servers}
        supervisors = self._connections.prepare(usable)
        for name in config.locked_servers & servers.keys():
            supervisors[name] = self._new_supervisor(name, servers[name])
            supervisors[name].mark_unavailable(LOCKED_PROBLEM)
            log.warning("an MCP server is not connected", server=name, cause=LOCKED_PROBLEM)
        return supervisors

    def activate(self) -> None:
        """Connect to the new servers of the last `prepare`, and begin to close those that are no longer wanted."""
        self._connections.activate()

    async def close(self) -> None:
        await self._connections.close()

    def _new_supervisor(self, name: str, settings: McpSettings) -> McpSupervisor:
        return McpSupervisor(name, settings, self._config.folder, self._reader, self._config.redactor)
