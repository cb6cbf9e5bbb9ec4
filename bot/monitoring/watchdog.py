"""Watches the bot's health, and warns the operators when a part has a problem and when it recovers."""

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
"""How long the database or a channel may have a problem before the warning. Nobody is answered meanwhile."""
GRACE_SECONDS = 120.0
"""The same for any other part, and for a part that is still starting. `warnings.down_for` overrides both."""


@dataclass
class _Fault:
    """An ongoing problem of one part."""

    since: float
    due: float
    """When the operators are to be warned next."""
    problem: str = ""
    raised: bool = False
    """Whether a warning has been attempted."""
    stored: bool = False
    """Whether a warning has reached the database."""


class HealthWatchdog:
    """Polls the health checks, and turns lasting problems into warnings.

    It outlives reloads, so that a reload neither hides a fault nor reports it again.
    """

    def __init__(
        self, db: Database, health: Callable[[], HealthChecker], direct: Callable[[], DirectWarningSender]
    ) -> None:
        self._db = db
        self._health = health
        self._direct = direct
        self._faults: dict[str, _Fault] = {}
        self._have_worked = {DATABASE}
        self._quiet_until: dict[str, float] = {}
        """When each directly sent warning may be repeated. The database knows nothing about those warnings."""
        self._reported_events: dict[str, object] = {}
        """The event of the last connection notice that was reported, by the notice's subject."""
        self._recoveries: dict[str, tuple[str, float]] = {}
        """Recovery notices by subject, with their times. Each waits until the warning before it has been sent."""
        self._unstored: dict[str, str] = {}
        """Notices by subject, which wait here until the database accepts them."""

    @property
    def _notifier(self) -> AdminNotifier:
        return self._direct().notifier

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch_start())
            await self._poll()

    async def _watch_start(self) -> None:
        """Note each channel's first connection, so that a fault soon afterwards is not mistaken for a slow start."""
        until = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < until:
            problems = self._health().platform_problems()
            if problems.keys() <= self._have_worked:
                return
            self._have_worked.update(name for name, problem in problems.items() if not problem)
            await asyncio.sleep(0.05)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            health = self._health()
            report = await health.check(self._db)
            now = time.time()
            self._note_faults(health, report, now)
            self._note_connection_notices(health)
            for name, fault in self._faults.items():
                if fault.due <= now:
                    await self._warn_about(name, fault, now)
            await self._release_recoveries(now)
            for subject, text in list(self._unstored.items()):
                if await self._store(subject, text, now):
                    del self._unstored[subject]

    def _note_faults(self, health: HealthChecker, report: HealthReport, now: float) -> None:
        self._faults = {name: fault for name, fault in self._faults.items() if name in report.problems}
        urgent = {DISK, DATABASE, *health.platform_problems()}
        for name, problem in report.problems.items():
            if problem:
                fault = self._faults.setdefault(
                    name, _Fault(now, now + self._grace_seconds(name, urgent=name in urgent))
                )
                # Secrets are removed before the text is cut, or half a secret would be left.
                fault.problem = one_line(self._notifier.scrub(problem), 300).removesuffix(".")
                continue
            self._have_worked.add(name)
            ended = self._faults.pop(name, None)
            # A recovery is reported if the warning may be delivered only now, or was never stored.
            if ended and ended.raised and (name in urgent or not ended.stored):
                lasted = format_duration(max(1, round(now - ended.since)))
                text = f"{_capitalise(name)} works again, after a problem of about {lasted}: {ended.problem}."
                self._recoveries[f"{name} recovered"] = escape_markdown(text), now

    async def _release_recoveries(self, now: float) -> None:
        with suppress(StorageError, TimeoutError):
            async with asyncio.timeout(STORE_TIMEOUT_SECONDS):
                warning_is_pending = bool(self._recoveries) and await self._db.read(self._notifier.has_unsent_warning)
            for subject, (text, at) in list(self._recoveries.items()):
                if not warning_is_pending or now > at + GRACE_SECONDS:
                    self._unstored[subject] = text
                    del self._recoveries[subject]

    def _grace_seconds(self, name: str, *, urgent: bool) -> float:
        if name == DISK:
            return 0
        default = URGENT_GRACE_SECONDS if urgent and name in self._have_worked else GRACE_SECONDS
        return self._notifier.settings.down_for or default

    def _note_connection_notices(self, health: HealthChecker) -> None:
        for connection in health.connections.values():
            for notice in connection.notices():
                if self._reported_events.get(notice.subject) != notice.event:
                    self._reported_events[notice.subject] = notice.event
                    self._unstored[notice.subject] = escape_markdown(notice.text)

    async def _warn_about(self, name: str, fault: _Fault, now: float) -> None:
        """Store the warning, or send it directly if it can't be stored, and set when it is due again."""
        text = escape_markdown(f"{_capitalise(name)} needs attention: {fault.problem}.")
        fault.raised = True
        # A full disk may still take the warning's row, and then not the record that its post is being sent.
        sent_at = None if name == DISK else await self._store(name, text, now)
        if sent_at:
            # If `quiet_for` held the warning back because of an earlier fault, this fault has yet to be reported.
            held_back = sent_at < fault.since - POLL_SECONDS
            fault.due = sent_at + self._notifier.settings.quiet_for if held_back else now + REMIND_SECONDS
            fault.stored = True
        elif now < self._quiet_until.get(name, 0):
            fault.due = self._quiet_until[name]
        elif await self._direct().send(name, text, now):
            fault.due = now + REMIND_SECONDS
            self._quiet_until[name] = now + self._notifier.settings.quiet_for

    async def _store(self, subject: str, text: str, now: float) -> float | None:
        """Store a warning. Return when its subject was last sent out, or None if it can't be stored."""

        def warn(conn: Connection) -> float | None:
            self._notifier.warn(conn, subject, text, now)
            return warnings.last_sent_at(conn, subject)

        try:
            async with asyncio.timeout(STORE_TIMEOUT_SECONDS):
                return await self._db.write(warn)
        except (StorageError, TimeoutError):
            return None


def _capitalise(name: str) -> str:
    return name[0].upper() + name[1:]
