"""The config's `[places.NAME]` and `[files]` sections. A place is a chat channel, a room or a DM."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from agent.matching.patterns import place_matches
from agent.profiles.instructions import Instructions
from agent.util.durations import Seconds

MATCHED_CHARS = 4000
"""How much of an alert is searched for the place's `pattern`."""


def _check_bot(bot: str) -> str:
    if not re.fullmatch(r"slack:[BUW][A-Z0-9]+|matrix:@[^\s*?:]+:[^\s*?]+", bot):
        raise ValueError(f'{bot!r} is not one bot; write its id, as in "slack:B123" or "matrix:@alerts:example.org"')
    return bot


def _check_pattern(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise ValueError(f"this is no regular expression: {error}") from None


class PlaceSettings(BaseModel, extra="forbid", frozen=True):
    """How the bot behaves in the places that one pattern names: whom it answers, and with which agent and project."""

    respond: Literal["follow", "mention", "top_level"] = "follow"
    agent: str = "default"
    agents: tuple[str, ...] | None = None
    instructions: Instructions = ""
    project: str | None = None
    bots: tuple[Annotated[str, AfterValidator(_check_bot)], ...] = ()
    pattern: Annotated[str, AfterValidator(_check_pattern)] = ""
    cooldown: Seconds = 60

    @model_validator(mode="after")
    def _check_alert_keys_have_bots(self) -> Self:
        unused = self.model_fields_set & {"pattern", "cooldown"}
        if unused and not self.bots:
            raise ValueError(f"{' and '.join(sorted(unused))} is for other apps' alerts; list those under bots")
        return self

    @property
    def watched(self) -> bool:
        """Whether the bot reads messages here that do not address it."""
        return self.respond == "top_level" or bool(self.bots)

    def is_alert(self, text: str) -> bool:
        """Whether a listed bot's message is worth a turn."""
        return bool(re.search(self.pattern, text[:MATCHED_CHARS]))


class FileSettings(BaseModel, extra="forbid", frozen=True):
    """The limit on the attachments that the bot downloads."""

    max_megabytes: float = Field(default=50, gt=0, allow_inf_nan=False)


_DEFAULT = PlaceSettings()


def settings_for_place(places: Mapping[str, PlaceSettings], names: Sequence[str]) -> PlaceSettings:
    """Return the settings of the first pattern that matches one of a place's names, or else the defaults."""
    return next((settings for pattern, settings in places.items() if place_matches(names, [pattern])), _DEFAULT)
