"""What holds for every front: who gets in, to which agents, under which limits, and across processes."""

import asyncio
import subprocess
import sys
import time

import openai
import pytest
from a2a.client.errors import AgentCardResolutionError
from a2a.utils import errors

from bot.app.application import run_app
from bot.app.http_server import serve_http
from bot.cli.doctor.runner import run_checks
from bot.config.base import StartError
from bot.config.http_settings import HttpSettings
from bot.web.auth import LOGIN_COOKIE
from channels.web import WebChannel
from storage.queries import logins
from storage.records import Person
from tests.support import gateways
from tests.support.api_client import ACCESS, ASK_RULE, TIME_CALL
from tests.support.fakes.model import Say
from tests.support.gateways import (
    call_gateway_tool,
    complete,
    completion_text,
    gateway_clients,
    get_task,
    send,
    status_text,
    task_answer,
    task_state,
    user,
)
from tests.support.real.bot import model_config
from tests.support.real.programs import ROOT
from tests.support.waiting import until

front = gateways.front

ROUTES = [
    ("GET", "/.well-known/agent-card.json"),
    ("GET", "/a2a/default/.well-known/agent-card.json"),
    ("POST", "/a2a/default"),
    ("GET", "/v1/models"),
    ("POST", "/v1/chat/completions"),
    ("POST", "/mcp"),
]


async def by_each_front(holder, text, agent="default"):
    """The three answers."""
    async with holder.mcp(f"/mcp/{agent}") as client:
        return [
            task_answer(await send(await holder.a2a(f"/a2a/{agent}"), text)),
            await completion_text(await holder.openai(), text, agent=agent),
            (await call_gateway_tool(client, "ask", text=text))["text"],
        ]


async def test_a_front_is_off_and_not_imported_unless_it_is_named(start, monkeypatch):
    async with gateway_clients(app := await start(), fronts=["openai"]) as team:
        found = [(await team.http.request(method, team.url + path)).status for method, path in ROUTES]
    assert found == [404, 404, 404, 401, 401, 404]
    script = "import sys, bot.cli.serve; print([m for m in sys.modules if m.startswith(('a2a', 'mcp', 'starlette'))])"
    assert await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", script], cwd=ROOT) == b"[]\n"
    monkeypatch.setitem(sys.modules, "a2a", None)
    with pytest.raises(StartError, match=r"pip install '.\[a2a\]'"):
        serve_http(app, HttpSettings(fronts=["a2a"]))


async def test_a_process_that_serves_no_http_starts_without_a_gateways_library(configured, monkeypatch):
    monkeypatch.setitem(sys.modules, "a2a", None)
    config = configured(http={"fronts": ["a2a"]}, slack=None)
    async with run_app(config, {}, is_server=False) as app:
        await app.idle()
    [finding] = (await run_checks(config))["http"]
    assert finding.level == "fault"
    assert "pip install '.[a2a]'" in finding.message


async def test_only_a_token_gets_in_and_every_error_is_in_the_protocols_shape(front, model):
    team = await front()
    link = await team.app.db.write(logins.new_link, Person("slack:UANA", "Ana"), time.time())
    cookie = {"Cookie": f"{LOGIN_COOKIE}={await team.app.db.write(logins.redeem, link, time.time())}"}
    json = team.ana.headers | {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    for method, path in ROUTES:
        cases = [(each, b"", "token") for each in ({}, team.nobody.headers, cookie)]
        if method == "POST":
            cases += [(json, b" " * 2**20 + b"{}", "limit is 1,048,576")]
            cases += [(json, each, "") for each in (b"{", b"\xff", b"[" * 100_000, b"7", b"{}")]
        for headers, body, cause in cases:
            async with team.http.request(method, team.url + path, headers=headers, data=body) as response:
                refusal = await response.json()
            assert response.status < 500 and (response.status == 401) == (cause == "token")
            assert cause in refusal["error"]["message"] and ("jsonrpc" in refusal) != path.startswith("/v1")
    with pytest.raises(openai.AuthenticationError):
        await (await team.nobody.openai()).models.list()
    assert not model.heard


async def test_a_token_reaches_the_agents_of_its_place_and_no_other(front, model):
    config = model_config(model)
    for name in ("helper", "deployer"):
        config["agents"][name] = {"model": "main/scripted", "instructions": f"You are the {name}."}
    places = {"web:slack:UBEN": {"agents": []}, "web:*": {"agents": ["helper"]}, "slack:COPS": {"agent": "deployer"}}
    team = await front(**config, places=places)
    await by_each_front(team.ana, "hello", "helper")
    assert ["You are the helper." in each.system for each in model.heard] == [True] * 3

    for holder, allowed, barred in ((team.ana, ["default", "helper"], "deployer"), (team.ben, ["default"], "helper")):
        client = await holder.openai()
        assert [each.id async for each in client.models.list()] == allowed
        with pytest.raises(openai.NotFoundError, match="You can choose from: default"):
            await complete(client, "hello", agent=barred)
        with pytest.raises(AgentCardResolutionError, match="404"):
            await holder.a2a(f"/a2a/{barred}")
        for path in ("a2a", "mcp"):
            assert (await team.http.post(f"{team.url}/{path}/{barred}", headers=holder.headers)).status == 404
    assert len(model.heard) == 3


async def test_access_places_holds(front):
    team = await front(access=ACCESS | {"places": ["slack:*"]})
    for method, path in ROUTES:
        body = {"model": "default", "messages": [user("hi")]}
        async with team.http.request(method, team.url + path, headers=team.ana.headers, json=body) as response:
            assert response.status == 403 and "access.places" in await response.text()


async def test_a_command_is_only_words(front):
    team = await front()
    for text in ("!console", "`/stop`"):
        assert await by_each_front(team.boss, text) == [f"You said: Boss: {text}"] * 3


async def test_a_request_is_its_persons_for_the_rules_the_usage_and_the_rate_limit(front, model):
    rules = [{"tools": ["current_time"], "users": ["slack:UANA"], "action": "deny"}]
    team = await front(rules=rules, access=ACCESS | {"rate_limit": {"requests": 3}})
    model.script = lambda heard: (
        Say(heard.results[0], usage=(4, 0, 1)) if heard.results else Say(TIME_CALL, usage=(4, 0, 1))
    )
    assert not any("JST" in each for each in await by_each_front(team.ana, "time?"))
    assert all("JST" in each for each in await by_each_front(team.ben, "time?"))
    assert [each["input_tokens"] for each in await team.ana.api.items("/usage")] == [24]

    task = await send(await team.ana.a2a(), "more")
    assert task_state(task) == "rejected" and "your limit of 3" in status_text(task)
    for stream in (False, True):
        with pytest.raises(openai.RateLimitError, match="your limit of 3"):
            await completion_text(await team.ana.openai(), "more", stream=stream)
    async with team.ana.mcp() as client:
        assert (await client.call_tool("ask", {"text": "more"})).is_error
    assert len(model.heard) == 12


async def test_a_used_up_budget_fails_the_task(front, model):
    client = await (await front(budgets=[{"per": "user", "tokens_per_day": 10}])).ana.a2a()
    model.answers(Say("Dear.", usage=(100, 0, 1)))
    first, second = await send(client, "one"), await send(client, "two")
    assert (task_answer(first), task_state(second), len(model.heard)) == (
        "Dear.",
        "failed",
        1,
    ) and "budget" in status_text(second)


async def test_past_the_backlog_a_new_request_is_not_taken_and_a_retry_is(front, model):
    config, release = model_config(model), asyncio.Event()
    config["upstreams"]["main"]["slots"] = 1
    model.answers(Say(release, "Done."))
    team = await front(**config, backlog=1)
    client, chat = await team.ana.a2a(), await team.ana.openai(max_retries=0)
    tasks = [await send(client, "go", id=each, at_once=True) for each in "12"]
    await until(lambda: team.app.runtime.core.agents.models.upstreams["main"].slots.waiting)
    with pytest.raises(errors.InternalError, match="not taken"):
        await send(client, "go")
    with pytest.raises(openai.InternalServerError, match="not taken") as refused:
        await completion_text(chat, "go")
    assert refused.value.status_code == 503 and "Retry-After" in refused.value.response.headers
    assert (await send(client, "go", id="2", at_once=True)).id == tasks[1].id
    release.set()
    await team.app.idle()
    assert await completion_text(chat, "go") == "Done." and len(model.heard) == 3


async def test_a_stream_ends_when_its_token_is_revoked(front, model, monkeypatch):
    monkeypatch.setattr("bot.web.api.events.KEEPALIVE_SECONDS", 0)
    team = await front()
    model.answers(Say(asyncio.Event()))
    stream = await complete(await team.ana.openai(), "think", stream=True)
    await team.app.db.write(lambda conn: logins.revoke(conn, [each.id for each in logins.list_active(conn, 0)]))
    with pytest.raises(openai.APIError, match="bearer token"):
        [each async for each in stream]


async def test_requests_that_wait_outlive_a_restart(configured, model):
    config = configured(rules=[ASK_RULE], access=ACCESS, slack=None)
    model.script = lambda heard: Say("Late.") if heard.results else Say(TIME_CALL)
    async with run_app(config, {"web": WebChannel}) as app, gateway_clients(app) as team:
        task = await send(await team.operator.a2a(), "time?")
        with pytest.raises(openai.ConflictError):
            await completion_text(await team.operator.openai(), "time?")
    async with run_app(config, {"web": WebChannel}) as app, gateway_clients(app) as team:
        assert await get_task(client := await team.operator.a2a(), task) == task
        admin = await app.db.write(logins.new_token, Person("web:admin", "Operator"), "", time.time(), 600)
        team.boss.api.token = admin
        for prompt in await team.boss.api.items("/prompts"):
            await team.boss.api.post(f"/prompts/{prompt['id']}/decision", choice="approve")
        await app.idle()
        assert [
            task_answer(await get_task(client, task)),
            await completion_text(await team.operator.openai(), "time?"),
        ] == ["Late."] * 2
    assert len(model.heard) == 4
