"""The settings of a Slack app."""

from typing import Literal, Self

from pydantic import BaseModel, HttpUrl, SecretStr, model_validator


class SlackSettings(BaseModel, extra="forbid", frozen=True, str_strip_whitespace=True):
    bot_token: SecretStr
    app_token: SecretStr | None = None
    signing_secret: SecretStr | None = None
    api_url: HttpUrl = HttpUrl("https://slack.com/api/")
    streaming: Literal["edits", "off"] = "edits"

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.bot_token or self.bot_token.get_secret_value().startswith("xapp-"):
            raise ValueError("bot_token must be the xoxb- token from the app's OAuth & Permissions page")
        if not (self.app_token or self.signing_secret):
            raise ValueError("set app_token (for Socket Mode) or signing_secret (for HTTP)")
        if self.app_token and self.app_token.get_secret_value().startswith("xoxb-"):
            raise ValueError("app_token must be the xapp- token from the app's Basic Information page")
        return self
