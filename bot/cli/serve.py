"""`threadhand serve` and `threadhand worker`: run the bot until a signal stops it."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import structlog
import typer

from bot.app import extensions
from bot.app.application import App, ChannelBuilder, run_app
from bot.app.http_server import serve_http, serve_probes
from bot.app.reload import reload_when_asked, wake_on_sighup
from bot.cli.doctor.config_warnings import find_config_gaps
from bot.config.base import Config, StartError
from bot.config.process_locks import lock_replica, lock_server
from bot.feature_api.cli_support import ConfigOption, run_command, termination_event
from bot.monitoring import logs
from bot.runtime.findings import FindingLevel
from bot.web.login import create_operator_link
from channels.web import WebChannel

log = structlog.get_logger()


def serve(
    ctx: typer.Context,
    config: ConfigOption = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="In place of http.port.")] = None,
) -> None:
    """Run the bot: the web chat, and Slack and Matrix if they are configured."""
    _run_and_log_crashes(ctx, config, partial(_serve, port))


def worker(
    ctx: typer.Context,
    config: ConfigOption = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="For /healthz, /readyz and /metrics.")] = None,
) -> None:
    """Run turns only, beside the servers of a cluster."""
    _run_and_log_crashes(ctx, config, partial(_run_worker, port))


def _run_and_log_crashes(
    ctx: typer.Context, file: Path | None, work: Callable[[Config], Coroutine[Any, Any, None]]
) -> None:
    try:
        run_command(ctx, file, work, logging.INFO)
    except Exception:
        # Python's own traceback would bypass the log file, and would not redact secrets.
        logging.getLogger("threadhand").exception("the bot has crashed")
        sys.exit(1)


async def _serve(port: int | None, config: Config) -> None:
    config = replace(config, port=port)
    http = config.settings.http
    async with _run_until_stopped(config, may_hold_accounts=True) as (app, stack):
        port = await stack.enter_async_context(serve_http(app, http, port))
        if sys.stdout.isatty():
            link = await create_operator_link(app.db, http.url(port))
            print(f"\nThreadhand is running. Open the console (the link works once):\n\n  {link}\n", flush=True)
        else:  # The output is kept as a log, and a link would make its reader an admin.
            command = "threadhand login" if port == http.port else f"threadhand login --port {port}"
            print(f"Threadhand is running at {http.url(port)}. `{command}` prints a link to the console.", flush=True)


async def _run_worker(port: int | None, config: Config) -> None:
    if not config.settings.database:
        raise StartError("a worker needs a cluster: set `database` to a PostgreSQL URL, as docs/scaling.md says")
    async with _run_until_stopped(config, may_hold_accounts=False) as (app, stack):
        if port:
            await stack.enter_async_context(serve_probes(app, config.settings.http, port))
        log.info("the worker is running")


@asynccontextmanager
async def _run_until_stopped(config: Config, *, may_hold_accounts: bool) -> AsyncIterator[tuple[App, AsyncExitStack]]:
    """Start the bot, and let the `with` block start its HTTP server. Then wait for the signal to stop.

    A worker may not hold the lease of an account, and so connects to no platform.
    """
    stopping = termination_event()
    hangup = wake_on_sighup()
    replica = 1
    with ExitStack() as locks:
        if config.settings.database:
            replica = lock_replica(locks, config.data_dir)
        else:
            lock_server(locks, config.data_dir)
        logs.configure_server(config, config.secrets, replica)
        _log_config_gaps(config)
        async with (
            run_app(config, channel_builders(config), may_hold_accounts=may_hold_accounts) as app,
            AsyncExitStack() as stack,
        ):
            yield app, stack
            async with asyncio.TaskGroup() as group:
                reloader = group.create_task(reload_when_asked(hangup, app, replica))
                await stopping.wait()
                reloader.cancel()
            successor = "another replica, or the next start" if config.settings.database else "the next start"
            log.info(f"stopping; what does not finish now is taken up by {successor}")


def channel_builders(config: Config) -> dict[str, ChannelBuilder]:
    """Return a builder for the channel of each configured account. Only their libraries are imported."""
    builders: dict[str, ChannelBuilder] = {
        "web": WebChannel,
        **extensions.load_extensions(config.settings.extensions).channels,
    }
    if slack := config.settings.slack:
        from channels.slack.channel import SlackChannel

        builders |= {account: partial(SlackChannel, app, account=account) for account, app in slack.apps.items()}
    if matrix := config.settings.matrix:
        from agent.net.proxies import http_session
        from channels.matrix.channel import MatrixChannel

        builders["matrix"] = partial(MatrixChannel, matrix, config.data_dir / "matrix", open_http=http_session)
    return builders


def _log_config_gaps(config: Config) -> None:
    for finding in find_config_gaps(config.settings):
        write_log = log.info if finding.level is FindingLevel.OK else log.warning
        write_log(f"{finding.message}. {finding.mend}" if finding.mend else finding.message)
