"""The whole bot against a model server that is down, allows few calls at once, or has a small window."""

import asyncio

import pytest

from storage.queries import turns
from tests.support.fakes.model import KEY, Say, Use, refusal
from tests.support.real.bot import model_config
from tests.support.subagent_scripts import script_sessions, spawn
from tests.support.waiting import until
from tests.support.webhooks import TO_OPS
from tests.support.webhooks import route as route


@pytest.fixture(autouse=True)
def _quick_tries(monkeypatch):
    monkeypatch.setattr("agent.llm.fallback_model.RETRY_PAUSES", (0.01, 0.01))
    monkeypatch.setattr("agent.turn.outages.MIN_PAUSE_SECONDS", 0.5)
    monkeypatch.setattr("agent.turn.outages.NOTIFY_PEOPLE_AFTER", 0)


def upstream(app):
    return app.runtime.core.models.upstreams["main"]


def answered(slack):
    return sum(text.endswith("Answered.") for text in slack.finals())


def allow_five_at_once(model, *pieces, headers=None):
    """Returns the list of the calls that were refused."""
    refused = []
    model.script = lambda heard: (
        Say(*pieces, "Answered.") if model.streaming < 5 else refused.append(heard) or refusal("Busy.", 429, headers)
    )
    return refused


async def test_people_and_webhooks_are_all_answered_after_an_outage(route, slack, model):
    model.answers(refusal("Loading model", 503))
    hook = await route(TO_OPS)
    threads = [await slack.mention("Hello?", channel=f"C{number}") for number in range(5)]
    assert [(await hook.send(f"alert {number}"))[0] for number in range(5)] == [202] * 5

    async def all_wait():
        return sum(bool(turn.outage) for turn in await hook.app.db.read(turns.all_active)) == 10

    await until(all_wait)
    await until(lambda: all(slack.finals(thread) for thread in threads))
    model.answers(Say("Answered."))
    await until(lambda: "".join(slack.finals()).count("Answered.") == 10)
    for thread in threads:
        notice, answer = slack.finals(thread)
        assert "I am waiting" in notice and answer == "Answered."


@pytest.mark.parametrize("headers", [None, {"Retry-After": "1"}])
async def test_the_bot_finds_a_providers_limit_on_calls_at_once(start, slack, model, headers):
    refused = allow_five_at_once(model, go := asyncio.Event(), headers=headers)
    app = await start()
    for number in range(30):
        await slack.mention("Hello?", channel=f"C{number}", user=("UANA", "UBEN", "UBOSS")[number % 3])
    await until(lambda: refused)
    assert await until(lambda: upstream(app).slots.limit == 5)
    go.set()
    await until(lambda: answered(slack) == 30)
    assert not upstream(app).problem


async def test_slots_hold_across_a_reload(start, configured, slack, model):
    refused = allow_five_at_once(model, go := asyncio.Event())
    config = model_config(model)
    config["upstreams"]["main"]["slots"] = 5
    app = await start(**config)
    for number in range(12):
        await slack.mention("Hello?", channel=f"C{number}")
        if number == 5:
            await until(lambda: model.streaming == 5)
            config["upstreams"]["main"]["refresh"] = 700
            await app.reload(configured(**config))
    await until(lambda: upstream(app).slots.waiting == 7)
    go.set()
    await until(lambda: answered(slack) == 12)
    assert not refused


def as_ollama(model, window):
    """The model is loaded by the first request."""
    model.listed = [{"id": "scripted:latest", "owned_by": "library"}]
    loaded = {"name": "scripted:latest", "model": "scripted:latest", "context_length": window}
    model.local_api["/api/ps"] = lambda: {"models": [loaded] if model.heard else []}
    model.script = lambda heard: Say(
        "A summary." if heard.is_task else "Answered." if heard.size < 3 * window else "Cut."
    )


async def test_requests_fit_the_window_that_ollama_has_loaded(start, slack, model):
    as_ollama(model, 4096)
    app = await start()
    await upstream(app).first_check_done.wait()
    thread = None
    for number in range(5):
        sent = await slack.mention(f"Message {number}. " + "Some words. " * 150, thread=thread)
        thread = thread or sent
        await app.idle()
    assert slack.finals() == ["Answered."] * 5


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/props", {"default_generation_settings": {"n_ctx": 8192}}),
        ("/api/v0/models", {"data": [{"id": "scripted", "max_context_length": 131072, "loaded_context_length": 8192}]}),
    ],
    ids=["llama.cpp", "LM Studio"],
)
async def test_other_local_servers_windows_are_read(start, model, path, body):
    model.local_api[path] = lambda: body
    app = await start()
    assert await until(lambda: app.runtime.core.agents.agents["default"].model.window) == 8192


async def test_doctor_says_when_the_window_is_too_small(bot, model):
    as_ollama(model, 4096)
    bot.configure(upstreams={"main": {"base_url": model.url, "api_key": KEY}}, agents=model_config(model)["agents"])
    said = (await bot.run("doctor")).stdout
    assert "has a window of only 4,096 tokens" in said and "OLLAMA_CONTEXT_LENGTH" in said


async def test_subagents_wait_too_and_their_thread_is_told_once(start, slack, model):
    app, down = await start(), [refusal("Loading model", 503)] * 5
    parent = [Say(spawn("a"), spawn("b"), Use("await")), Say("Answered.")]
    script_sessions(model, parent=parent, a=[*down, Say("Found A.")], b=[*down, Say("Found B.")])
    await slack.mention("Look into it.")
    await until(lambda: answered(slack))
    await app.idle()
    assert sum("will keep trying" in text for text in slack.finals()) == 1
    assert all(found in str(model.heard[-1].messages) for found in ("Found A.", "Found B."))


async def test_a_thread_goes_on_when_one_request_is_over_the_limit_of_tokens_a_minute(start, slack, model):
    def script(heard):
        tokens = heard.size // 3
        if tokens > 6000:
            return refusal(f"Request too large on tokens per min (TPM): Limit 6000, Requested {tokens}.", 429)
        return Say("A summary." if heard.is_task else "Answered.")

    model.script, app = script, await start()
    thread = await slack.mention("Some words. " * 3000)
    await app.idle()
    await slack.mention("And now?", thread=thread)
    await app.idle()
    assert slack.finals() == ["Answered."] * 2
