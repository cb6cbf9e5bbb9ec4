"""The `[retention]` and `[backup]` sections of the config."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel

from agent.util.durations import Seconds


def _at_least_a_day(seconds: float) -> float:
    if seconds < 86400:
        raise ValueError('that is less than a day, and a bare number is seconds; write it like "90d"')
    return seconds


Age = Annotated[Seconds, AfterValidator(_at_least_a_day)]


class RetentionSettings(BaseModel, extra="forbid", frozen=True):
    """How long each kind of data is kept. None keeps it for ever."""

    sessions: Age | None = None
    usage: Age | None = None
    audit: Age | None = None
    worktrees: Age = 7 * 86400


class BackupSettings(BaseModel, extra="forbid", frozen=True):
    """How old the last backup may get before the operators are warned."""

    max_age: Seconds | None = None
