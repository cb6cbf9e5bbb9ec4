"""The settings of the browser."""

from pathlib import Path

from pydantic import BaseModel, Field

from agent.util.durations import Seconds
from bot.config.declarations import FeatureConfig


class BrowserSettings(BaseModel, extra="forbid", frozen=True):
    """Which Chromium is run, and the limits on its processes."""

    program: Path | None = None
    sandbox: bool = True
    max_open: int = Field(default=4, ge=1)
    max_megabytes: int = Field(default=1500, ge=1)
    timeout: Seconds = 30
    idle: Seconds = 1200
    """When an unused browser closes. That is later than an approval expires, so an approved click finds its page."""


class BrowserConfig(FeatureConfig, frozen=True):
    """The `[browser]` section of the config."""

    browser: BrowserSettings = BrowserSettings()
