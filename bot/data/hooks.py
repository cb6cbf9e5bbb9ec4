"""The methods through which a feature takes part in retention, erasure and restores."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sqlalchemy import Connection

from bot.config.base import Config
from storage.engine.database import Database
from storage.lifecycle.erasure import PersonErasure

FileRemoval = Callable[[], None]
"""Removes one thing from the data folder when it is called."""


class DataHooks:
    """The part of `Feature` that looks after a feature's stored data. Every method is optional.

    The methods are called on a new instance whose `setup` has not run, because a restore or an erasure needs the bot to
    be stopped. Database rows are always deleted by `storage`, and the whole data folder is always backed up, so that
    neither depends on which features are listed.
    """

    async def prune_files(self, config: Config, db: Database, now: float) -> Mapping[str, int]:
        """Remove the feature's files that have outlived their retention. Return how many of each kind were removed."""
        return {}

    def files_to_erase(self, data_dir: Path, erasure: PersonErasure) -> Mapping[str, Sequence[FileRemoval]]:
        """Return what must leave `data_dir` with an erased person, under the labels that the command prints.

        This must change nothing, because a dry run calls it too.
        """
        return {}

    def after_restore(self, conn: Connection, now: float) -> Sequence[str]:
        """Adjust the feature's rows in a database that is being restored. Return sentences for the operator."""
        return ()


def data_hooks_of(config: Config) -> list[DataHooks]:
    """Return a new instance of each feature that the config was loaded with."""
    return [feature() for feature in config.settings.features if issubclass(feature, DataHooks)]
