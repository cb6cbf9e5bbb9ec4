"""The settings of a model server."""

from typing import Literal

from pydantic import BaseModel, Field, HttpUrl, SecretStr

from agent.duration import Seconds


class UpstreamSettings(BaseModel, extra="forbid", frozen=True):
    base_url: HttpUrl = HttpUrl("https://api.openai.com/v1")
    api_key: SecretStr | None = None
    api: Literal["chat"] = "chat"
    vision: bool = True
    slots: int = Field(default=64, ge=1)
    idle_timeout: Seconds = 300
