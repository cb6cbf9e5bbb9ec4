"""Checks a delivery's signature, and signs one of ours. Header names are lowercase here."""

import base64
import hmac
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from standardwebhooks import Webhook

from channels.webhook.settings import VerificationSettings

TOLERANCE_SECONDS = 300


class VerificationError(Exception):
    """The message says what is wrong, and nothing of the secret or of what would have been right."""


def verify(settings: VerificationSettings, headers: Mapping[str, str], body: bytes, now: float) -> str | None:
    """Returns the signature, which is the same for every copy of a request. A sender with a plain token has none."""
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
            offered, right = [header("X-Hub-Signature-256")], f"sha256={mac(body).hex()}"
        case "gitlab":
            offered, right = [header("X-Gitlab-Token")], secret
        case "bearer":
            scheme, _, token = header("Authorization").partition(" ")
            offered, right = [token.strip()] * (scheme.lower() == "bearer"), secret
        case "sentry":
            offered, right = [header("Sentry-Hook-Signature")], mac(body).hex()
        case "pagerduty":
            offered, right = header("X-PagerDuty-Signature").split(","), f"v1={mac(body).hex()}"
        case "stripe":
            offered = [each.strip() for each in header("Stripe-Signature").split(",")]
            timestamp = _seconds(next((each[2:] for each in offered if each.startswith("t=")), ""))
            right = f"v1={mac(b'%d.%b' % (timestamp, body)).hex()}"
        case "grafana":
            timestamp = _seconds(header(settings.timestamp_header)) if settings.timestamp_header else None
            offered = [header(settings.header or "X-Grafana-Alerting-Signature")]
            right = mac(body if timestamp is None else b"%d:%b" % (timestamp, body)).hex()
        case "standard":
            offered, timestamp = header("webhook-signature").split(), _seconds(header("webhook-timestamp"))
            message_id = header("webhook-id").encode(errors="replace").decode()
            right = signed_headers(secret, message_id, body, timestamp)["webhook-signature"]
        case "hmac" if settings.encoding == "hex":
            offered, right = [header(settings.header or "").lower()], settings.prefix.lower() + mac(body).hex()
        case "hmac":
            offered, right = [header(settings.header or "")], settings.prefix + base64.b64encode(mac(body)).decode()
    if not _any_equal(offered, right):
        raise VerificationError("the signature or token is wrong")
    if timestamp is not None and abs(now - timestamp) > TOLERANCE_SECONDS:
        raise VerificationError(f"the timestamp is more than {TOLERANCE_SECONDS} seconds off")
    return None if settings.verify in ("gitlab", "bearer") else right


def signed_headers(secret: str, message_id: str, body: bytes, now: float) -> dict[str, str]:
    """The headers of a Standard Webhooks request."""
    signature = Webhook(secret).sign(message_id, datetime.fromtimestamp(int(now), UTC), body)
    return {"webhook-id": message_id, "webhook-timestamp": str(int(now)), "webhook-signature": signature}


def _seconds(written: str) -> int:
    if not (written.isascii() and written.isdecimal() and len(written) <= 11):
        raise VerificationError("the timestamp is not a number of seconds")
    return int(written)


def _any_equal(offered: Iterable[str], right: str) -> bool:
    return any(hmac.compare_digest(each.strip().encode(errors="replace"), right.encode()) for each in offered)
