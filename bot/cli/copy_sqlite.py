"""`threadhand copy-sqlite`: moves an installation from SQLite to PostgreSQL."""

from functools import partial
from typing import Annotated

import typer

from bot.config.base import Config
from bot.data.errors import as_start_error
from bot.feature_api.cli_support import ConfigOption, run_command


def copy_sqlite(
    ctx: typer.Context,
    replace: Annotated[bool, typer.Option("--replace", help="Set aside what PostgreSQL holds now.")] = False,
    config: ConfigOption = None,
) -> None:
    """Copy the SQLite database of data_dir into the PostgreSQL that the config names.

    The server must be stopped.
    """
    run_command(ctx, config, partial(_copy, replace))


async def _copy(replace: bool, config: Config) -> None:
    from bot.data import sqlite_to_postgres

    with as_start_error("nothing was copied"):
        result = sqlite_to_postgres.copy_sqlite(config, replace=replace)
    print(f"Copied. Sessions: {result.sessions:,}. Unfinished work goes on at the next start.")
    print(f"The SQLite database is now {result.old_file}. Delete it once all is well.")
    if result.set_aside:
        print(f"What PostgreSQL held before is in its schema {result.set_aside}.")
