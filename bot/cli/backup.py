"""`threadhand backup`: writes all stored data to one file."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bot.config.base import Config, StartError
from bot.data.errors import as_start_error
from bot.feature_api.cli_support import ConfigOption, run_command


def backup(
    ctx: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A ZIP file. An earlier backup of that name is replaced.")
    ],
    config: ConfigOption = None,
) -> None:
    """Write the database, the files and the sealed credentials to one file.

    The server can keep running.
    """
    run_command(ctx, config, partial(_back_up, file), needs_data=True)


async def _back_up(file: Path, config: Config) -> None:
    from bot.data.backup import back_up

    with as_start_error(f"The backup to {file} failed"):
        if not file.parent.is_dir():
            raise StartError(f"there is no folder {file.parent}; make it, or name another file")
        caveats = back_up(config, file)
    for caveat in caveats:
        print(caveat, file=sys.stderr)
    megabytes = max(file.stat().st_size / 1e6, 0.1)
    print(f"Wrote {file} ({megabytes:,.1f} MB). Its conversations and files are not encrypted.")
    if config.keyring.configured:
        print("Its credentials are sealed. To restore them, you need the config's secret_keys.")
    elif config.keyring.file.exists():
        print(f"Its credentials are sealed. To restore them, keep a copy of {config.keyring.file} apart from it.")
