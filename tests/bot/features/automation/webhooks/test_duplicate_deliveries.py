"""A captured delivery that is sent again does nothing, and no credential is stored with a delivery."""

import hmac
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest

from bot.app.http_server import serve_http
from bot.config.http_settings import HttpSettings
from bot.features.automation.webhooks import store
from storage.queries import runs
from storage.queries.counters import SIGNATURE_PREFIX
from storage.schema import tables

SECRET = "sesame-4f9a"
SENDERS = {
    "github": ({}, "X-Hub-Signature-256", "sha256=", "X-GitHub-Delivery"),
    "pagerduty": ({}, "X-PagerDuty-Signature", "v1=", "X-Webhook-Id"),
    "hmac": ({"header": "X-Signature"}, "X-Signature", "", "Idempotency-Key"),
    "grafana": ({"id_header": "X-Id"}, "X-Grafana-Alerting-Signature", "", "X-Id"),
    "sentry": ({"id_header": "Request-ID"}, "Sentry-Hook-Signature", "", "Request-ID"),
}


@pytest.fixture
async def route(start, monkeypatch):
    """Starts a route. Returns the application, and a function that sends a signed delivery."""
    monkeypatch.setattr("bot.features.automation.webhooks.receiver.SAME_BODY_SECONDS", 0)

    async def route(sender, **sections):
        keys, signature_header, prefix, id_header = SENDERS[sender]
        app = await start(webhooks={"ci": {"verify": sender, "secret": SECRET, "prompt": "Look."} | keys}, **sections)
        port = await stack.enter_async_context(serve_http(app, HttpSettings(port=0)))

        async def send(body, delivery_id=None, headers=None):
            signature = prefix + hmac.digest(SECRET.encode(), body, "sha256").hex()
            headers = (
                {signature_header: signature} | ({id_header: delivery_id} if delivery_id else {}) | (headers or {})
            )
            async with aiohttp.request("POST", f"http://127.0.0.1:{port}/hooks/ci", data=body, headers=headers) as sent:
                answer = await sent.json()
            await app.idle()
            return answer["id"], answer["duplicate"]

        return app, send

    async with AsyncExitStack() as stack:
        yield route


@pytest.mark.parametrize("sender", SENDERS)
async def test_a_signed_body_is_a_duplicate_under_a_new_id_or_none(route, model, database_url, sender):
    _, send = await route(sender, database=database_url)
    first, _ = await send(b"deploy", "1")
    assert [await send(b"deploy", "2"), await send(b"deploy"), await send(b"retried", "1")] == [(first, True)] * 3
    assert await send(b"other", "2") == (first + 1, False)
    assert len(model.heard) == 2


async def test_a_reminder_from_a_sender_without_ids_runs_again(route):
    _, send = await route("grafana")
    assert [(await send(b"still firing"))[1] for _ in range(2)] == [False, False]


async def test_a_signature_is_kept_as_long_as_its_delivery(route, database_url):
    app, send = await route("github", database=database_url)
    await send(b"deploy", "1")
    await app.db.write(store.forget_bodies, "ci", time.time())
    assert (await send(b"deploy", "2"))[1]
    await app.db.write(runs.prune, time.time())
    await app.db.write(store.forget_bodies, "ci", time.time())
    names = await app.db.read(lambda conn: [row.name for row in conn.execute(tables.tallies.select())])
    assert not any(name.startswith(SIGNATURE_PREFIX) for name in names)


async def test_credentials_in_other_headers_are_not_stored(route):
    app, send = await route("github")
    headers = {"X-Auth": "hidden", "X-Password": "hidden", "X-Functions-Key": "hidden", "X-Original": "Basic hidden"}
    headers |= {"X-Forwarded-Uri": "/hooks/ci?token=hidden", "X-Note": f"uses {SECRET}", "X-Event-Key": "repo:push"}
    run_id, _ = await send(b"deploy", "1", headers)
    stored = dict((await app.db.read(store.get, run_id)).headers)
    assert "hidden" not in str(stored) and (stored["x-note"], stored["x-event-key"]) == ("uses [secret]", "repo:push")
