"""The `threadhand export` command, which writes a session to standard output."""

import sys
from functools import partial
from typing import Annotated

import typer

from bot.config.base import Config, StartError
from bot.feature_api.cli_support import ConfigOption, run_with_database
from bot.features.exports import store
from bot.features.exports.export import NO_LIMITS, ExportFormat, NothingToExportError, export_session
from storage.engine.database import Database


def export(
    ctx: typer.Context,
    session: Annotated[str, typer.Argument(metavar="SESSION", help="Its id, as `!status` shows it.")],
    kind: Annotated[
        ExportFormat, typer.Option("--format", case_sensitive=False, help="What to write it as.")
    ] = ExportFormat.MARKDOWN,
    config: ConfigOption = None,
) -> None:
    """Write a session to standard output: to read, to fine-tune on, or as a trajectory."""
    run_with_database(ctx, config, partial(_write, session.strip(), kind))


async def _write(session_id: str, kind: ExportFormat, config: Config, db: Database) -> None:
    session = await db.read(store.find_session, session_id)
    if not session:
        raise StartError(f"there is no session {session_id!r}; `!status` in a thread shows its id")
    try:
        # Whoever can run this command can read the database itself.
        file = await db.read(export_session, session, kind, lambda _: True, may_read=lambda _: True, limits=NO_LIMITS)
    except NothingToExportError as error:
        raise StartError(str(error)) from None
    sys.stdout.buffer.write(file.data)
    sys.stdout.buffer.flush()
