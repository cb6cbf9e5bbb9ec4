"""Watches the bot's health, and warns the operators of a part that has a problem and of an MCP server's restart."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from agent.util.durations import format_duration
from agent.util.formatting import escape_markdown, one_line
from bot.monitoring.direct_warnings import DirectWarningSender
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.health import DATABASE, DISK, HealthChecker, HealthReport
from storage.engine.database import Database, StorageError
from storage.queries import warnings

POLL_SECONDS = 3.0
REMIND_SECONDS = 86400.0
STORE_TIMEOUT_SECONDS = 5.0
URGENT_GRACE_SECONDS = 5.0
"""How long the database or a channel may have a problem, by default. Nobody is answered meanwhile."""
GRACE_SECONDS = 120.0
"""The same for any other part, and for one that is still starting."""


@dataclass
class _Fault:
    since: float
    due: float
    """When the operators are to be warned next."""
    problem: str = ""
    raised: bool = False
    stored: bool = False


class HealthWatchdog:
    """It outlasts a reload, so that a reload neither hides a fault nor tells of it again."""

    def __init__(
        self, db: Database, health: Callable[[], HealthChecker], direct: Callable[[], DirectWarningSender]
    ) -> None:
        self._db = db
        self._health = health
        self._direct = direct
        self._faults: dict[str, _Fault] = {}
        self._have_worked = {DATABASE}
        self._quiet_until: dict[str, float] = {}
        """For the warnings that were sent directly, of which the database knows nothing."""
        self._seen: dict[str, object] = {}
        self._recoveries: dict[str, tuple[str, float]] = {}
        """Notices of a fault's end, each with its time. They wait for the warning, which must not come after them."""
        self._unstored: dict[str, str] = {}
        """Notices by their subjects. They wait here until the database takes them."""

    @property
    def _operators(self) -> AdminNotifier:
        return self._direct().operators

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch_start())
            await self._keep_looking()

    async def _watch_start(self) -> None:
        """Notes each channel's first connection, so that a fault soon after does not pass for a slow start."""
        until = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < until and (platforms := self._health().platform_problems()).keys() - self._have_worked:
            self._have_worked.update(name for name, problem in platforms.items() if not problem)
            await asyncio.sleep(0.05)

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            health = self._health()
            self._note_faults(health, await health.check(self._db), now := time.time())
            self._note_server_events(health)
            for name, fault in self._faults.items():
                if fault.due <= now:
                    await self._warn_of(name, fault, now)
            await self._release_recoveries(now)
            for subject, text in list(self._unstored.items()):
                if await self._store(subject, text, now):
                    del self._unstored[subject]

    def _note_faults(self, health: HealthChecker, checkup: HealthReport, now: float) -> None:
        self._faults = {name: fault for name, fault in self._faults.items() if name in checkup.problems}
        urgent = {DISK, DATABASE, *health.platform_problems()}
        for name, problem in checkup.problems.items():
            if problem:
                fault = self._faults.setdefault(name, _Fault(now, now + self._grace(name, urgent=name in urgent)))
                # Blanked before it is cut, or half a secret would be left.
                fault.problem = one_line(self._operators.scrub(problem), 300).removesuffix(".")
                continue
            self._have_worked.add(name)
            # The warning of an urgent part may arrive only now, or never have been stored.
            if (ended := self._faults.pop(name, None)) and ended.raised and (name in urgent or not ended.stored):
                lasted = format_duration(max(1, round(now - ended.since)))
                text = f"{_title(name)} works again, after a problem of about {lasted}: {ended.problem}."
                self._recoveries[f"{name} recovered"] = escape_markdown(text), now

    async def _release_recoveries(self, now: float) -> None:
        with suppress(StorageError, TimeoutError):
            async with asyncio.timeout(STORE_TIMEOUT_SECONDS):
                behind = bool(self._recoveries) and await self._db.read(self._operators.has_unsent_warning)
            for subject, (text, at) in list(self._recoveries.items()):
                if not behind or now > at + GRACE_SECONDS:
                    self._unstored[subject] = text
                    del self._recoveries[subject]

    def _grace(self, name: str, *, urgent: bool) -> float:
        if name == DISK:
            return 0
        default = URGENT_GRACE_SECONDS if urgent and name in self._have_worked else GRACE_SECONDS
        return self._operators.settings.down_for or default

    def _note_server_events(self, health: HealthChecker) -> None:
        for name, server in health.servers.items():
            if restart := server.last_restart:
                self._note_once(f"MCP {name} restart", restart, f"I restarted the MCP server {name}: {restart.cause}.")
            if tools := one_line("; ".join(server.left_out), 600):
                self._note_once(f"MCP {name} tools", tools, f"I left out tools of the MCP server {name}: {tools}.")

    def _note_once(self, subject: str, event: object, text: str) -> None:
        if self._seen.get(subject) != event:
            self._seen[subject], self._unstored[subject] = event, escape_markdown(text)

    async def _warn_of(self, name: str, fault: _Fault, now: float) -> None:
        text, fault.raised = escape_markdown(f"{_title(name)} needs attention: {fault.problem}."), True
        # A full disk may still take the warning's row, and then not the record that its post is being sent.
        if name != DISK and (told_at := await self._store(name, text, now)):
            # If `quiet_for` held it back for an earlier fault's sake, this fault is yet to be told.
            held_back = told_at < fault.since - POLL_SECONDS
            fault.due = told_at + self._operators.settings.quiet_for if held_back else now + REMIND_SECONDS
            fault.stored = True
        elif now < (quiet_until := self._quiet_until.get(name, 0)):
            fault.due = quiet_until
        elif await self._direct().send(name, text, now):
            fault.due, self._quiet_until[name] = now + REMIND_SECONDS, now + self._operators.settings.quiet_for

    async def _store(self, subject: str, text: str, now: float) -> float | None:
        """When the subject was last sent out, or None if the warning can't be stored."""

        def warn(conn: Connection) -> float | None:
            self._operators.warn(conn, subject, text, now)
            return warnings.last_sent_at(conn, subject)

        try:
            async with asyncio.timeout(STORE_TIMEOUT_SECONDS):
                return await self._db.write(warn)
        except (StorageError, TimeoutError):
            return None


def _title(name: str) -> str:
    return name[0].upper() + name[1:]
