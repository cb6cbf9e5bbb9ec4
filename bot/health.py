"""How the storage and the connections are doing, for `!status` and for readiness."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from agent.duration import spoken
from agent.models.registry import DEMO
from agent.profile import Roster
from bot.storage_check import StorageCheck
from channels.contract import Channel, Workspace
from storage import backups, upgrading
from storage.database import Database, StorageError

if TYPE_CHECKING:
    from agent.mcp.supervisor import Supervisor

DATABASE, DISK = "database", "disk"
DATABASE_SECONDS = 3.0


@dataclass(frozen=True)
class Checkup:
    ready: bool
    problems: Mapping[str, str | None]
    """Each part's name, with what is wrong with it."""
    backup_age: float | None = None


@dataclass(frozen=True)
class Health:
    channels: Mapping[str, Channel]
    servers: Mapping[str, "Supervisor"]
    roster: Roster
    storage: StorageCheck
    max_backup_age: float | None = None

    async def read(self, db: Database) -> Checkup:
        """An old backup is a problem, and no reason to take the bot out of service."""
        await self.storage.check_disk()
        parts = {DISK: self.storage.disk_problem} | self.connections() | self.upstreams()
        try:
            async with asyncio.timeout(DATABASE_SECONDS):
                migrations, backed_up_at = await db.read(_stored)
                if not (migrations or parts[DISK]):
                    await self.storage.check_writes(db)
        except (StorageError, TimeoutError) as error:
            return Checkup(False, {DATABASE: str(error) or f"no answer in {spoken(DATABASE_SECONDS)}", **parts})
        problems = {DATABASE: None, "migrations": migrations, **parts}
        age = None if backed_up_at is None else max(0, time.time() - backed_up_at)
        if self.max_backup_age and not migrations:
            problems["backup"] = _backup_problem(age, self.max_backup_age)
        return Checkup(self.ready and not migrations, problems, age)

    def connections(self) -> dict[str, str | None]:
        """Each one's name, with what is wrong with it."""
        return {f"MCP {name}": each.problem for name, each in self.servers.items()} | self.platforms()

    def platforms(self) -> dict[str, str | None]:
        return {name.capitalize(): each.problem for name, each in self.channels.items() if isinstance(each, Workspace)}

    def upstreams(self) -> dict[str, str | None]:
        return {f"Upstream {name}": each.problem for name, each in self.roster.models.upstreams.items()}

    @property
    def ready(self) -> bool:
        """An upstream that is down does not count while every agent has a fallback that is up."""
        chains = ((each.settings.model or DEMO, *each.settings.fallbacks) for each in self.roster.agents.values())
        answers = (any(name == DEMO or self.roster.models.served(name).healthy for name in each) for each in chains)
        return not (self.storage.disk_problem or any(self.connections().values())) and all(answers)


def _stored(conn: Connection) -> tuple[str | None, float | None]:
    problem = upgrading.mismatch(conn)
    return problem, None if problem else backups.last(conn)


def _backup_problem(age: float | None, most: float) -> str | None:
    if age is None:
        return "none has been made"
    return f"the last is {spoken(age)} old, and backup.max_age is {spoken(most)}" if age > most else None
