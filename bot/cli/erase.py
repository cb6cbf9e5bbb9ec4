"""`threadhand erase`: deletes one person's data, after showing what there is and asking for confirmation."""

import re
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from agent.permissions.directory import UserDirectory
from agent.util.formatting import one_line
from bot.config.base import Config, StartError
from bot.config.process_locks import lock_everything
from bot.data.errors import as_start_error
from bot.feature_api.cli_support import ConfigOption, ask_to_confirm, run_command
from bot.runtime.database import open_storage
from storage.engine import vacuum

_WHAT_STAYS = (
    "The bot's answers and calls in shared sessions stay, and so do other people's words, projects' files, "
    "backups, the log, the config, and what Slack or Matrix holds."
)


def erase(
    ctx: typer.Context,
    person: Annotated[
        str, typer.Argument(metavar="PERSON", help="slack:U123, matrix:@ana:example.org, or a name in `people`.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count. The server can keep running.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: ConfigOption = None,
) -> None:
    """Erase one person's data for good, under all their linked identities.

    The server must be stopped.
    """
    run_command(ctx, config, partial(_erase, person, dry_run, yes), needs_data=True)


async def _erase(person: str, dry_run: bool, yes: bool, config: Config) -> None:
    from bot.data.backup import database_of
    from bot.data.erase import erase_person

    identities = _resolve_identities(config, person)
    with ExitStack() as locks, as_start_error("The erasure did not finish, so run it again"):
        if not dry_run:
            lock_everything(locks, config.data_dir)
        db = await open_storage(config)  # Opening it brings its schema up to date.
        await db.close()
        found = erase_person(config, identities, for_real=False)
        names = f" ({one_line(', '.join(sorted(found.names)), 200)})" if found.names else ""
        counts = [f"  {what}: {count:,}" for what, count in found.counts.items() if count > 0]
        if counts or names:
            print(f"To erase of {', '.join(identities)}{names}:", *counts, _WHAT_STAYS, sep="\n")
        else:
            print(f"Nothing is stored of {', '.join(identities)}. `threadhand audit` shows people's ids.")
        if dry_run:
            return
        if not (counts or names):
            vacuum.compact(database_of(config))  # An earlier erasure may have stopped just before this step.
            return
        if not (yes or ask_to_confirm("Erase it for good?")):
            raise StartError("Nothing was erased.")
        erase_person(config, identities, for_real=True)
    print("Erased.")


def _resolve_identities(config: Config, person: str) -> tuple[str, ...]:
    settings = config.settings
    if linked := settings.people.get(person):
        return tuple(linked)
    if not re.fullmatch(r"matrix:@[^\s*?]+:\S+|(slack|web|terminal|ext):[^\s*?@][^\s*?]*", person):
        raise StartError(
            f'{person!r} is not one person; write "slack:U123", "matrix:@ana:example.org" or a name in [people]'
        )
    return UserDirectory(settings.access, settings.people, settings.roles).identities(person)
