"""`threadhand matrix`: resets the cross-signing identity of the bot's Matrix account."""

from contextlib import ExitStack
from functools import partial
from typing import Annotated

import typer

from bot.config.base import Config, StartError
from bot.config.process_locks import lock_server
from bot.feature_api.cli_support import ConfigOption, ask_to_confirm, run_command
from channels.base import ChannelError

matrix = typer.Typer(name="matrix", no_args_is_help=True, help="Look after the bot's Matrix account.")

_CONSEQUENCES = """\
This replaces the cross-signing identity of {user_id}, and can't be undone.
The account's other devices become unverified, and its recovery key no longer verifies any.
Whoever has verified the account has to verify it again, or withdraw the verification.
To keep the identity, set matrix.recovery_key instead."""


@matrix.command()
def reset_identity(
    ctx: typer.Context,
    config: ConfigOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Replace the account's cross-signing identity with one of the bot's own."""
    run_command(ctx, config, partial(_reset_identity, yes=yes))


async def _reset_identity(config: Config, *, yes: bool) -> None:
    from agent.net.proxies import http_session
    from channels.matrix import cross_signing
    from channels.matrix.credentials import account_folder

    if not (settings := config.settings.matrix):
        raise StartError("Matrix is not configured: add [matrix] to the config, or name the config with --config")
    with ExitStack() as locks:
        try:
            lock_server(locks, config.data_dir)  # A running bot writes to the same credentials.
        except StartError:
            raise StartError("the bot is running: stop it, and run this again") from None
        if not yes:
            print(_CONSEQUENCES.format(user_id=settings.user_id))
            if not ask_to_confirm("Replace it?"):
                raise StartError("Nothing was changed.")
        try:
            replaced = await cross_signing.reset_identity(
                settings, account_folder(config.data_dir / "matrix", settings), http_session
            )
        except ChannelError as error:
            raise StartError(f"the identity could not be replaced: {error}") from None

    if not replaced:
        print(f"The identity of {settings.user_id} is the bot's own already. Nothing was changed.")
        return
    print(f"{settings.user_id} has a new identity. Start the bot, and it signs its device with it.")
    print(f"Run `threadhand backup`: {config.data_dir / 'matrix'} holds the only copy of its keys.")
    if settings.recovery_key:
        print("Remove matrix.recovery_key from the config: it belongs to the old identity.")
