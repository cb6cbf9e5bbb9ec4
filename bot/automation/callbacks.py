"""Sends a run's result to its route's callback, signed, until it is taken."""

import asyncio
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import structlog
from sqlalchemy import Connection

from agent.dispatch.contract import SWEEP_SECONDS, Bell, Topic
from agent.web.proxies import ProxyError, http_session
from agent.wording import escape
from bot.automation.errand import CALLBACKS
from bot.automation.settings import RouteSettings
from bot.bridge.operators import Operators
from channels.webhook.signatures import signed
from storage import runs
from storage.database import Database, StorageError
from storage.records import Run, RunState

log = structlog.get_logger()

PAUSES = (1.0, 5.0, 30.0, 300.0, 1800.0, 7200.0, 18000.0, 36000.0)
TIMEOUT_SECONDS = 15
AT_ONCE = 64


def result_of(run: Run) -> dict[str, Any]:
    """As a callback and a caller that waits get it."""
    answered = run.state in (RunState.DONE, RunState.SILENT)
    return {
        "id": run.id,
        "route": run.name,
        "state": run.state,
        "answer": run.result if answered else None,
        "cause": run.result.removeprefix("⚠️ ") if run.ended_at and not answered else None,
    }


@dataclass(frozen=True)
class Callbacks:
    db: Database
    operators: Operators
    routes: Mapping[str, RouteSettings]

    async def run(self) -> None:
        in_hand: set[int] = set()
        with self.operators.dispatcher.listen(CALLBACKS, Topic.DUE) as bell:
            async with asyncio.TaskGroup() as group:
                while True:
                    # Taken before the read, which may still show one that is through meanwhile.
                    busy, waits = set(in_hand), [SWEEP_SECONDS]
                    for run in await self._pending():
                        if (wait := (run.callback_at or 0) - time.time()) > 0:
                            waits.append(wait)
                        elif run.id not in busy and len(in_hand) < AT_ONCE:
                            in_hand.add(run.id)
                            group.create_task(self._see_to(run, in_hand, bell))
                    await bell.wait(min(waits))

    async def _pending(self) -> list[Run]:
        try:
            return await self.db.read(runs.calling_back, 2 * AT_ONCE)
        except StorageError as error:
            log.warning("can't look for callbacks", cause=str(error))
            return []

    async def _see_to(self, run: Run, in_hand: set[int], bell: Bell) -> None:
        try:
            await self.db.write(self._record, run, *await self._send(run))
        except StorageError:
            await asyncio.sleep(SWEEP_SECONDS)
        in_hand.remove(run.id)
        bell.ring()

    async def _send(self, run: Run) -> tuple[str, float | None]:
        """What went wrong, if anything, and how long to wait if it is worth another try."""
        route = self.routes.get(run.name)
        if not (route and route.callback_url and route.callback_secret):
            return "the route has no callback any more", None
        body = json.dumps(result_of(run)).encode()
        # A resumed run ends a second time, and that is a new message.
        message_id = f"run_{run.id}_{int((run.ended_at or 0) * 1000)}"
        headers = signed(route.callback_secret.get_secret_value(), message_id, body, time.time())
        pause = PAUSES[run.callback_tries] if run.callback_tries < len(PAUSES) else None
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
                asked = response.headers.get("Retry-After", "")
                if pause and asked.isascii() and asked.isdecimal():
                    pause = max(pause, min(float(asked), PAUSES[-1]))
                problem = "" if 200 <= response.status < 300 else f"HTTP {response.status}"
                return problem, None if response.status == 410 else pause
        except ProxyError as error:
            return str(error), pause
        except (aiohttp.ClientError, TimeoutError) as error:
            return f"no answer ({type(error).__name__})", pause

    def _record(self, conn: Connection, run: Run, problem: str, pause: float | None) -> None:
        now, latest = time.time(), runs.lock(conn, run)
        if latest.ended_at != run.ended_at:  # It was resumed meanwhile, and its next end has a callback of its own.
            return
        again = now + pause if problem and pause else None
        runs.change(
            conn, run.id, callback_at=again, callback_tries=run.callback_tries + 1, callback_outcome=problem or "taken"
        )
        if problem and not again:
            text = f"I gave up on the callback of run {run.id} of the webhook {escape(run.name)}: {problem}."
            self.operators.warn(conn, f"callback {run.name}", text, now)
