"""The settings of the HTTP server: the `[http]` section of the config."""

from typing import Literal

from pydantic import BaseModel, Field, HttpUrl, SecretStr

_LOOPBACK_FOR_WILDCARD = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class HttpSettings(BaseModel, extra="forbid", frozen=True):
    """Where the HTTP server listens, how people reach it, and which gateways (`fronts`) it serves."""

    host: str = "127.0.0.1"
    port: int = Field(default=8780, ge=0, le=65535)
    public_url: HttpUrl | None = None
    api_token: SecretStr | None = None
    fronts: tuple[Literal["a2a", "openai", "mcp"], ...] = ()

    def url(self, port: int) -> str:
        """Return the base URL to give people: `public_url` if it is set, or else the local address with this port."""
        if self.public_url:
            return str(self.public_url).rstrip("/")
        host = _LOOPBACK_FOR_WILDCARD.get(self.host, self.host)
        is_ipv6 = ":" in host
        return f"http://[{host}]:{port}" if is_ipv6 else f"http://{host}:{port}"
