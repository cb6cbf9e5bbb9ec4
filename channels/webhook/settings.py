"""The settings that say how a webhook route authenticates its sender."""

import base64
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, SecretStr, model_validator

VerificationScheme = Literal[
    "github", "gitlab", "standard", "stripe", "grafana", "sentry", "pagerduty", "bearer", "hmac"
]
HeaderName = Annotated[str, Field(pattern=r"^[\w-]+$")]

_SCHEMES_FOR_KEY = {
    "header": ("hmac", "grafana"),
    "timestamp_header": ("grafana",),
    "prefix": ("hmac",),
    "encoding": ("hmac",),
    "algorithm": ("hmac",),
}


def check_standard_secret(secret: SecretStr, key: str) -> None:
    """Raise ValueError unless this is a Standard Webhooks secret. `key` names the setting in the message."""
    encoded = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
    try:
        usable = bool(base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True))
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"{key} must be whsec_ and then base64; `openssl rand -base64 32` makes some")


class VerificationSettings(BaseModel, extra="forbid", frozen=True):
    """The keys of a webhook's config section that choose its signature scheme and its secret."""

    verify: VerificationScheme
    secret: SecretStr
    header: HeaderName | None = None
    timestamp_header: HeaderName | None = None
    prefix: str = ""
    encoding: Literal["hex", "base64"] = "hex"
    algorithm: Literal["sha256", "sha512", "sha1"] = "sha256"
    id_header: HeaderName | None = None

    @model_validator(mode="after")
    def _check_keys_fit_scheme(self) -> Self:
        if not self.secret.get_secret_value().strip():
            raise ValueError("secret is empty, and no route may be open")
        if self.verify == "standard":
            check_standard_secret(self.secret, "secret")
        if self.verify == "hmac" and not self.header:
            raise ValueError('verify = "hmac" needs the header that holds the signature, as in header = "X-Signature"')
        for key, schemes in _SCHEMES_FOR_KEY.items():
            if key in self.model_fields_set and self.verify not in schemes:
                raise ValueError(f"{key} would have no effect; it is for verify = {' or '.join(schemes)}")
        return self
