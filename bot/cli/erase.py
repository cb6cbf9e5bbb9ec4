"""`threadhand erase`: deletes one person's data, after showing what there is and asking for confirmation."""

import re
from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from agent.permissions.directory import Directory
from agent.wording import one_line
from bot.app import open_storage
from bot.cli.launch import ConfigOption, confirmed, launch
from bot.config import Config, StartError
from bot.keeping.faults import explained
from bot.locks import lock_everything
from storage import upgrading

_WHAT_STAYS = (
    "The bot's answers and calls in shared sessions stay, and so do other people's words, projects' files, "
    "backups, the log, the config, and what Slack or Matrix holds."
)


def erase(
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
    launch(config, partial(_erase, person, dry_run, yes), needs_data=True)


async def _erase(person: str, dry_run: bool, yes: bool, config: Config) -> None:
    from bot.keeping import erasing
    from bot.keeping.backing_up import database_of

    identities = _resolve_identities(config, person)
    with ExitStack() as locks, explained("The erasure did not finish, so run it again"):
        if not dry_run:
            lock_everything(locks, config.data_dir)
        db = await open_storage(config)  # Opening it brings its schema up to date.
        await db.close()
        found = erasing.erase(config, identities, for_real=False)
        names = f" ({one_line(', '.join(sorted(found.names)), 200)})" if found.names else ""
        counts = [f"  {what}: {count:,}" for what, count in found.counts.items() if count > 0]
        if counts or names:
            print(f"To erase of {', '.join(identities)}{names}:", *counts, _WHAT_STAYS, sep="\n")
        else:
            print(f"Nothing is stored of {', '.join(identities)}. `threadhand audit` shows people's ids.")
        if dry_run:
            return
        if not (counts or names):
            upgrading.compact(database_of(config))  # An earlier erasure may have stopped just before this step.
            return
        if not (yes or confirmed("Erase it for good?")):
            raise StartError("Nothing was erased.")
        erasing.erase(config, identities, for_real=True)
    print("Erased.")


def _resolve_identities(config: Config, person: str) -> tuple[str, ...]:
    settings = config.settings
    if linked := settings.people.get(person):
        return tuple(linked)
    if not re.fullmatch(r"matrix:@[^\s*?]+:\S+|(slack|web|terminal|ext):[^\s*?@][^\s*?]*", person):
        raise StartError(
            f'{person!r} is not one person; write "slack:U123", "matrix:@ana:example.org" or a name in [people]'
        )
    return Directory(settings.access, settings.people, settings.roles).identities(person)
