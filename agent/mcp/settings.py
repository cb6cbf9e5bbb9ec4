"""The settings of an MCP server."""

from typing import Annotated, Self

from pydantic import BaseModel, HttpUrl, SecretStr, StringConstraints, model_validator

from agent.duration import Seconds

# No double underscore, which separates a server's name from its tools'.
ServerName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*$", max_length=30)]


class McpSettings(BaseModel, extra="forbid", frozen=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, SecretStr] = {}
    url: HttpUrl | None = None
    headers: dict[str, SecretStr] = {}
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("set either command (a program to start) or url (a running server)")
        if self.headers if self.command else self.args or self.env:
            raise ValueError("args and env go with command, and headers with url")
        return self
