"""The settings of the Slack app, and of the apps in further workspaces."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, HttpUrl, SecretStr, model_validator


class SlackAppSettings(BaseModel, extra="forbid", frozen=True, str_strip_whitespace=True):
    """The tokens and options of one Slack app."""

    bot_token: SecretStr = SecretStr("")
    app_token: SecretStr | None = None
    signing_secret: SecretStr | None = None
    api_url: HttpUrl = HttpUrl("https://slack.com/api/")
    streaming: Literal["edits", "native", "off"] = "edits"
    agent_pane: bool = False

    @model_validator(mode="after")
    def _check_tokens(self) -> Self:
        if self.model_fields_set == {"accounts"}:
            return self
        if not self.bot_token or self.bot_token.get_secret_value().startswith("xapp-"):
            raise ValueError("bot_token must be the xoxb- token from the app's OAuth & Permissions page")
        if not (self.app_token or self.signing_secret):
            raise ValueError("set app_token (for Socket Mode) or signing_secret (for HTTP)")
        if self.app_token and self.app_token.get_secret_value().startswith("xoxb-"):
            raise ValueError("app_token must be the xapp- token from the app's Basic Information page")
        return self


class SlackSettings(SlackAppSettings, frozen=True):
    """The `[slack]` section of the config: the first app, and further apps under `accounts`."""

    accounts: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9]+([_-][A-Za-z0-9]+)*$")], SlackAppSettings] = {}

    @property
    def apps(self) -> dict[str, SlackAppSettings]:
        """Every configured app, by the name of its account."""
        first: dict[str, SlackAppSettings] = {"slack": self} if self.bot_token else {}
        return first | {f"slack.{name}": app for name, app in self.accounts.items()}

    @model_validator(mode="after")
    def _check_tokens_differ(self) -> Self:
        tokens = [token for app in self.apps.values() for token in (app.bot_token, app.app_token) if token]
        if len(set(tokens)) < len(tokens):
            raise ValueError("two accounts share a token; each workspace needs an app of its own")
        return self
