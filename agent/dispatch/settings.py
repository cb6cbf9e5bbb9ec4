"""The `[cluster]` section of the config."""

from pydantic import BaseModel, Field, field_validator

from agent.util.durations import Seconds


class ClusterSettings(BaseModel, extra="forbid", frozen=True):
    """When a replica counts as dead, and how many turns it runs at once. These apply only on PostgreSQL."""

    dead_after: Seconds = 8
    turns: int = Field(default=500, ge=0)

    @field_validator("dead_after")
    @classmethod
    def _check_long_enough(cls, seconds: float) -> float:
        if seconds < 2:
            raise ValueError("a replica that is only busy would pass for dead; give it at least 2 seconds")
        return seconds

    @property
    def heartbeat_seconds(self) -> float:
        """How often a replica writes a heartbeat to show that it is alive."""
        return min(1.0, self.dead_after / 8)
