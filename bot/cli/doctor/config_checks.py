"""Checks a config that loads: for what would still keep the bot from starting, and for likely oversights."""

import stat
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bot.app import extensions
from bot.cli.doctor.config_warnings import find_config_gaps, has_automatic_senders
from bot.config.base import Config, StartError
from bot.feature_api.feature import check_all_folders, create_features
from bot.runtime.findings import Check, fault, ok, warning


async def check_config(config: Config) -> Check:
    settings = config.settings
    yield ok(f"{config.file} loads" if config.file else "there is no threadhand.toml, so the environment is used")
    for validate in _start_validations(config):
        try:
            validate()
        except StartError as error:
            yield fault(str(error))
    for finding in find_config_gaps(settings):
        yield finding
    if not settings.platforms:
        yield warning(
            "neither Slack nor Matrix is set up, so people can reach the bot only in the web chat and the terminal",
            "Fill in SLACK_BOT_TOKEN and SLACK_APP_TOKEN in .env, or add [matrix].",
        )
    elif not (settings.access.admins or has_automatic_senders(settings)):
        yield warning("nobody in chat is an admin", 'Set access.admins, as in ["slack:U123"].')
    for dotenv in sorted({Path(".env").absolute(), config.folder / ".env"}):
        if dotenv.is_file() and dotenv.stat().st_mode & stat.S_IROTH:
            yield warning(f"{dotenv} is readable by every user", f"Run `chmod 600 {dotenv}`.")


def _start_validations(config: Config) -> list[Callable[[], object]]:
    """Return the validations that a start runs. A start ends at the first that fails, but `doctor` runs them all."""
    features = create_features(config)
    return [
        *(partial(feature.validate, config.settings, config) for feature in features),
        partial(check_all_folders, config, features),
        partial(extensions.load_extensions, config.settings.extensions),
    ]
