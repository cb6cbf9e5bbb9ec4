"""`threadhand keys`: rotates the key that encrypts stored credentials."""

import typer

from bot.config.base import Config, StartError
from bot.feature_api.cli_support import ConfigOption, run_with_database
from storage.engine.database import Database

keys = typer.Typer(name="keys", no_args_is_help=True, help="Replace the key that seals stored credentials.")


@keys.command()
def rotate(ctx: typer.Context, config: ConfigOption = None) -> None:
    """Seal every credential under the first of secret_keys, or else under a new key. The server can keep running."""
    run_with_database(ctx, config, _rotate)


async def _rotate(config: Config, db: Database) -> None:
    from storage.queries import credentials  # It imports the cipher library, which most commands do not need.

    keyring = config.keyring
    if not keyring.configured:
        keyring.rotate()
    sealed_rows, lost_rows = await db.write(credentials.reseal, keyring)
    sealed_variables, lost_variables = config.sealed_variables.reseal()
    sealed = sealed_rows + sealed_variables
    lost = lost_rows + lost_variables
    key = "the first of secret_keys" if keyring.configured else "a new key"
    print(f"Credentials are now sealed under {key}. Sealed again: {sealed}.")
    if not keyring.configured:
        print(f"Keep a new copy of {keyring.file}. Later backups need it.")
    if lost:
        raise StartError(f"No key opens {lost} more. Add their key to secret_keys, or have their owners sign in again.")
