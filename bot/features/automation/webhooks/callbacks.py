"""`CallbackWorker`: sends the result of a webhook's run to the route's `callback_url`."""

import asyncio
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import aiohttp
import structlog
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, Wakeup, WakeupTopic
from agent.net.proxies import ProxyError, http_session
from agent.util.formatting import escape_markdown, without_warning_sign
from bot.features.automation.runs.transaction import CALLBACKS_WAKEUP_KEY
from bot.features.automation.settings import WebhookSettings
from bot.runtime.admin_notifier import AdminNotifier
from channels.webhook.signatures import signed_headers
from storage.engine.database import Database, StorageError
from storage.queries import runs
from storage.records import Run, RunState

log = structlog.get_logger()

RETRY_DELAYS = (1.0, 5.0, 30.0, 300.0, 1800.0, 7200.0, 18000.0, 36000.0)
"""The seconds to wait after the first failed attempt, the second, and so on."""
TIMEOUT_SECONDS = 15
MAX_CONCURRENT = 64


def result_json(run: Run) -> dict[str, Any]:
    """Return a run's result as it is sent to a callback, and to a caller that waits for the answer."""
    has_answer = run.state in (RunState.DONE, RunState.SILENT)
    return {
        "id": run.id,
        "route": run.name,
        "state": run.state,
        "answer": run.result if has_answer else None,
        "cause": without_warning_sign(run.result) if run.ended_at and not has_answer else None,
    }


@dataclass(frozen=True)
class _Attempt:
    problem: str
    """What went wrong. It is empty if the receiver accepted the callback."""
    retry_in: float | None
    """The seconds to wait after a problem, or None to give up."""


@dataclass(frozen=True)
class CallbackWorker:
    """The background loop that sends signed callbacks, and retries each until it is accepted or no retry is left."""

    db: Database
    admin_notifier: AdminNotifier
    routes: Mapping[str, WebhookSettings]

    async def run(self) -> None:
        in_flight: set[int] = set()
        with self.admin_notifier.dispatcher.listen(CALLBACKS_WAKEUP_KEY, WakeupTopic.DUE) as wakeup:
            async with asyncio.TaskGroup() as group:
                while True:
                    # Copied before the read, which may still show a callback that is finished by the time it returns.
                    in_flight_before_read = set(in_flight)
                    waits = [SWEEP_SECONDS]
                    for run in await self._pending_runs():
                        wait = (run.callback_at or 0) - time.time()
                        if wait > 0:
                            waits.append(wait)
                        elif run.id not in in_flight_before_read and len(in_flight) < MAX_CONCURRENT:
                            in_flight.add(run.id)
                            group.create_task(self._send_and_record(run, in_flight, wakeup))
                    await wakeup.wait(min(waits))

    async def _pending_runs(self) -> list[Run]:
        try:
            return await self.db.read(runs.with_pending_callback, 2 * MAX_CONCURRENT)
        except StorageError as error:
            log.warning("can't look for callbacks", cause=str(error))
            return []

    async def _send_and_record(self, run: Run, in_flight: set[int], wakeup: Wakeup) -> None:
        try:
            await self.db.write(self._record, run, await self._send(run))
        except StorageError:
            await asyncio.sleep(SWEEP_SECONDS)
        in_flight.remove(run.id)
        wakeup.notify()

    async def _send(self, run: Run) -> _Attempt:
        route = self.routes.get(run.name)
        if not (route and route.callback_url and route.callback_secret):
            return _Attempt("the route has no callback any more", retry_in=None)
        body = json.dumps(result_json(run)).encode()
        # A resumed run ends a second time, and that is a new message.
        message_id = f"run_{run.id}_{int((run.ended_at or 0) * 1000)}"
        headers = signed_headers(route.callback_secret.get_secret_value(), message_id, body, time.time())
        delay = RETRY_DELAYS[run.callback_tries] if run.callback_tries < len(RETRY_DELAYS) else None
        try:
            async with (
                http_session(str(route.callback_url)) as http,
                http.post(
                    str(route.callback_url),
                    data=body,
                    headers=headers | {"Content-Type": "application/json"},
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
                ) as response,
            ):
                retry_after = response.headers.get("Retry-After", "")
                if delay and retry_after.isascii() and retry_after.isdecimal():
                    delay = max(delay, min(float(retry_after), RETRY_DELAYS[-1]))
                problem = "" if 200 <= response.status < 300 else f"HTTP {response.status}"
                return _Attempt(problem, retry_in=None if response.status == HTTPStatus.GONE else delay)
        except ProxyError as error:
            return _Attempt(str(error), delay)
        except (aiohttp.ClientError, TimeoutError) as error:
            return _Attempt(f"no answer ({type(error).__name__})", delay)

    def _record(self, conn: Connection, run: Run, attempt: _Attempt) -> None:
        now = time.time()
        if runs.lock(conn, run).ended_at != run.ended_at:
            return  # The run was resumed meanwhile, and its next end has a callback of its own.
        retry_at = now + attempt.retry_in if attempt.problem and attempt.retry_in else None
        outcome = attempt.problem or "taken"
        runs.change(conn, run.id, callback_at=retry_at, callback_tries=run.callback_tries + 1, callback_outcome=outcome)
        if attempt.problem and not retry_at:
            route = escape_markdown(run.name)
            text = f"I gave up on the callback of run {run.id} of the webhook {route}: {attempt.problem}."
            self.admin_notifier.warn(conn, f"callback {run.name}", text, now)
