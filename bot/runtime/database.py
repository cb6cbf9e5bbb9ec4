"""Opens the database that the config names, for the bot and for commands of the CLI."""

from bot.config.base import Config, StartError
from storage.engine.database import Database, StorageError
from storage.open import open_database


async def open_storage(config: Config) -> Database:
    """Open the database and bring its schema up to date. Raises `StartError`."""
    url = config.settings.database
    try:
        return await open_database(config.data_dir, url.get_secret_value() if url else None)
    except (StorageError, ValueError) as error:
        raise StartError(f"the database can't be opened: {error}") from None
