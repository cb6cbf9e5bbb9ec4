"""`threadhand restore`: puts a backup in place, and reports what could not be restored."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bot.config.base import Config, StartError
from bot.data.errors import as_start_error
from bot.feature_api.cli_support import ConfigOption, format_utc, run_command

if TYPE_CHECKING:
    from bot.data.restore import UndecryptableCredentials


def restore(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `threadhand backup` wrote, from either database.")],
    replace: Annotated[bool, typer.Option("--replace", help="Set aside the data that is there now.")] = False,
    config: ConfigOption = None,
) -> None:
    """Put a backup in place.

    The server must be stopped.
    """
    run_command(ctx, config, partial(_restore, file, replace))


async def _restore(file: Path, replace: bool, config: Config) -> None:
    from bot.data import restore
    from storage.lifecycle.archive import BadArchiveError

    try:
        with as_start_error(f"{file} was not restored"):
            result = restore.restore_backup(config, file, replace=replace)
    except BadArchiveError as error:
        raise StartError(f"{file} {error}. Nothing was changed.") from None
    print(f"Restored the backup of {format_utc(result.taken_at)}. Open prompts: {result.resumed.open_prompts}.")
    print("Unfinished work asks before each write. Every login and API token has ended.")
    for note in result.resumed.notes:
        print(note)
    if result.kept_keys:
        print("The Matrix keys that were here stay, since they are the same device's and newer.")
    if result.set_aside:
        print(f"What was here before is in {' and in '.join(result.set_aside)}. Delete it once all is well.")
    if missing := list(_describe_locked_credentials(result.locked)):
        print("These credentials were not restored, because no key here opens them:")
        print(*(f"- {description}" for description in missing), sep="\n")
        print(
            f"If you still have the key, add the lines of the old secret.key to {config.keyring.file}, "
            "or put the key in secret_keys. Then run this again with --replace, before you start the bot."
        )


def _describe_locked_credentials(locked: "UndecryptableCredentials") -> Iterator[str]:
    if locked.sign_ins:
        yield f"People's sign-ins to MCP servers: {locked.sign_ins}. Each person gets a new link at their next call."
    if locked.variables:
        yield f"The credentials {', '.join(locked.variables)}. Add their MCP servers in the console again."
    if locked.matrix:
        yield (
            "The Matrix login, identity and room keys. Unless the data folder has its own, the bot logs in as a new "
            "device with matrix.password or a new matrix.access_token, and can't read earlier encrypted messages. "
            "Set matrix.recovery_key, or run `threadhand matrix reset-identity`, so that the device is signed."
        )
