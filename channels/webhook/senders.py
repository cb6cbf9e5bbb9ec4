"""What a sender's headers say of a delivery. Header names are lowercase here."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from channels.webhook.settings import Verification

_ID_HEADERS = {
    "github": ("x-github-delivery",),
    "gitlab": ("webhook-id", "idempotency-key"),
    "standard": ("webhook-id",),
    "pagerduty": ("x-webhook-id",),
    "bearer": ("idempotency-key",),
    "hmac": ("idempotency-key",),
}
_EVENT_HEADERS = ("x-github-event", "x-gitlab-event", "sentry-hook-resource")
_SECRET = re.compile("authorization|cookie|signature|token|secret|api-?key|jwt|assertion")


@dataclass(frozen=True)
class Identity:
    key: str
    lasting: bool
    """False for the content's hash where a sender has no ids. Its reminders have the same content on purpose."""


def identity(settings: Verification, headers: Mapping[str, str], raw: bytes, body: Any) -> Identity:
    names = (settings.id_header.lower(),) if settings.id_header else _ID_HEADERS.get(settings.verify, ())
    named = next(filter(None, map(headers.get, names)), None)
    if not named and settings.verify == "stripe" and isinstance(body, dict):
        named = body.get("id")
    if named:
        return Identity("id " + hashlib.sha256(str(named).encode(errors="replace")).hexdigest(), lasting=True)
    # Sentry makes a new Request-ID for each attempt, and never sends one body for two events.
    return Identity("body " + hashlib.sha256(raw).hexdigest(), lasting=settings.verify == "sentry")


def event(headers: Mapping[str, str]) -> str:
    return next(filter(None, map(headers.get, _EVENT_HEADERS)), "")


def without_secrets(settings: Verification, headers: Mapping[str, str]) -> dict[str, str]:
    own, secret = (settings.header or "").lower(), settings.secret.get_secret_value()
    return {
        name: value.encode(errors="replace").decode()
        for name, value in headers.items()
        if not (_SECRET.search(name) or name == own or value == secret)
    }
