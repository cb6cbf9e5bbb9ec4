"""The settings of a remote agent: `[remote_agents.NAME]`."""

import re

from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator

from agent.util.durations import Seconds
from bot.config.declarations import FeatureConfig
from bot.config.field_types import Name


class RemoteAgentSettings(BaseModel, extra="forbid", frozen=True):
    """Where a remote agent is, and the headers that authenticate the bot there."""

    url: HttpUrl
    origin: HttpUrl | None = None
    headers: dict[str, SecretStr] = {}
    description: str = Field(default="", max_length=500)
    timeout: Seconds = 300

    @field_validator("url", "origin")
    @classmethod
    def _reject_credentials(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password or url.query):
            raise ValueError("it can't hold a user, a password or a query; put secrets in headers")
        return url

    @field_validator("origin")
    @classmethod
    def _reject_path(cls, origin: HttpUrl | None) -> HttpUrl | None:
        if origin and origin.path != "/":
            raise ValueError('it has no path, as in "https://agents.example.org"; the card gives that')
        return origin

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise ValueError(f"{name!r} is no name for a header; use letters, digits and -")
            if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value.get_secret_value()):
                raise ValueError(f"{name} must be one line of ASCII with no space at either end; is its token empty?")
        return headers


class RemoteAgentsConfig(FeatureConfig, frozen=True):
    """The feature's part of threadhand.toml."""

    remote_agents: dict[Name, RemoteAgentSettings] = Field(default={})
