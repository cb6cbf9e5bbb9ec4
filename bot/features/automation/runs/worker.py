"""`RunWorker`: the background loop that starts and advances runs when they are due."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, Wakeup, WakeupTopic
from bot.features.automation.runs import single_prompt
from bot.features.automation.runs.starter import RunAction, RunStarter, fail_run
from bot.features.automation.runs.transaction import RunLocker, RunTransaction
from bot.features.automation.workflows.engine import WorkflowEngine
from bot.runtime.admin_notifier import AdminNotifier
from bot.runtime.run_support import RUNS_WAKEUP_KEY
from channels.base import ChannelError, RateLimited, Refused
from storage.engine.database import Database, StorageError
from storage.queries import pauses, runs
from storage.records import PostContent, PostKind, Run, RunState

log = structlog.get_logger()

FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True)
class RunWorker:
    """Starts new runs, and advances those whose turn has ended or whose retry is due.

    Runs of one origin (a route, a job or a workflow) are handled in order. Different origins are handled in parallel.
    """

    db: Database
    locker: RunLocker
    delivery_starter: RunStarter
    job_starter: RunStarter
    workflows: WorkflowEngine
    admin_notifier: AdminNotifier
    accounts: Collection[str]
    """The accounts whose runs this process handles."""

    async def run(self) -> None:
        busy_origins: set[str] = set()
        with self.locker.dispatcher.listen(RUNS_WAKEUP_KEY, WakeupTopic.DUE) as wakeup:
            async with asyncio.TaskGroup() as group:
                while True:
                    waits = [SWEEP_SECONDS]
                    for origin, due_at in (await self._due_times()).items():
                        if due_at > time.time():
                            waits.append(due_at - time.time())
                        elif origin not in busy_origins:
                            busy_origins.add(origin)
                            group.create_task(self._drain_origin(origin, busy_origins, wakeup))
                    await wakeup.wait(min(waits))

    async def _due_times(self) -> dict[str, float]:
        """Return when each origin next has a run due. Nothing is due while the bot is paused."""

        def read_due_times(conn: Connection) -> dict[str, float]:
            due_times = runs.due_times(conn, self.accounts)
            return {} if due_times and pauses.paused_by(conn) else due_times

        try:
            return await self.db.read(read_due_times)
        except StorageError as error:
            log.warning("can't look for waiting runs", cause=str(error))
            return {}

    async def _drain_origin(self, origin: str, busy_origins: set[str], wakeup: Wakeup) -> None:
        """Handle an origin's due runs one by one, and wait out outages of the database and the platform."""
        delay = FIRST_RETRY_SECONDS
        while True:
            try:
                run = await self.db.read(runs.first_due, self.accounts, origin, time.time())
                if not run:
                    break
                await self._handle(run)
            except (StorageError, ChannelError) as error:
                log.warning("a run has to wait", origin=origin, cause=str(error))
                await asyncio.sleep(error.seconds if isinstance(error, RateLimited) else delay)
                delay = min(delay * 2, MAX_RETRY_SECONDS)
        busy_origins.remove(origin)
        wakeup.notify()

    async def _handle(self, run: Run) -> None:
        try:
            action = self._advance if run.session_id else await self._prepare_start(run)
            await self.db.write(self._commit, run, action)
        except (StorageError, ChannelError):
            raise
        except Exception:
            log.exception("a run crashed", run=run.id)
            await self.db.write(self._commit, run, self._fail_after_crash)

    async def _prepare_start(self, run: Run) -> RunAction:
        starter = self.delivery_starter if run.kind == "webhook" else self.job_starter
        try:
            return await starter.prepare(run)
        except Refused as refusal:
            return partial(fail_run, admin_notifier=self.admin_notifier, cause=f"{refusal}.")

    def _commit(self, conn: Connection, run: Run, action: RunAction) -> None:
        """Apply the action, unless the run has moved on or ended since it was read."""
        tx = self.locker.lock(conn, run, time.time())
        is_unchanged = tx.run.session_id == run.session_id and tx.run.asked == run.asked
        if is_unchanged and tx.run.state in (RunState.WAITING, RunState.WORKING):
            action(tx)

    def _advance(self, tx: RunTransaction) -> None:
        if tx.run.workflows:
            self.workflows.advance(tx)
        else:
            single_prompt.advance(tx)

    def _fail_after_crash(self, tx: RunTransaction) -> None:
        cause = f"Something went wrong inside the bot; the log has it under run {tx.run.id}."
        fail_run(tx, self.admin_notifier, cause)
        if tx.run.session_id:
            tx.writer.post(PostKind.NOTICE, PostContent(f"⚠️ {cause}"))
