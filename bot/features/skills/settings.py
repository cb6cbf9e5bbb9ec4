"""The settings of skills."""

from pathlib import Path

from pydantic import BaseModel

from bot.config.declarations import FeatureConfig


class SkillSettings(BaseModel, extra="forbid", frozen=True):
    """Where to look for skills. Each path is a skill, or a folder of skills."""

    paths: tuple[Path, ...] = (Path("skills"),)


class SkillsConfig(FeatureConfig, frozen=True):
    """The `[skills]` section of the config."""

    skills: SkillSettings = SkillSettings()
