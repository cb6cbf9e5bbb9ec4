"""The settings of an MCP server: the `[mcp.NAME]` sections of the config."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, HttpUrl, SecretStr, StringConstraints, field_validator, model_validator

from agent.util.durations import Seconds
from bot.config.declarations import FeatureConfig

# A name has no double underscore, because that separates the server's name from a tool's name.
ServerName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*$", max_length=30)]

CONNECT_TIMEOUT_SECONDS = 120.0


class OAuthSettings(BaseModel, extra="forbid", frozen=True):
    """How people sign in to an MCP server.

    With no `client_id`, the bot registers itself with the issuer, or else offers its client ID metadata document.
    """

    scopes: tuple[Annotated[str, StringConstraints(pattern=r"^[!#-\[\]-~]+$")], ...] | None = None
    issuer: str | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    client_metadata_url: Annotated[str, StringConstraints(pattern=r"^https://[^/@#\s]+/[^#\s]+$")] | None = None

    @model_validator(mode="after")
    def _client_has_an_issuer(self) -> Self:
        if (self.client_id and not self.issuer) or (self.client_secret and not self.client_id):
            raise ValueError("client_secret needs client_id, and that needs issuer, so that no other server gets them")
        if self.client_id and self.client_metadata_url:
            raise ValueError("set either client_id or client_metadata_url")
        return self


class McpSettings(BaseModel, extra="forbid", frozen=True):
    """One MCP server: either a program that the bot starts (`command`), or a running server (`url`)."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, SecretStr] = {}
    cwd: Path | None = None
    url: HttpUrl | None = None
    headers: dict[str, SecretStr] = {}
    transport: Literal["http", "sse"] | None = None
    oauth: OAuthSettings | None = None
    untrusted: bool = False
    timeout: Seconds | None = None

    @field_validator("oauth", mode="before")
    @classmethod
    def _true_for_the_defaults(cls, oauth: object) -> object:
        if isinstance(oauth, bool):
            return {} if oauth else None
        return oauth

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("set either command (a program to start) or url (a running server)")
        has_url_keys = self.headers or self.transport or self.oauth
        has_command_keys = self.args or self.env or self.cwd
        if (self.command and has_url_keys) or (self.url and has_command_keys):
            raise ValueError("args, env and cwd go with command, and headers, transport and oauth with url")
        return self

    @property
    def uses_sse(self) -> bool:
        """Whether to use the older SSE transport. Unless `transport` is set, a URL that ends in /sse does."""
        if self.transport:
            return self.transport == "sse"
        return bool(self.url and (self.url.path or "").rstrip("/").endswith("/sse"))


class McpConfig(FeatureConfig, frozen=True):
    """The MCP feature's part of threadhand.toml."""

    mcp: dict[ServerName, McpSettings] = Field(default={})
