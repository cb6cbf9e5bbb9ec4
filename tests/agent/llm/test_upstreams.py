"""Slots, time limits, the breaker, what a server lists, and Azure's credentials."""

import asyncio
import os
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from agent.llm.base import ContextOverflowError, ModelError
from agent.llm.errors.server_errors import ServerUnreachableError
from agent.llm.fallback_model import FallbackModel
from agent.llm.limits.circuit_breaker import COOL_DOWN_SECONDS, CircuitBreaker
from agent.llm.limits.concurrency import ConcurrencyLimiter
from agent.llm.settings import UpstreamSettings
from agent.llm.upstreams.model_list import parse_model_list
from agent.llm.upstreams.openai_client import OpenAiClient
from tests.support.fakes.model import KEY, FakeModel, Reason, Say, both_apis, refusal
from tests.support.fakes.serving import serving
from tests.support.model_calls import RecordingSink, model_request, usage_tracker
from tests.support.turn_rig import chat_model
from tests.support.waiting import free_port, until


async def test_slots_go_to_people_first_and_then_to_whoever_has_the_fewest():
    slots, order, releases = ConcurrencyLimiter(2), [], asyncio.Semaphore(0)

    async def call(owner):
        async with slots.hold(owner, background=owner == "job"):
            order.append(owner)
            await releases.acquire()

    owners = ["ana", "ana", "job", "ana", "ana", "gone", "ben", "ben", "cy"]
    tasks = [asyncio.create_task(call(owner)) for owner in owners]
    await until(lambda: slots.waiting == 7)
    tasks[5].cancel()
    for started in range(3, 9):
        releases.release()
        await until(lambda started=started: len(order) == started)
    for _ in range(2):
        releases.release()
    await asyncio.wait(tasks)
    assert order == ["ana", "ana", "ben", "ana", "cy", "ben", "ana", "job"] and (slots.in_use, slots.waiting) == (0, 0)


async def test_background_work_leaves_a_quarter_of_the_slots_free():
    slots, never = ConcurrencyLimiter(8), asyncio.Event()

    async def call(background):
        async with slots.hold("ana", background=background):
            await never.wait()

    tasks = [asyncio.create_task(call(True)) for _ in range(10)]
    await until(lambda: (slots.in_use, slots.waiting) == (6, 4))
    tasks.append(asyncio.create_task(call(False)))
    await until(lambda: slots.in_use == 7)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert slots.in_use == 0


@both_apis
@pytest.mark.parametrize(
    ("limit", "pieces", "told", "calls"),
    [
        ("first_token_timeout", [b": ping\n\n", 0.05] * 1000, "did not begin to answer within 0.3 s", 2),
        ("idle_timeout", ["So", asyncio.Event()], "went silent for 0.3 s", 2),
        ("total_timeout", [each for n in range(1000) for each in (f"{n} ", 0.05)], "had not finished after 0.3 s", 1),
    ],
    ids=["first token", "idle", "total"],
)
async def test_each_time_limit_holds_by_itself(model, limit, pieces, told, calls):
    model.answers(Say(*pieces))
    async with chat_model(model, **{limit: 0.3}) as client:
        with pytest.raises(ModelError, match=told):
            await client.answer(model_request(), RecordingSink())
    assert len(model.heard) <= calls


async def test_reasoning_counts_as_a_first_token(model):
    model.answers(Say(Reason("Hm."), 2.2, "Hi."))
    async with chat_model(model, first_token_timeout=2) as client:
        assert (await client.answer(model_request(), RecordingSink())).text == "Hi."


async def test_a_long_retry_after_sends_every_call_to_the_fallback(model):
    model.answers(refusal("Slow.", 429, {"Retry-After": formatdate(time.time() + 600, usegmt=True)}))
    async with FakeModel().running() as spare, chat_model(model) as first, chat_model(spare, model="spare") as second:
        both = FallbackModel([*first.models, *second.models])
        assert [(await both.answer(model_request(), RecordingSink())).model for _ in range(3)] == ["spare"] * 3
        with pytest.raises(ModelError, match="Try again in 10 min"):
            await first.answer(model_request(), RecordingSink())
    assert len(model.heard) == 1


async def test_a_model_that_keeps_failing_is_passed_over_unless_it_is_the_last(model):
    model.answers(refusal("Down.", 503))
    async with FakeModel("responses").running() as spare, chat_model(model) as first, chat_model(spare) as second:
        both, upstream = FallbackModel([*first.models, *second.models]), first.models[0].upstream
        for _ in range(4):
            await both.answer(model_request(), RecordingSink())
        assert (len(model.heard), len(spare.heard), upstream.problem) == (5, 4, "calls to scripted keep failing")
        model.answers(Say("Back."))
        assert (await first.answer(model_request(), RecordingSink())).text == "Back." and upstream.problem is None


def test_the_breaker_lets_one_call_through_after_each_cool_down():
    breaker = CircuitBreaker()
    for _ in range(5):
        assert breaker.allows_call(0)
        breaker.record_failure(0)
    assert [breaker.allows_call(now) for now in (1, COOL_DOWN_SECONDS, COOL_DOWN_SECONDS + 1)] == [False, True, False]
    breaker.record_success()
    assert breaker.allows_call(COOL_DOWN_SECONDS + 2) and not breaker.tripped


async def test_a_request_is_not_sent_to_a_model_whose_window_is_known_to_be_too_small(model):
    async with chat_model(model, models={"scripted": {"context_tokens": 2000}}) as client:
        with pytest.raises(ContextOverflowError):
            await client.answer(model_request(tokens=2001), RecordingSink())
    assert not model.heard


OPENROUTER = {
    "id": "scripted",
    "context_length": 200_000,
    "architecture": {"input_modalities": ["text"]},
    "supported_parameters": ["tools", "reasoning"],
    "pricing": {"prompt": "0.000002", "completion": "0.00001", "input_cache_read": "0.0000005"},
}


def test_what_servers_list_is_read_and_nonsense_is_left_out():
    others = [
        {"id": "vllm", "max_model_len": 32768},
        {"id": "models/gemini"},
        {"id": "auto", "pricing": {"prompt": "-1"}},
    ]
    found = parse_model_list(
        {"data": [OPENROUTER, *others, {"id": "odd", "context_length": "big", "pricing": 3}, 7, {}]}
    )
    first = found["scripted"]
    assert (first.context_tokens, first.vision, first.reasoning, first.prices.output) == (200_000, False, True, 10)
    assert list(found) == ["scripted", "vllm", "gemini", "auto", "odd"] and found["vllm"].context_tokens == 32768
    assert not (found["auto"].prices or found["odd"].context_tokens or parse_model_list("<html>"))


@pytest.mark.parametrize(("written", "usd"), [({}, 2.5), ({"prices": {"input": 1, "output": 0}}, 1.5)])
async def test_cost_goes_by_the_configs_prices_or_else_the_listed_ones(model, written, usd):
    model.listed = [OPENROUTER]
    tracker = usage_tracker()
    model.answers(Say("Hi.", usage=(1_500_000, 1_000_000, 100_000)))
    async with chat_model(model, models={"scripted": written}) as client:
        await client.models[0].upstream.refresh()
        await client.answer(model_request(usage_tracker=tracker), RecordingSink())
        assert client.window == 200_000
    assert tracker.records[0].usd == pytest.approx(usd)


async def test_a_server_that_comes_up_later_is_discovered_then():
    port, fake = free_port(), FakeModel()
    async with chat_model(fake, base_url=f"http://127.0.0.1:{port}/v1", refresh=0.05) as client:
        upstream = client.models[0].upstream
        watching = asyncio.create_task(upstream.run())
        await until(lambda: upstream.problem == "it can't be reached")
        async with fake.running(port):
            await until(lambda: "scripted" in upstream.listed and not upstream.problem)
            fake.listed.append({"id": "newer"})
            await until(lambda: "newer" in upstream.listed)
        watching.cancel()


@both_apis
async def test_a_model_that_is_not_on_its_upstream_is_named_with_the_nearest(model):
    model.answers(refusal("The model `scriptd` does not exist.", 404, code="model_not_found"))
    async with chat_model(model, model="scriptd") as client:
        with pytest.raises(ModelError, match=r"The upstream main has no model `scriptd`\. The nearest: `scripted`"):
            await client.answer(model_request(), RecordingSink())


@pytest.mark.parametrize(
    ("base_url", "url", "on_openai"),
    [
        ("https://api.openai.com/v1", "https://api.openai.com/v1", True),
        ("https://acme.openai.azure.com/", "https://acme.openai.azure.com/openai/v1", True),
        ("https://openrouter.ai/api/v1/", "https://openrouter.ai/api/v1", False),
    ],
)
def test_openai_and_azure_are_known_by_their_hosts(base_url, url, on_openai):
    settings = UpstreamSettings(base_url=base_url)
    assert (settings.url, settings.on_openai) == (url, on_openai)


@both_apis
async def test_azure_gets_its_key_in_its_own_header(model):
    model.credential = ("api-key", KEY)
    async with chat_model(model, base_url=model.url.removesuffix("/v1"), auth="azure-key") as client:
        await client.answer(model_request(), RecordingSink())
    assert "Authorization" not in model.heard[0].headers and model.heard[0].raw["prompt_cache_key"] == "s"


@both_apis
async def test_an_entra_token_is_fetched_once_by_the_real_library(model, monkeypatch):
    asked = []

    async def token(request):
        asked.append(request.query["resource"])
        return web.json_response(
            {"access_token": "entra-token", "expires_on": int(time.time()) + 86400, "resource": asked[0]}
        )

    model.credential = ("Authorization", "Bearer entra-token")
    async with serving([web.get("/token", token)]) as url:
        # An App Service's managed identity, and no other kind of credential, so that nothing else is contacted.
        monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
        monkeypatch.setenv("IDENTITY_ENDPOINT", f"{url}/token")
        monkeypatch.setenv("IDENTITY_HEADER", "local")
        async with chat_model(model, key=None, auth="entra") as client:
            for _ in range(2):
                await client.answer(model_request(), RecordingSink())
    assert asked == ["https://cognitiveservices.azure.com"] and len(model.heard) == 2


async def test_what_the_environment_holds_for_openai_goes_to_no_other_server(model, monkeypatch):
    for name, value in {"ORG_ID": "private", "PROJECT_ID": "private", "CUSTOM_HEADERS": "X-Gate: private"}.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    async with chat_model(model, headers={"X-Own": "ours"}) as client:
        await client.answer(model_request(), RecordingSink())
    assert "private" not in model.heard[0].headers.values() and model.heard[0].headers["X-Own"] == "ours"


@pytest.mark.parametrize(
    ("variable", "exempt", "proxied"),
    [
        ("http_proxy", "", True),
        ("all_proxy", "example.org", True),
        ("https_proxy", "", False),
        *(("http_proxy", each, False) for each in ("example.org, 127.0.0.1", "127.0.0.0/8", "*")),
    ],
)
async def test_a_proxy_in_the_environment_is_used_unless_the_server_is_exempt(
    model, monkeypatch, variable, exempt, proxied
):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with FakeModel().running() as proxy:
        monkeypatch.setenv(variable, proxy.url.removesuffix("/v1").replace("//", "//ana:pass@"))
        monkeypatch.setenv("no_proxy", exempt)
        async with chat_model(model) as client:
            await client.answer(model_request(), RecordingSink())
    assert (len(proxy.heard), len(model.heard)) == (proxied, not proxied)
    assert all(heard.headers["Proxy-Authorization"] == "Basic YW5hOnBhc3M=" for heard in proxy.heard)


async def test_a_redirect_to_another_server_is_followed_without_the_key(model):
    async with FakeModel(credential=("Authorization", None)).running() as other:
        model.answers(web.Response(status=307, headers={"Location": f"{other.url}/chat/completions"}))
        other.answers(Say("Moved."))
        async with chat_model(model) as client:
            assert (await client.answer(model_request(), RecordingSink())).text == "Moved."
    assert not {"api-key", "Authorization"} & set(other.heard[0].headers)


async def test_a_proxy_sees_no_secret_of_a_tunnel(monkeypatch):
    async def refuse(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        writer.close()

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        secrets = {"api_key": "sk-hush", "headers": {"X-Own": "hush"}}
        seen, client = [], OpenAiClient(UpstreamSettings(base_url=f"https://127.0.0.1:{free_port()}/v1", **secrets))
        with pytest.raises(ServerUnreachableError):
            await client.models()
        await client.close()
    assert seen[0].startswith(b"CONNECT") and b"hush" not in seen[0]


@both_apis
async def test_many_streams_at_once_are_read_whole_and_leave_their_connections_fit(model):
    model.answers(Say(*(each for number in range(8) for each in (f"{number} ", 0.01))))
    async with chat_model(model) as client:
        for _ in range(2):
            answers = await asyncio.gather(*(client.answer(model_request(), RecordingSink()) for _ in range(64)))
            assert {answer.text for answer in answers} == {"0 1 2 3 4 5 6 7 "}
    assert len({heard.peer for heard in model.heard}) < len(model.heard)


async def test_a_refused_key_is_the_upstreams_problem(model):
    async with chat_model(model, key="sk-wrong") as client:
        with pytest.raises(ModelError):
            await client.answer(model_request(), RecordingSink())
    assert client.models[0].upstream.problem == "it refuses the key" and not client.models[0].healthy
