"""What a sender's headers say of a delivery. Header names are lowercase here."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from channels.webhook.settings import VerificationSettings

_ID_HEADERS = {
    "github": ("x-github-delivery",),
    "gitlab": ("webhook-id", "idempotency-key"),
    "standard": ("webhook-id",),
    "pagerduty": ("x-webhook-id",),
    "bearer": ("idempotency-key",),
    "hmac": ("idempotency-key",),
}
_EVENT_HEADERS = ("x-github-event", "x-gitlab-event", "sentry-hook-resource")
_NEVER_REPEAT_A_BODY = ("github", "pagerduty", "sentry")
_SECRET = re.compile(
    r"authori[sz]ation|authenticat|\bauth\b|cookie|signature|\bsig\b|hmac|token|secret|passw|credential|jwt|assertion"
    r"|(api|access|functions|private|subscription)[-_]?key|oidc"
)
_CREDENTIAL_IN_VALUE = re.compile(r"\A(Bearer|Basic) |[?&][\w-]*(token|key|secret|signature)=", re.IGNORECASE)
"""A proxy may pass on the original `Authorization` or URL under a name of its own."""


@dataclass(frozen=True)
class DeliveryIdentity:
    key: str
    lasting: bool
    """False for the content's hash where a sender has no ids. Its reminders have the same content on purpose."""
    signed: str | None = None
    """A hash of the signature, where that does not cover the id. Anyone who has the request can change such an id."""


def id_in_body(body: Any) -> str | None:
    """The id that a parsed body gives itself."""
    return str(body["id"])[:1000] if isinstance(body, dict) and body.get("id") else None


def identify_delivery(
    settings: VerificationSettings,
    headers: Mapping[str, str],
    digest: str,
    body_id: str | None,
    signature: str | None = None,
) -> DeliveryIdentity:
    """`digest` is the body's SHA-256, in hex."""
    names = (settings.id_header.lower(),) if settings.id_header else _ID_HEADERS.get(settings.verify, ())
    named = next(filter(None, map(headers.get, names)), None)
    if not named and settings.verify == "stripe":
        named = body_id
    id_is_signed = settings.verify in ("standard", "stripe") and not settings.id_header
    signed = _hash(signature.encode()) if signature and not id_is_signed else None
    if named:
        return DeliveryIdentity(f"id {_hash(named.encode(errors='replace'))}", lasting=True, signed=signed)
    return DeliveryIdentity(f"body {digest}", lasting=settings.verify in _NEVER_REPEAT_A_BODY, signed=signed)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def event_type(headers: Mapping[str, str]) -> str:
    return next(filter(None, map(headers.get, _EVENT_HEADERS)), "")


def without_secrets(settings: VerificationSettings, headers: Mapping[str, str]) -> dict[str, str]:
    own, secret = (settings.header or "").lower(), settings.secret.get_secret_value()
    return {
        name: value.encode(errors="replace").decode()
        for name, value in headers.items()
        if not (_SECRET.search(name) or name == own or value == secret or _CREDENTIAL_IN_VALUE.search(value))
    }
