"""Reads a webhook delivery's identity and event type from its headers. Header names are lowercase here."""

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
_SECRET_HEADER = re.compile(
    r"authori[sz]ation|authenticat|\bauth\b|cookie|signature|\bsig\b|hmac|token|secret|passw|credential|jwt|assertion"
    r"|(api|access|functions|private|subscription)[-_]?key|oidc"
)
_CREDENTIAL_IN_VALUE = re.compile(r"\A(Bearer|Basic) |[?&][\w-]*(token|key|secret|signature)=", re.IGNORECASE)
"""Finds a credential in any header. A proxy may pass on the original `Authorization` or URL under another name."""


@dataclass(frozen=True)
class WebhookDuplicateKeys:
    """The keys by which a repeat of a webhook delivery is recognised."""

    key: str
    lasting: bool
    """Whether the key marks a repeat for good.

    It is False for the body's hash from a sender that has no ids, because such a sender's reminders have the same body
    on purpose.
    """
    signed: str | None = None
    """A hash of the signature, if the signature does not cover the id.

    Anyone who has the request can change such an id.
    """


def id_in_body(body: Any) -> str | None:
    """Return the `id` field of a parsed body, if it has one."""
    return str(body["id"])[:1000] if isinstance(body, dict) and body.get("id") else None


def identify_delivery(
    settings: VerificationSettings,
    headers: Mapping[str, str],
    digest: str,
    body_id: str | None,
    signature: str | None = None,
) -> WebhookDuplicateKeys:
    """Identify a delivery by the sender's id for it, or else by `digest`, the body's SHA-256 in hex."""
    names = (settings.id_header.lower(),) if settings.id_header else _ID_HEADERS.get(settings.verify, ())
    delivery_id = next(filter(None, map(headers.get, names)), None)
    if not delivery_id and settings.verify == "stripe":
        delivery_id = body_id
    id_is_signed = settings.verify in ("standard", "stripe") and not settings.id_header
    signed = _hash(signature.encode()) if signature and not id_is_signed else None
    if delivery_id:
        return WebhookDuplicateKeys(f"id {_hash(delivery_id.encode(errors='replace'))}", lasting=True, signed=signed)
    return WebhookDuplicateKeys(f"body {digest}", lasting=settings.verify in _NEVER_REPEAT_A_BODY, signed=signed)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def event_type(headers: Mapping[str, str]) -> str:
    """Return the sender's name for the kind of event, or an empty string."""
    return next(filter(None, map(headers.get, _EVENT_HEADERS)), "")


def without_secrets(settings: VerificationSettings, headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that are safe to store and show: those with no signature and no credential."""
    signature_header = (settings.header or "").lower()
    secret = settings.secret.get_secret_value()

    def is_secret(name: str, value: str) -> bool:
        if name == signature_header or value == secret:
            return True
        return bool(_SECRET_HEADER.search(name) or _CREDENTIAL_IN_VALUE.search(value))

    return {
        name: value.encode(errors="replace").decode() for name, value in headers.items() if not is_secret(name, value)
    }
