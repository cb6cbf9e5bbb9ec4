"""Finds what the browser needs on this machine: Playwright and a Chromium."""

import shutil
from pathlib import Path

from bot.config import extras
from bot.config.base import Config, StartError
from bot.features.browser.protocol import StartBrowser
from bot.features.browser.settings import BrowserSettings

_CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")


def build_start_command(settings: BrowserSettings, config: Config) -> StartBrowser:
    """Return the command that starts a browser under this config. Raises `StartError` if something is missing."""
    extras.require("browser", "playwright", "the tool browser")
    program = _find_configured_program(settings.program, config.folder) if settings.program else _find_chromium()
    return StartBrowser(
        program=str(Path(program).absolute()), sandbox=settings.sandbox, private=config.settings.web.private
    )


def _find_configured_program(program: Path, config_folder: Path) -> str:
    path = shutil.which(config_folder / program.expanduser()) or shutil.which(program)
    if not path:
        raise StartError(f"browser.program: {program} is no program that can be run")
    return str(path)


def _find_chromium() -> str:
    for name in _CHROMIUM_NAMES:
        if path := shutil.which(name):
            return path
    raise StartError(
        "the tool browser needs Chromium: install it, as with `apt-get install chromium`, or set browser.program"
    )
