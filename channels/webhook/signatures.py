"""Verifies an incoming webhook's signature, and signs an outgoing one. Header names are lowercase here."""

import base64
import hmac
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from standardwebhooks import Webhook

from channels.webhook.settings import VerificationSettings

TOLERANCE_SECONDS = 300


class VerificationError(Exception):
    """A delivery's signature or token is not valid. The message reveals neither the secret nor the expected value."""


def verify(settings: VerificationSettings, headers: Mapping[str, str], body: bytes, now: float) -> str | None:
    """Check a delivery, and raise `VerificationError` if it is not authentic.

    Return the signature, which is the same for every copy of a request, or None for a sender that uses a plain token.
    """
    secret = settings.secret.get_secret_value()

    def header(name: str) -> str:
        if not (value := headers.get(name.lower(), "").strip()):
            raise VerificationError(f"the header {name} is missing")
        return value

    def mac(message: bytes) -> bytes:
        return hmac.digest(secret.encode(), message, settings.algorithm)

    timestamp = None
    match settings.verify:
        case "github":
            offered, expected = [header("X-Hub-Signature-256")], f"sha256={mac(body).hex()}"
        case "gitlab":
            offered, expected = [header("X-Gitlab-Token")], secret
        case "bearer":
            scheme, _, token = header("Authorization").partition(" ")
            offered = [token.strip()] if scheme.lower() == "bearer" else []
            expected = secret
        case "sentry":
            offered, expected = [header("Sentry-Hook-Signature")], mac(body).hex()
        case "pagerduty":
            offered, expected = header("X-PagerDuty-Signature").split(","), f"v1={mac(body).hex()}"
        case "stripe":
            offered = [part.strip() for part in header("Stripe-Signature").split(",")]
            timestamp = _parse_timestamp(next((part[2:] for part in offered if part.startswith("t=")), ""))
            expected = f"v1={mac(b'%d.%b' % (timestamp, body)).hex()}"
        case "grafana":
            timestamp = _parse_timestamp(header(settings.timestamp_header)) if settings.timestamp_header else None
            offered = [header(settings.header or "X-Grafana-Alerting-Signature")]
            expected = mac(body if timestamp is None else b"%d:%b" % (timestamp, body)).hex()
        case "standard":
            offered = header("webhook-signature").split()
            timestamp = _parse_timestamp(header("webhook-timestamp"))
            message_id = header("webhook-id").encode(errors="replace").decode()
            expected = signed_headers(secret, message_id, body, timestamp)["webhook-signature"]
        case "hmac" if settings.encoding == "hex":
            offered, expected = [header(settings.header or "").lower()], settings.prefix.lower() + mac(body).hex()
        case "hmac":
            offered, expected = [header(settings.header or "")], settings.prefix + base64.b64encode(mac(body)).decode()
    if not _any_equal(offered, expected):
        raise VerificationError("the signature or token is wrong")
    if timestamp is not None and abs(now - timestamp) > TOLERANCE_SECONDS:
        raise VerificationError(f"the timestamp is more than {TOLERANCE_SECONDS} seconds off")
    return None if settings.verify in ("gitlab", "bearer") else expected


def signed_headers(secret: str, message_id: str, body: bytes, now: float) -> dict[str, str]:
    """Return the headers that sign a Standard Webhooks request."""
    signature = Webhook(secret).sign(message_id, datetime.fromtimestamp(int(now), UTC), body)
    return {"webhook-id": message_id, "webhook-timestamp": str(int(now)), "webhook-signature": signature}


def _parse_timestamp(written: str) -> int:
    if not (written.isascii() and written.isdecimal() and len(written) <= 11):
        raise VerificationError("the timestamp is not a number of seconds")
    return int(written)


def _any_equal(offered: Iterable[str], expected: str) -> bool:
    return any(hmac.compare_digest(value.strip().encode(errors="replace"), expected.encode()) for value in offered)
