"""How the storage and the connections are doing, for `!status` and for readiness."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from agent.llm.registry import DEMO
from agent.profiles.registry import AgentRegistry
from agent.util.durations import format_duration
from bot.runtime.storage_check import StorageCheck
from channels.base import Channel, GroupChannel
from storage.engine import migrate
from storage.engine.database import Database, StorageError
from storage.queries import backups

if TYPE_CHECKING:
    from bot.features.mcp.client.supervisor import McpSupervisor

DATABASE, DISK = "database", "disk"
DATABASE_SECONDS = 3.0


@dataclass(frozen=True)
class HealthReport:
    ready: bool
    problems: Mapping[str, str | None]
    """Each part's name, with what is wrong with it."""
    backup_age: float | None = None


@dataclass(frozen=True)
class HealthChecker:
    channels: Mapping[str, Channel]
    servers: Mapping[str, "McpSupervisor"]
    agent_registry: AgentRegistry
    storage: StorageCheck
    max_backup_age: float | None = None

    async def check(self, db: Database) -> HealthReport:
        """An old backup is a problem, and no reason to take the bot out of service."""
        await self.storage.check_disk()
        parts = {DISK: self.storage.disk_problem} | self.connection_problems() | self.upstream_problems()
        try:
            async with asyncio.timeout(DATABASE_SECONDS):
                migrations, backed_up_at = await db.read(_stored)
                if not (migrations or parts[DISK]):
                    await self.storage.check_writes(db)
        except (StorageError, TimeoutError) as error:
            return HealthReport(
                False, {DATABASE: str(error) or f"no answer in {format_duration(DATABASE_SECONDS)}", **parts}
            )
        problems = {DATABASE: None, "migrations": migrations, **parts}
        age = None if backed_up_at is None else max(0, time.time() - backed_up_at)
        if self.max_backup_age and not migrations:
            problems["backup"] = _backup_problem(age, self.max_backup_age)
        return HealthReport(self.ready and not migrations, problems, age)

    def connection_problems(self) -> dict[str, str | None]:
        """Each one's name, with what is wrong with it."""
        return {f"MCP {name}": each.problem for name, each in self.servers.items()} | self.platform_problems()

    def platform_problems(self) -> dict[str, str | None]:
        return {
            name.capitalize(): each.problem for name, each in self.channels.items() if isinstance(each, GroupChannel)
        }

    def upstream_problems(self) -> dict[str, str | None]:
        return {f"Upstream {name}": each.problem for name, each in self.agent_registry.models.upstreams.items()}

    @property
    def ready(self) -> bool:
        """An upstream that is down does not count while every agent has a fallback that is up."""
        chains = (
            (each.settings.model or DEMO, *each.settings.fallbacks) for each in self.agent_registry.agents.values()
        )
        answers = (
            any(name == DEMO or self.agent_registry.models.provider_model(name).healthy for name in each)
            for each in chains
        )
        return not (self.storage.disk_problem or any(self.connection_problems().values())) and all(answers)


def _stored(conn: Connection) -> tuple[str | None, float | None]:
    problem = migrate.describe_mismatch(conn)
    return problem, None if problem else backups.last_backup_at(conn)


def _backup_problem(age: float | None, most: float) -> str | None:
    if age is None:
        return "none has been made"
    return (
        f"the last is {format_duration(age)} old, and backup.max_age is {format_duration(most)}" if age > most else None
    )
