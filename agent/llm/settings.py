"""The settings of a model server (an "upstream"), of its models, and of a single call."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, HttpUrl, JsonValue, SecretStr, model_validator

from agent.util.durations import Seconds

Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_AZURE_DOMAINS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com", ".openai.azure.us")
_RESERVED_BODY_KEYS = {"model", "messages", "input", "instructions", "tools", "tool_choice", "stream", "store", "n"}


class Prices(BaseModel, extra="forbid", frozen=True):
    """In US dollars for a million tokens."""

    input: Price
    output: Price
    cached_input: Price | None = None

    def cost_of(self, input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
        """Return the cost of a call in US dollars. `cached_tokens` are a part of `input_tokens`."""
        cached_price = self.input if self.cached_input is None else self.cached_input
        input_cost = (input_tokens - cached_tokens) * self.input + cached_tokens * cached_price
        return (input_cost + output_tokens * self.output) / 1e6


class ModelSettings(BaseModel, extra="forbid", frozen=True):
    """What the config or the server says about one model. A field is None if neither says anything."""

    aliases: tuple[Annotated[str, Field(pattern=r"^[\w.-]+$")], ...] = ()
    context_tokens: int | None = Field(default=None, ge=1000)
    vision: bool | None = None
    reasoning: bool | None = None
    prices: Prices | None = None


class UpstreamSettings(BaseModel, extra="forbid", frozen=True):
    """The `[upstreams.NAME]` section of the config: one OpenAI-compatible server."""

    base_url: HttpUrl = HttpUrl("https://api.openai.com/v1")
    api_key: SecretStr | None = None
    auth: Literal["bearer", "azure-key", "entra"] | None = None
    api: Literal["chat", "responses"] | None = None
    api_version: str | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], SecretStr] = {}
    models: dict[str, ModelSettings] = {}
    vision: bool = True
    slots: int = Field(default=128, ge=1)
    connect_timeout: Seconds = 10
    first_token_timeout: Seconds = 300
    idle_timeout: Seconds = 300
    total_timeout: Seconds = 1800
    refresh: Seconds = 600

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.auth == "entra" and self.api_key:
            raise ValueError('auth = "entra" gets its own tokens, so remove api_key')
        if self.base_url.username or self.base_url.password:
            raise ValueError("base_url can't hold a user or a password; put an Authorization in headers")
        values = [secret.get_secret_value() for secret in (self.api_key or SecretStr(""), *self.headers.values())]
        if not all(value.isascii() and value.isprintable() for value in values):
            raise ValueError("api_key or a header holds a line break or a character outside ASCII; copy it again")
        return self

    @property
    def on_azure(self) -> bool:
        """Whether the server is Azure OpenAI."""
        if self.auth is None:
            return (self.base_url.host or "").endswith(_AZURE_DOMAINS)
        return self.auth in ("azure-key", "entra")

    @property
    def on_openai(self) -> bool:
        """Whether the server is OpenAI's own or Azure OpenAI, and not merely compatible."""
        return self.on_azure or (self.base_url.host or "").endswith("api.openai.com")

    @property
    def url(self) -> str:
        """The base URL of the API. Azure's portal shows an address without the API's path, so that path is added."""
        url = str(self.base_url).rstrip("/")
        return f"{url}/openai/v1" if self.on_azure and self.base_url.path in (None, "/") else url


class ModelParameters(BaseModel, extra="forbid", frozen=True):
    """The sampling parameters of a model call. `extra` is added to the request's body as it is."""

    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    max_tokens: int | None = Field(default=None, ge=16)
    reasoning_effort: str | None = None
    extra: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _refuse_reserved_keys(self) -> Self:
        if reserved := self.extra.keys() & _RESERVED_BODY_KEYS:
            raise ValueError(f"extra can't set {min(reserved)}, which the bot sets itself")
        return self
