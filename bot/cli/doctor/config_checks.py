"""Checks what a start would refuse in a config that loads, and what it would only regret."""

from collections.abc import Callable
from pathlib import Path

from agent.files.file_reader import FileReader
from bot.app import extensions
from bot.cli.doctor.config_warnings import find_config_gaps
from bot.config import folder_guard
from bot.config.base import Config, StartError
from bot.features.custom_tools.feature import build_custom_tools
from bot.features.gateways import routes as fronts
from bot.features.knowledge import feature
from bot.runtime.findings import Check, fault, ok, warning


async def check(config: Config, reader: FileReader) -> Check:
    settings = config.settings
    yield ok(f"{config.file} loads" if config.file else "there is no threadhand.toml, so the environment is used")
    steps: list[Callable[[], object]] = [
        lambda: feature.check(config),
        lambda: folder_guard.check_folders(config),
        lambda: extensions.load_extensions(settings.extensions),
        lambda: build_custom_tools(config, reader),
        lambda: fronts.check(settings.http),
    ]
    for step in steps:
        try:
            step()
        except StartError as error:
            yield fault(str(error))
    for finding in find_config_gaps(settings):
        yield finding
    if not settings.platforms:
        yield warning(
            "neither Slack nor Matrix is set up, so people can reach the bot only in the web chat and the terminal",
            "Fill in SLACK_BOT_TOKEN and SLACK_APP_TOKEN in .env, or add [matrix].",
        )
    elif not (settings.access.admins or settings.webhooks or settings.jobs):
        yield warning("nobody in chat is an admin", 'Set access.admins, as in ["slack:U123"].')
    for dotenv in sorted({Path(".env").absolute(), config.folder / ".env"}):
        if dotenv.is_file() and dotenv.stat().st_mode & 0o004:
            yield warning(f"{dotenv} is readable by every user", f"Run `chmod 600 {dotenv}`.")
