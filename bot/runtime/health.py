"""Checks the health of the storage and of the connections, for `!status`, the watchdog and the readiness probe."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import Connection

from agent.llm.registry import DEMO
from agent.profiles.registry import Agent, AgentRegistry
from agent.util.durations import format_duration
from bot.runtime.storage_check import StorageCheck
from channels.base import Channel, GroupChannel
from storage.engine import migrate
from storage.engine.database import Database, StorageError
from storage.queries import backups

DATABASE = "database"
DISK = "disk"
DATABASE_SECONDS = 3.0
"""How long the database has to answer before it counts as down."""


@dataclass(frozen=True)
class ConnectionNotice:
    """Something about a connection that the admins should be told once, although the connection works."""

    subject: str
    event: object
    """Identifies what happened. The admins are told again only when this changes."""
    text: str


class MonitoredConnection(Protocol):
    """A feature's connection to another system. The bot is not ready while it has a problem."""

    @property
    def problem(self) -> str | None:
        """What is wrong with the connection, or None if it works."""

    def notices(self) -> Iterable[ConnectionNotice]: ...


@dataclass(frozen=True)
class HealthReport:
    """The result of one health check."""

    ready: bool
    problems: Mapping[str, str | None]
    """The name of each part, with what is wrong with it, or None if it works."""
    backup_age: float | None = None


@dataclass(frozen=True, kw_only=True)
class HealthChecker:
    """Collects the problems of the database, the disk, the chat platforms, the upstreams and features' connections."""

    channels: Mapping[str, Channel]
    connections: Mapping[str, MonitoredConnection]
    """The connections that features have added, by the name that people see."""
    agent_registry: AgentRegistry
    storage: StorageCheck
    max_backup_age: float | None = None

    async def check(self, db: Database) -> HealthReport:
        """Check every part. A backup that is too old is reported as a problem, but the bot stays ready."""
        await self.storage.check_disk()
        parts = {DISK: self.storage.disk_problem} | self.connection_problems() | self.upstream_problems()
        try:
            async with asyncio.timeout(DATABASE_SECONDS):
                migration_problem, backed_up_at = await db.read(_read_database_state)
                if not (migration_problem or parts[DISK]):
                    await self.storage.check_writes(db)
        except (StorageError, TimeoutError) as error:
            problem = str(error) or f"no answer in {format_duration(DATABASE_SECONDS)}"
            return HealthReport(ready=False, problems={DATABASE: problem, **parts})
        problems = {DATABASE: None, "migrations": migration_problem, **parts}
        backup_age = None if backed_up_at is None else max(0, time.time() - backed_up_at)
        if self.max_backup_age and not migration_problem:
            problems["backup"] = _backup_problem(backup_age, self.max_backup_age)
        return HealthReport(ready=self.ready and not migration_problem, problems=problems, backup_age=backup_age)

    def connection_problems(self) -> dict[str, str | None]:
        """Return the problem, or None, of each feature's connection and of each chat platform."""
        return {name: connection.problem for name, connection in self.connections.items()} | self.platform_problems()

    def platform_problems(self) -> dict[str, str | None]:
        return {
            account.capitalize(): channel.problem
            for account, channel in self.channels.items()
            if isinstance(channel, GroupChannel)
        }

    def upstream_problems(self) -> dict[str, str | None]:
        upstreams = self.agent_registry.models.upstreams
        return {f"Upstream {name}": upstream.problem for name, upstream in upstreams.items()}

    @property
    def ready(self) -> bool:
        """Whether the disk and all connections work, and every agent has a model or a fallback that is up."""
        if self.storage.disk_problem or any(self.connection_problems().values()):
            return False
        return all(self._has_healthy_model(agent) for agent in self.agent_registry.agents.values())

    def _has_healthy_model(self, agent: Agent) -> bool:
        names = (agent.settings.model or DEMO, *agent.settings.fallbacks)
        return any(name == DEMO or self.agent_registry.models.provider_model(name).healthy for name in names)


def _read_database_state(conn: Connection) -> tuple[str | None, float | None]:
    """Return what is wrong with the schema's version, and the time of the last backup if that can be read."""
    problem = migrate.describe_mismatch(conn)
    return problem, None if problem else backups.last_backup_at(conn)


def _backup_problem(age: float | None, max_age: float) -> str | None:
    if age is None:
        return "none has been made"
    if age > max_age:
        return f"the last is {format_duration(age)} old, and backup.max_age is {format_duration(max_age)}"
    return None
