"""Helpers for commands of the CLI, the core's and the features'.

They load the config, set up the log, open the database, report the operator's mistakes, and parse common options.
"""

import asyncio
import io
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from agent.util.durations import Seconds
from bot.config import data_folder
from bot.config.base import Config, StartError
from bot.config.file_editor import OperatorFileError
from bot.config.loader import load_config
from bot.monitoring import logs
from bot.runtime.database import open_storage
from storage.engine.database import Database
from storage.engine.direct import SQLITE_FILE
from storage.files import owner_only
from storage.open import UNFINISHED_RESTORE_FILE

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config. By default ./threadhand.toml, if it exists."),
]


def load_cli_config(ctx: typer.Context, file: Path | None) -> Config:
    """Load the config with the features that the CLI was built with. Raises `StartError`."""
    return load_config(file, os.environ, features=ctx.obj)


def run_command(
    ctx: typer.Context,
    file: Path | None,
    work: Callable[[Config], Coroutine[Any, Any, None]],
    log_level: int = logging.WARNING,
    *,
    needs_data: bool = False,
) -> None:
    """Load the config, set up the log and the data folder, and run `work`.

    With `needs_data`, the command refuses to run where the bot has no database yet.
    """
    # A busy event loop would otherwise starve the database's thread for 5 ms at each statement.
    sys.setswitchinterval(0.0005)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with exit_on_operator_error():
        config = load_cli_config(ctx, file)
        logs.configure(config.secrets, log_level, config.settings.log)
        if needs_data:
            _require_database(config)
        try:
            data_folder.make_private(config.data_dir)
            (config.data_dir / "migration.lock").touch(owner_only.FILE_MODE)
        except OSError as error:
            raise StartError(f"data_dir: can't write to {config.data_dir}: {error.strerror}") from None
        asyncio.run(work(config))


def run_with_database(
    ctx: typer.Context, file: Path | None, work: Callable[[Config, Database], Coroutine[Any, Any, None]]
) -> None:
    """Run a command that works on the stored data, perhaps while the bot is running."""

    async def with_database(config: Config) -> None:
        # The output can be long, and a reader such as `head` may close the pipe early.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        db = await open_storage(config)
        try:
            await work(config, db)
        finally:
            await db.close()

    run_command(ctx, file, with_database, needs_data=True)


def _require_database(config: Config) -> None:
    """Refuse to create a database.

    In the wrong folder, a new and empty one would give a login link that does not work, or say that nothing is stored.
    """
    if config.settings.database:
        return
    try:
        found = any((config.data_dir / name).exists() for name in (SQLITE_FILE, UNFINISHED_RESTORE_FILE))
    except OSError as error:
        raise StartError(
            f"data_dir: can't read {config.data_dir}: {error.strerror}; run this as the bot's user"
        ) from None
    if not found:
        raise StartError(
            f"there is no database in {config.data_dir}: run this in the bot's folder or with its --config, "
            "once the bot has been started"
        )


@contextmanager
def exit_on_operator_error() -> Iterator[None]:
    """Print an error that the operator must fix without a traceback, and exit with status 2."""
    try:
        yield
    except* (StartError, OperatorFileError) as errors:
        for error in errors.exceptions:
            print(error, file=sys.stderr)
        sys.exit(2)


def ask_to_confirm(question: str) -> bool:
    """Ask a yes-or-no question from inside a running event loop."""
    # asyncio's own handler would leave the question waiting after Ctrl-C, and then go on to the answer.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return typer.confirm(question)
    finally:
        signal.signal(signal.SIGINT, handler)


def termination_event() -> asyncio.Event:
    """Return an event that SIGTERM or Ctrl-C sets. A second signal ends the process at once, which is also safe."""
    event = asyncio.Event()
    signal_numbers = (signal.SIGTERM, signal.SIGINT)

    def handle() -> None:
        event.set()
        for number in signal_numbers:
            signal.signal(number, signal.SIG_DFL)

    for number in signal_numbers:
        asyncio.get_running_loop().add_signal_handler(number, handle)
    return event


SinceOption = Annotated[str | None, typer.Option(metavar="TIME", help='Only the last "24h", "7d" and so on.')]


def parse_since(since: str | None) -> float:
    """Return the time that a `--since` option such as "24h" means, or 0 if the option was not given."""
    try:
        return time.time() - TypeAdapter(Seconds).validate_python(since) if since else 0
    except ValidationError:
        raise typer.BadParameter('write it like "30m", "24h" or "7d".', param_hint="--since") from None


def format_utc(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
