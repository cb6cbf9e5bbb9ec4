"""Reads the config again on SIGHUP, or when the console has changed it. A file with any mistake changes nothing."""

import asyncio
import os
import signal
import time
from contextlib import suppress

import structlog
from sqlalchemy import Connection

from agent.dispatch.base import SWEEP_SECONDS, Dispatcher, Wakeup, WakeupTopic
from agent.util.formatting import escape_markdown, one_line
from agent.util.secret_redactor import SecretRedactor
from bot.app.application import App
from bot.config.base import StartError, load_config
from bot.monitoring import logs
from storage.engine.database import StorageError
from storage.queries import counters

log = structlog.get_logger()

_RELOADS = "reloads"


def wake_on_sighup() -> Wakeup:
    wakeup = Wakeup()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, wakeup.notify)
    return wakeup


def request_reload(conn: Connection, dispatcher: Dispatcher) -> None:
    counters.increment(conn, _RELOADS, time.time())
    dispatcher.signal(conn, WakeupTopic.DUE, _RELOADS)


async def reload_when_asked(wakeup: Wakeup, app: App, replica: int) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(_ring_when_asked(wakeup, app))
        await _reload_at(wakeup, app, replica)


async def _ring_when_asked(wakeup: Wakeup, app: App) -> None:
    seen: list[float | None] = []
    with app.dispatcher.listen(_RELOADS, WakeupTopic.DUE) as asked:
        while True:
            try:
                last = await app.db.read(counters.time_of, _RELOADS)
            except StorageError:
                await asyncio.sleep(SWEEP_SECONDS)
                continue
            if seen and last not in seen:
                wakeup.notify()
            seen = [last]
            await asked.wait(None)


async def _reload_at(wakeup: Wakeup, app: App, replica: int) -> None:
    secrets = app.wiring.config.secrets
    while await wakeup.wait(None):
        try:
            config = load_config(app.wiring.config.file, os.environ)
            logs.configure_server(config, secrets := secrets | config.secrets, replica)
            held = await app.reload(config)
        except StartError as error:
            with suppress(StartError):
                logs.configure_server(app.wiring.config, secrets, replica)
            mistake = one_line(SecretRedactor(secrets)(str(error)), 500)
            text = f"I have kept the old config, because the new one has a mistake. {escape_markdown(mistake)}"
            with suppress(StorageError):
                await app.db.write(app.wiring.operators.warn, "config", text, time.time())
        else:
            log.info("the config is reloaded")
            if held:
                log.warning("changes to these sections need a restart", sections=held)
