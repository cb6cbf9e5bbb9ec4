"""Reads the config again on SIGHUP, or when the console has changed it. A file with any mistake changes nothing."""

import asyncio
import os
import signal
import time
from contextlib import suppress

import structlog

from agent.dispatch.base import SWEEP_SECONDS, Wakeup, WakeupTopic
from agent.util.formatting import escape_markdown, one_line
from agent.util.secret_redactor import SecretRedactor
from bot.app.application import App
from bot.config.base import StartError
from bot.config.loader import load_config
from bot.monitoring import logs
from bot.runtime.reload_requests import RELOAD_REQUESTS
from storage.engine.database import StorageError
from storage.queries import counters

log = structlog.get_logger()


def wake_on_sighup() -> Wakeup:
    """Return a wake-up that is notified whenever the process gets SIGHUP."""
    wakeup = Wakeup()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, wakeup.notify)
    return wakeup


async def reload_when_asked(wakeup: Wakeup, app: App, replica: int) -> None:
    """Reload the config at each wake-up and at each `request_reload`, until it is cancelled."""
    async with asyncio.TaskGroup() as group:
        group.create_task(_watch_for_requests(wakeup, app))
        await _reload_at_each_wakeup(wakeup, app, replica)


async def _watch_for_requests(wakeup: Wakeup, app: App) -> None:
    is_first_read = True
    last_seen = None
    with app.dispatcher.listen(RELOAD_REQUESTS, WakeupTopic.DUE) as requested:
        while True:
            try:
                requested_at = await app.db.read(counters.time_of, RELOAD_REQUESTS)
            except StorageError:
                await asyncio.sleep(SWEEP_SECONDS)
                continue
            if not is_first_read and requested_at != last_seen:
                wakeup.notify()
            is_first_read = False
            last_seen = requested_at
            await requested.wait(None)


async def _reload_at_each_wakeup(wakeup: Wakeup, app: App, replica: int) -> None:
    # The log goes on hiding the credentials of earlier configs, which a running turn may still use.
    secrets = app.runtime.config.secrets
    while await wakeup.wait(None):
        old = app.runtime.config
        try:
            config = load_config(old.file, os.environ, old.settings.features)
            secrets = secrets | config.secrets
            logs.configure_server(config, secrets, replica)
            need_restart = await app.reload(config)
        except StartError as error:
            with suppress(StartError):
                logs.configure_server(old, secrets, replica)
            mistake = one_line(SecretRedactor(secrets)(str(error)), 500)
            text = f"I have kept the old config, because the new one has a mistake. {escape_markdown(mistake)}"
            with suppress(StorageError):
                await app.db.write(app.runtime.core.admin_notifier.warn, "config", text, time.time())
        else:
            log.info("the config is reloaded")
            if need_restart:
                log.warning("changes to these sections need a restart", sections=need_restart)
