"""The `[subagents]` section of the config."""

from pydantic import BaseModel, Field

from bot.config.declarations import FeatureConfig


class SubagentSettings(BaseModel, extra="forbid", frozen=True):
    """How many subagents may work at once in a thread, and how deeply they may nest."""

    max_running: int = Field(default=8, ge=1, le=100)
    max_depth: int = Field(default=2, ge=1, le=10)


class SubagentsConfig(FeatureConfig, frozen=True):
    """The subagents feature's part of threadhand.toml."""

    subagents: SubagentSettings = SubagentSettings()
