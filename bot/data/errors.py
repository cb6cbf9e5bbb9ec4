"""Turns failures of the disk or the database into a plain error message for the command line."""

from collections.abc import Iterator
from contextlib import contextmanager

from bot.config.base import StartError
from storage.engine.database import StorageError


@contextmanager
def as_start_error(outcome: str) -> Iterator[None]:
    """Turn a `StorageError` or an `OSError` into a `StartError` whose message starts with `outcome`."""
    try:
        yield
    except StorageError as error:
        raise StartError(f"{outcome}. The database: {error}") from None
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise StartError(f"{outcome}: {error.strerror or error}{where}") from None
