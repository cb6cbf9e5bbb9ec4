"""`Feature`, the one interface through which an optional capability plugs into the bot."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from agent.files.file_reader import FileReader
from bot.config.base import Config
from bot.config.declarations import ConfigT, ConfigurableFeature
from bot.config.folder_guard import CheckedFolders, FolderUse, check_folders
from bot.data.hooks import DataHooks
from bot.feature_api.core import CoreServices
from bot.feature_api.registry import FeatureRegistry
from bot.runtime.findings import Check


@dataclass(frozen=True)
class DoctorContext:
    """What a check of `threadhand doctor` can use. No bot is running, and the data folder must not be changed."""

    config: Config
    scratch: Path
    """A temporary folder, which is removed after the checks."""
    file_reader: FileReader
    """Stores its files in `scratch`."""

    def check_folders(self) -> CheckedFolders:
        """Return the config's folders as a start would find them. Raises `StartError`."""
        return check_all_folders(self.config, create_features(self.config))


@dataclass(frozen=True)
class CliCommand:
    """A subcommand of `threadhand`, or a group of subcommands, with the heading that `--help` lists it under."""

    heading: str
    command: Callable[..., None] | typer.Typer


class Feature(ConfigurableFeature[ConfigT], DataHooks):
    """An optional capability, which lives in one folder of `bot/features` and is listed in `bot.app.features`.

    A subclass overrides only what it needs, here, in `ConfigurableFeature` and in `DataHooks`. Its `settings`
    arguments are typed as its `config_model`. Each bot makes one instance with no arguments, and keeps that instance
    through reloads.
    """

    def validate(self, settings: ConfigT, config: Config) -> None:
        """Raise `StartError` if the feature can't work on this machine, as when an extra is not installed.

        It changes nothing. It runs before every `setup`, and in `threadhand doctor`. If one of `doctor_checks` reports
        the same fault, raise it from `setup` instead, so that `doctor` prints it once.
        """

    def folders(self, settings: ConfigT, config: Config) -> Iterable[FolderUse]:
        """Return the folders that the feature opens to tools or trusts, for the core to check before `setup`."""
        return ()

    async def setup(self, settings: ConfigT, core: CoreServices, registry: FeatureRegistry) -> None:
        """Build the feature's objects and add them to the registry, at the start and at each reload.

        The config may still be refused afterwards, and then the old config stays in force. So anything that changes
        what is running belongs in `registry.on_activate`.
        """

    async def close(self) -> None:
        """End what the feature has kept through reloads, when the bot stops."""

    def doctor_checks(self, settings: ConfigT, context: DoctorContext) -> dict[str, Check]:
        """Return the feature's checks for `threadhand doctor`, each under the heading that it is printed with."""
        return {}

    def cli_commands(self) -> Sequence[CliCommand]:
        """Return the feature's subcommands of `threadhand`."""
        return ()


def create_features(config: Config) -> list[Feature[Any]]:
    """Make an instance of each feature that the config was loaded with."""
    return [feature() for feature in config.settings.features if issubclass(feature, Feature)]


def check_all_folders(config: Config, features: Iterable[Feature[Any]]) -> CheckedFolders:
    """Check the core's folders together with those of these features. Raises `StartError`."""
    return check_folders(config, [use for feature in features for use in feature.folders(config.settings, config)])
