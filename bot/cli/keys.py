"""`threadhand keys`."""

import logging

import typer

from bot.app import open_storage
from bot.cli.launch import ConfigOption, launch
from bot.config import Config, StartError

keys = typer.Typer(name="keys", no_args_is_help=True, help="The key that seals the credentials in the database.")


@keys.command()
def rotate(config: ConfigOption = None) -> None:
    """Seal every credential under the first of secret_keys, or else under a new key. The server can keep running."""
    launch(config, _rotate, logging.WARNING)


async def _rotate(config: Config) -> None:
    from storage import credentials  # It brings in the cipher, which most commands do without.

    db, keyring = await open_storage(config), config.keyring
    try:
        if not keyring.configured:
            # First under the present key, in case an earlier rotation was cut off: the one before it is about to go.
            await db.write(credentials.reseal, keyring)
            keyring.renew()
        sealed, lost = await db.write(credentials.reseal, keyring)
    finally:
        await db.close()
    print(
        f"Credentials now sealed under {'the first of secret_keys' if keyring.configured else 'a new key'}: {sealed}."
    )
    if lost:
        raise StartError(f"No key opens {lost} more. Add their key to secret_keys, or have their owners sign in again.")
