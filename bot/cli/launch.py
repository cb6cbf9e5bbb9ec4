"""What every command does first: read the config, set up the log, and turn a start-up fault into plain words."""

import asyncio
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from bot import data_folder, logs
from bot.app import open_storage
from bot.config import Config, StartError, load
from bot.editing import FileFault
from storage import private
from storage.database import Database
from storage.opening import HALF_RESTORED
from storage.upgrading import SQLITE_FILE

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config. By default ./threadhand.toml, if it exists."),
]


def launch(
    file: Path | None,
    work: Callable[[Config], Coroutine[Any, Any, None]],
    log_level: int = logging.WARNING,
    *,
    needs_data: bool = False,
) -> None:
    # A busy event loop would otherwise starve the database's thread for 5 ms at each statement.
    sys.setswitchinterval(0.0005)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with plain_faults():
        config = load(file, os.environ)
        logs.configure(config.secrets, log_level, config.settings.log)
        if needs_data:
            _check_data(config)
        try:
            data_folder.make_private(config.data_dir)
            (config.data_dir / "migration.lock").touch(private.FILE_MODE)
        except OSError as error:
            raise StartError(f"data_dir: can't write to {config.data_dir}: {error.strerror}") from None
        asyncio.run(work(config))


def launch_on_database(file: Path | None, work: Callable[[Config, Database], Coroutine[Any, Any, None]]) -> None:
    """For a command that works on what the bot has stored, perhaps while it runs."""

    async def with_database(config: Config) -> None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # What it prints can be long, and its reader may leave early.
        db = await open_storage(config)
        try:
            await work(config, db)
        finally:
            await db.close()

    launch(file, with_database, needs_data=True)


def _check_data(config: Config) -> None:
    """In the wrong folder, a new and empty database would give a dead link, or say that nothing is stored."""
    if config.settings.database:
        return
    try:
        found = any((config.data_dir / name).exists() for name in (SQLITE_FILE, HALF_RESTORED))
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
def plain_faults() -> Iterator[None]:
    """What the operator must mend ends the command with its own words and status 2."""
    try:
        yield
    except* (StartError, FileFault) as errors:
        for each in errors.exceptions:
            print(each, file=sys.stderr)
        sys.exit(2)


def confirmed(question: str) -> bool:
    # asyncio's own handler would leave the question waiting after Ctrl-C, and then go on to the answer.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return typer.confirm(question)
    finally:
        signal.signal(signal.SIGINT, handler)


def on_termination() -> asyncio.Event:
    """An event that SIGTERM or Ctrl-C sets. A second signal ends the process at once, which is safe too."""
    asked, signals = asyncio.Event(), (signal.SIGTERM, signal.SIGINT)

    def handle() -> None:
        asked.set()
        for each in signals:
            signal.signal(each, signal.SIG_DFL)

    for each in signals:
        asyncio.get_running_loop().add_signal_handler(each, handle)
    return asked
