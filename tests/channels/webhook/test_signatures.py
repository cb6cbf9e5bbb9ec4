"""Each sender's signature, made here from its published description."""

import base64
import hashlib
import hmac

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from channels.webhook import deliveries
from channels.webhook.settings import VerificationSettings
from channels.webhook.signatures import VerificationError, verify

SECRET, BODY, NOW = "whsec_c2VjcmV0IGtleQ==", '{"id": "evt_1", "text": "grüße"}'.encode(), 1_800_000_000


def mac(message, key=SECRET.encode(), algorithm=hashlib.sha256):  # noqa: B008
    return hmac.new(key, message, algorithm).digest()


def b64(data):
    return base64.b64encode(data).decode()


SIGNED = {
    "github": ({}, {"x-hub-signature-256": f"sha256={mac(BODY).hex()}"}),
    "gitlab": ({}, {"x-gitlab-token": SECRET}),
    "bearer": ({}, {"authorization": f"bearer {SECRET}"}),
    "sentry": ({}, {"sentry-hook-signature": mac(BODY).hex()}),
    "pagerduty": ({}, {"x-pagerduty-signature": f"v1=00, v1={mac(BODY).hex()}"}),
    "stripe": ({}, {"stripe-signature": f"t={NOW},v1=00,v1={mac(b'%d.' % NOW + BODY).hex()},v0=11"}),
    "grafana": ({}, {"x-grafana-alerting-signature": mac(BODY).hex()}),
    "grafana timed": (
        {"header": "X-Sig", "timestamp_header": "X-Time"},
        {"x-sig": mac(b"%d:" % NOW + BODY).hex(), "x-time": str(NOW)},
    ),
    "standard": (
        {},
        {
            "webhook-id": "m1",
            "webhook-timestamp": str(NOW),
            "webhook-signature": f"v1,AAAA v1,{b64(mac(b'm1.%d.' % NOW + BODY, b'secret key'))}",
        },
    ),
    "hmac": ({"header": "X-Sig"}, {"x-sig": mac(BODY).hex().upper()}),
    "hmac base64": (
        {"header": "X-Sig", "prefix": "sha512=", "encoding": "base64", "algorithm": "sha512"},
        {"x-sig": f"sha512={b64(mac(BODY, algorithm=hashlib.sha512))}"},
    ),
}


def route(name, secret=SECRET):
    return VerificationSettings(verify=name.split()[0], secret=secret, **SIGNED[name][0])


def test_githubs_published_vector():
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    settings, headers = route("github", "It's a Secret to Everybody"), {"x-hub-signature-256": f"sha256={digest}"}
    verify(settings, headers, b"Hello, World!", NOW)
    with pytest.raises(VerificationError):
        verify(settings, headers, b"Hello, World?", NOW)


def test_the_standard_webhooks_published_vector():
    settings = route("standard", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")
    headers = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": "1614265330",
        "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
    }
    verify(settings, headers, b'{"test": 2432232314}', 1614265330)
    with pytest.raises(VerificationError):
        verify(settings, headers | {"webhook-id": "msg_other"}, b'{"test": 2432232314}', 1614265330)


@pytest.mark.parametrize("name", SIGNED)
def test_only_the_right_secret_with_every_header_and_the_signed_body_passes(name):
    headers = SIGNED[name][1]
    verify(route(name), headers, BODY, NOW + 299)
    wrong = [(route(name, "whsec_b3RoZXI="), headers, BODY)]
    wrong += [(route(name), headers | {each: ""}, BODY) for each in headers]
    wrong += [(route(name), headers, BODY + b" ")] * (name not in ("gitlab", "bearer"))
    wrong += [(route(name), other, BODY) for _, other in SIGNED.values() if not other.keys() & headers.keys()]
    for arguments in wrong:
        with pytest.raises(VerificationError):
            verify(*arguments, NOW)


@pytest.mark.parametrize("name", ["stripe", "standard", "grafana timed"])
@pytest.mark.parametrize("off", [-301, 301])
def test_a_stale_timestamp_is_refused(name, off):
    with pytest.raises(VerificationError, match="timestamp is more than 300 seconds off"):
        verify(route(name), SIGNED[name][1], BODY, NOW + off)


@given(st.sampled_from(list(SIGNED)), st.data())
def test_any_garbage_in_a_header_is_a_plain_refusal(name, data):
    headers = SIGNED[name][1]
    garbage = st.text(st.characters(exclude_categories=())) | st.sampled_from(["t=nan", "t=" + "9" * 99, "²", "9" * 11])
    with pytest.raises(VerificationError):
        verify(route(name), headers | {data.draw(st.sampled_from(list(headers))): data.draw(garbage)}, BODY, NOW)


@pytest.mark.parametrize(
    ("name", "headers", "lasting"),
    [
        ("github", {"x-github-delivery": "1"}, True),
        ("gitlab", {"idempotency-key": "1"}, True),
        ("standard", {"webhook-id": "1"}, True),
        ("pagerduty", {"x-webhook-id": "1"}, True),
        ("bearer", {"idempotency-key": "1"}, True),
        ("stripe", {}, True),
        ("bearer", {}, False),
        ("grafana", {"idempotency-key": "1"}, False),
    ],
)
def test_a_delivery_is_known_by_its_senders_id_or_else_by_its_body(name, headers, lasting):
    first, second = (deliveries.identify_delivery(route(name), headers, digest, "evt_1") for digest in ("a", "b"))
    assert (first.lasting, first.key == second.key) == (lasting, lasting)


@pytest.mark.parametrize("name", SIGNED)
def test_no_credential_is_kept_with_a_delivery(name):
    kept = deliveries.without_secrets(route(name), SIGNED[name][1] | {"cookie": "a", "user-agent": "b"})
    assert set(kept) - {"x-time", "webhook-id", "webhook-timestamp"} == {"user-agent"}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"verify": "none", "secret": "s"}, "should be 'github'"),
        ({"verify": "bearer", "secret": " "}, "no route may be open"),
        ({"verify": "standard", "secret": "whsec_"}, "must be whsec_ and then base64"),
        ({"verify": "standard", "secret": "not base64!"}, "must be whsec_ and then base64"),
        ({"verify": "hmac", "secret": "s"}, "needs the header"),
        ({"verify": "github", "secret": "s", "prefix": "x"}, "prefix would have no effect"),
    ],
)
def test_a_route_that_would_check_nothing_is_refused(written, message):
    with pytest.raises(ValidationError, match=message):
        VerificationSettings(**written)
