"""The settings of places and of files."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from agent.instructions import Instructions
from agent.permissions.matching import place_fits


class PlaceSettings(BaseModel, extra="forbid", frozen=True):
    respond: Literal["follow", "mention"] = "follow"
    agent: str = "default"
    agents: tuple[str, ...] | None = None
    instructions: Instructions = ""
    project: str | None = None


class FileSettings(BaseModel, extra="forbid", frozen=True):
    max_megabytes: float = Field(default=50, gt=0, allow_inf_nan=False)


_DEFAULT = PlaceSettings()


def settings_of(places: Mapping[str, PlaceSettings], names: Sequence[str]) -> PlaceSettings:
    """The first that fits."""
    return next((settings for pattern, settings in places.items() if place_fits(names, [pattern])), _DEFAULT)
