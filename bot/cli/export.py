"""The `threadhand export` command, which writes a session to standard output."""

import sys
from functools import partial
from typing import Annotated

import typer

from bot.cli.launch import ConfigOption, launch_on_database
from bot.config import Config, StartError
from bot.exports.exporting import UNBOUNDED, Format, NothingToExport, exported
from storage import transcripts
from storage.database import Database


def export(
    session: Annotated[str, typer.Argument(metavar="SESSION", help="Its id, as `!status` shows it.")],
    kind: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="What to write it as.")
    ] = Format.MARKDOWN,
    config: ConfigOption = None,
) -> None:
    """Write a session to standard output: to read, to fine-tune on, or as a trajectory."""
    launch_on_database(config, partial(_write, session.strip(), kind))


async def _write(session_id: str, kind: Format, config: Config, db: Database) -> None:
    session = await db.read(transcripts.session, session_id)
    if not session:
        raise StartError(f"there is no session {session_id!r}; `!status` in a thread shows its id")
    try:
        # Whoever can run this command can read the database itself.
        file = await db.read(exported, session, kind, lambda _: True, may_read=lambda _: True, bound=UNBOUNDED)
    except NothingToExport as error:
        raise StartError(str(error)) from None
    sys.stdout.buffer.write(file.data)
    sys.stdout.buffer.flush()
