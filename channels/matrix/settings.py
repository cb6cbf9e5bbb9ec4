"""The settings of a Matrix account."""

import re
from typing import Literal, Self

from pydantic import BaseModel, Field, HttpUrl, SecretStr, field_validator, model_validator


class MatrixSettings(BaseModel, extra="forbid", frozen=True):
    """The `[matrix]` section of the config."""

    homeserver: HttpUrl
    user_id: str
    password: SecretStr | None = None
    access_token: SecretStr | None = None
    refresh_token: SecretStr | None = None
    recovery_key: SecretStr | None = None
    streaming: Literal["edits", "off"] = "edits"
    approvals: Literal["reactions", "typed"] = "reactions"
    messages_per_second: float = Field(default=0.2, gt=0)

    @field_validator("homeserver", mode="before")
    @classmethod
    def _add_scheme(cls, address: object) -> object:
        """A server's name, such as `example.org`, stands for its HTTPS address."""
        return f"https://{address.strip()}" if isinstance(address, str) and "://" not in address else address

    @field_validator("user_id")
    @classmethod
    def _check_user_id(cls, user_id: str) -> str:
        if not re.fullmatch(r"@[^\s:]+:\S+", user_id):
            raise ValueError('write the whole id, as in "@hand:example.org"')
        return user_id

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if not (self.password or self.access_token):
            raise ValueError("set password or access_token")
        if self.refresh_token and not self.access_token:
            raise ValueError("refresh_token needs the access_token of the same login")
        return self
