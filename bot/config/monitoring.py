"""The settings of the log, of warnings to the operators, and of traces."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, HttpUrl, SecretStr, ValidationError

from agent.util.durations import Seconds
from bot.config.field_types import PlaceName


def _check_url(url: SecretStr) -> SecretStr:
    try:
        HttpUrl(url.get_secret_value())
    except ValidationError:
        raise ValueError("must be a URL that begins with http:// or https://") from None
    return url


def _check_header(value: SecretStr) -> SecretStr:
    if not (value.get_secret_value().isascii() and value.get_secret_value().isprintable()):
        raise ValueError("a header must be one line of ASCII")
    return value


class LogSettings(BaseModel, extra="forbid", frozen=True):
    """The `[log]` section of the config."""

    level: Literal["info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"
    file: Path | None = None
    max_megabytes: float = Field(default=20, gt=0, allow_inf_nan=False)
    keep: int = Field(default=5, ge=1, le=1000)
    message_text: bool = False


class WarningSettings(BaseModel, extra="forbid", frozen=True):
    """The `[warnings]` section of the config: where warnings go, and how often."""

    place: PlaceName | None = None
    webhook_url: Annotated[SecretStr, AfterValidator(_check_url)] | None = None
    dm_admins: bool = True
    quiet_for: Seconds = 900
    down_for: Seconds | None = None


class TraceSettings(BaseModel, extra="forbid", frozen=True):
    """The `[traces]` section of the config."""

    endpoint: HttpUrl | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Annotated[SecretStr, AfterValidator(_check_header)]] = {}
    service_name: str = Field(default="threadhand", pattern=r"\S")
