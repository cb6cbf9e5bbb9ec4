"""The JSON API, as programs use it."""

import asyncio
import os
import re
from contextlib import AsyncExitStack

import pytest

from bot.app.application import run_app
from channels.web import WebChannel
from storage.queries import logins
from tests.support.api_client import ACCESS, ASK_RULE, TIME_CALL, api_clients
from tests.support.fakes.model import Say, Use
from tests.support.real.fuzzer import schemathesis
from tests.support.real.programs import ROOT
from tests.support.waiting import until


@pytest.fixture
async def serve(start):
    async with AsyncExitStack() as stack:

        async def serve(**sections):
            return await stack.enter_async_context(api_clients(await start(**{"access": ACCESS} | sections)))

        yield serve


async def documented_operations(client):
    """Return the method, the path and the id of each operation in the OpenAPI document."""
    paths = (await client.get("/openapi.json"))["paths"]
    return [
        (method.upper(), path.removeprefix("/api/v1"), operation["operationId"])
        for path, methods in paths.items()
        for method, operation in methods.items()
    ]


def calls_once(model, call):
    model.script = lambda heard: Say(f"Got: {heard.last}") if heard.results or heard.is_task else Say("Wait.", call)


async def test_a_program_asks_and_reads_the_answer_and_a_resend_changes_nothing(serve, model, database_url):
    ana = (await serve(database=database_url)).ana
    made = await ana.post("/sessions", 201, id="mine")
    session = f"/sessions/{made['id']}"
    assert await ana.post("/sessions", id="mine") == made == await ana.get(session)

    receipt = await ana.post(f"{session}/messages", 202, id="1", text="a\0b\n😀")
    turn = await ana.get(f"/turns/{receipt['turn_id']}", wait=60)
    assert (receipt["state"], turn["state"], turn["spent"]["calls"]) == ("read", "done", 1)
    assert turn["result"].endswith("a\ufffdb\n😀")
    assert await ana.post(f"{session}/messages", id="1", text="again") == receipt

    for route in ("messages", "steer"):
        sent = await ana.post(f"{session}/{route}", text="!console")
        assert (await ana.get(f"/turns/{sent['turn_id']}", wait=60))["result"].endswith("!console")
    assert [each["role"] for each in await ana.items(f"{session}/messages", limit=4)] == ["assistant", "request"] * 3
    assert len({each["id"] for each in await ana.items(f"{session}/turns", limit=1)}) == 3
    other = await ana.post("/sessions")
    assert [each["id"] for each in await ana.items("/sessions", limit=1)] == [other["id"], made["id"]]
    assert (await ana.post(f"/sessions/{other['id']}/messages", id="1", text="hi"))["turn_id"] != receipt["turn_id"]


async def test_events_resume_in_the_middle_of_an_answer_and_from_every_id(serve, model):
    go_on = asyncio.Event()
    model.answers(Say("Let me see.", TIME_CALL), Say("It is ", go_on, "late."))
    ana = (await serve()).ana
    _, turn = await ana.ask("time?")
    seen = []
    while not seen or seen[-1][2]["text"] != "It is":
        seen += await ana.events(turn, seen[-1][0] if seen else "", upto="delta")
    go_on.set()
    seen += await ana.events(turn, seen[-1][0])

    whole = await ana.events(turn)
    assert [each[1:] for each in seen if each[1] != "delta"][-2:] == [each[1:] for each in whole[-2:]]
    assert [(name, data.get("role") or data["state"]) for _, name, data in whole] == [
        *[("message", "request"), ("message", "assistant"), ("call", "started"), ("call", "done")],
        *[("message", "assistant"), ("end", "done")],
    ]
    assert len([each for each in seen if each[1] != "delta"]) == len(whole)
    assert whole[2][2]["result"] == "" and whole[3][2]["result"] and whole[-1][2]["result"] == "It is late."
    for number, (event_id, *_) in enumerate(whole[:-1], 1):
        assert await ana.events(turn, event_id) == whole[number:]
    async with ana.request("GET", f"{turn}/events", {"Last-Event-ID": "end"}) as response:
        assert response.status == 204


async def test_an_event_id_holds_across_a_restart_that_begins_the_answer_again(configured, model, monkeypatch):
    monkeypatch.setattr("bot.app.application.DRAIN_SECONDS", 0)
    first, second, third = asyncio.Event(), asyncio.Event(), asyncio.Event()
    model.answers(Say("First try ", first), Say("Second ", second, "go ", third, "here."))
    async with run_app(configured(), {"web": WebChannel}) as app, api_clients(app) as team:
        _, turn = await team.operator.ask("hello")
        *_, (last, _, delta) = await team.operator.events(turn, upto="delta")
        assert delta == {"text": "First try", "restart": False}
    async with run_app(configured(), {"web": WebChannel}) as app, api_clients(app) as team:
        [(last, _, delta)] = await team.operator.events(turn, last, upto="delta")
        assert delta == {"text": "Second", "restart": True}
        second.set()
        [(last, _, delta)] = await team.operator.events(turn, last, upto="delta")
        assert delta == {"text": " go", "restart": False}
        third.set()
        assert [each[1] for each in await team.operator.events(turn, last) if each[1] != "delta"] == ["message", "end"]
    first.set()


async def test_a_stream_ends_once_its_token_is_revoked(serve, model, monkeypatch):
    monkeypatch.setattr("bot.web.api.events.KEEPALIVE_SECONDS", 0.05)
    calls_once(model, TIME_CALL)
    team = await serve(rules=[ASK_RULE])
    _, turn = await team.ana.ask("time?")
    async with team.ana.request("GET", f"{turn}/events") as response:
        await response.content.readuntil(b"\n:\n\n")
        await team.app.db.write(logins.revoke, [each.id for each in await team.app.db.read(logins.list_active, 0)])
        assert b"event: end" not in await response.read()


async def test_a_steer_joins_the_turn_and_a_message_waits_for_its_own(serve, model):
    model.answers(Say("Slowly ", never := asyncio.Event()), Say("Done."))
    ana = (await serve()).ana
    session, turn = await ana.ask("first")
    await until(lambda: model.heard)
    assert (await ana.post(f"{session}/messages", id="q", text="later"))["state"] == "waiting"
    steered = await ana.post(f"{session}/steer?wait=60", text="in French", interrupt=True)
    queued = await ana.post(f"{session}/messages?wait=60", id="q", text="later")
    assert f"/turns/{steered['turn_id']}" == turn != f"/turns/{queued['turn_id']}"
    assert queued["state"] == "read" and "in French" in model.heard[1].last and "later" not in model.heard[1].said
    never.set()


async def test_stop_ends_a_turn_in_slack_for_its_requester_and_drops_what_waits(serve, slack, model, database_url):
    model.answers(Say("Slowly ", never := asyncio.Event()))
    team = await serve(database=database_url)
    thread = await slack.mention("work")
    await until(lambda: model.heard)
    [session] = [f"/sessions/{each['id']}" for each in await team.ana.items("/sessions")]
    await slack.say("!queue more", thread=thread)
    assert (await team.ana.post(f"{session}/steer", 409, text="no"))["code"] == "not_writable"
    await team.ben.post(f"{session}/stop", 404)
    assert await team.ana.post(f"{session}/stop") == {"stopped": True, "dropped": 1}
    await team.app.idle()
    assert [each["state"] for each in await team.ana.items(f"{session}/turns")] == ["stopped"]
    assert any("I won't answer what was waiting" in post.text for post in slack.posts(thread))
    assert await team.boss.post(f"{session}/stop") == {"stopped": False, "dropped": 0}
    never.set()


async def test_stop_ends_a_run_that_has_no_thread(serve, model):
    model.answers(Say("Slowly ", never := asyncio.Event()))
    team = await serve(jobs={"digest": {"every": "1d", "prompt": "Sum up.", "retries": 2}})
    await team.boss.post("/jobs/digest/run")
    await until(lambda: model.heard)
    [session] = await team.boss.items("/sessions")
    assert (await team.boss.post(f"/sessions/{session['id']}/stop"))["stopped"]
    await team.app.idle()
    assert [run["state"] for run in await team.boss.items("/jobs/digest/runs")] == ["stopped"]
    never.set()


async def test_a_refused_message_or_session_says_why(serve):
    team = await serve(access={"rate_limit": {"requests": 1}, "places": ["web:slack:UANA"]})
    session, _ = await team.ana.ask("one")
    dropped = await team.ana.post(f"{session}/messages", text="two")
    assert dropped["state"] == "dropped" and "more than your limit" in dropped["notice"]
    assert "access.places" in (await team.ben.post("/sessions", 409))["message"]


async def test_an_approver_decides_knowing_only_the_call_and_nobody_else_can(serve, model):
    calls_once(model, TIME_CALL)
    team = await serve(rules=[ASK_RULE | {"approvers": ["slack:UBEN"], "self_approve": False}])
    _, turn = await team.ana.ask("private words")
    [prompt_id] = (await team.ana.get(turn, wait=60))["prompt_ids"]
    [own], [asked] = await team.ana.items("/prompts"), await team.ben.items("/prompts")
    assert (own["choices"], asked["choices"], asked["session_id"]) == (["deny"], ["approve", "deny"], None)
    assert "Asia/Tokyo" in asked["text"] and "private words" not in str(asked)

    decision = f"/prompts/{prompt_id}/decision"
    for client, status in ((team.operator, 403), (team.boss, 404), (team.ana, 409)):
        await client.post(decision, status, choice="approve")
    assert "only be approved once" in (await team.ben.post(decision, 409, choice="session"))["message"]
    for _ in range(2):
        decided = await team.ben.post(decision, id="once", choice="approve")
        assert decided == {"state": "approved", "outcome": "Approved by Ben."}
    events = await team.ana.events(turn)
    changes = [(data["change"], data["by"]["name"]) for _, name, data in events if name == "prompt"]
    assert changes == [("asked", "Ana"), ("approved", "Ben")] and events[-1][2]["calls"][0]["state"] == "done"


@pytest.mark.parametrize("answer", ["Red", "!neither, green"])
async def test_a_question_takes_an_option_or_own_words(serve, model, answer):
    calls_once(model, Use("ask_user", question="Which?", choices=["Red", "Blue"]))
    ana = (await serve()).ana
    _, turn = await ana.ask("paint it")
    [prompt_id] = (await ana.get(turn, wait=60))["prompt_ids"]
    assert (await ana.post(f"/prompts/{prompt_id}/decision", choice="answer", text=answer))["state"] == "answered"
    assert answer in (await ana.get(turn, wait=60))["result"]


async def test_a_steer_that_names_an_option_has_answered(serve, model):
    calls_once(model, Use("ask_user", question="Which?", choices=["Red", "Blue"]))
    ana = (await serve()).ana
    session, turn = await ana.ask("paint it")
    await ana.get(turn, wait=60)
    assert (await ana.post(f"{session}/steer", text="2"))["state"] == "answered"
    assert "Blue" in (await ana.get(turn, wait=60))["result"]


async def test_jobs_are_run_paused_and_deleted_by_those_who_manage_them(serve, database_url):
    team = await serve(jobs={"digest": {"every": "1d", "prompt": "Sum up."}}, database=database_url)
    assert await team.ana.items("/jobs") == []
    await team.ana.post("/jobs/digest/run", 404)
    for _ in range(2):
        await team.boss.post("/jobs/digest/run")
        await team.app.idle()
    runs = await team.boss.items("/jobs/digest/runs", limit=1)
    assert [(run["state"], "Sum up." in run["result"]) for run in runs] == [("done", True)] * 2
    for verb in ("pause", "resume"):
        await team.operator.post(f"/jobs/digest/{verb}")
        assert (await team.boss.get("/jobs/digest"))["paused"] == (verb == "pause")
    assert "in the config" in (await team.boss.call("DELETE", "/jobs/digest", 409))["message"]


async def test_usage_is_ones_own_and_models_say_what_they_can_do(serve, model):
    model.listed = [{"id": "scripted", "context_length": 64000, "capabilities": {"vision": True}}, {"id": "other"}]
    model.answers(Say("Hi.", usage=(100, 20, 7)))
    team = await serve()
    await team.ana.ask("hello")
    await team.app.idle()
    [used] = await team.ana.items("/usage", by="person")
    assert [used[key] for key in ("key", "input_tokens", "output_tokens")] == ["slack:UANA", 100, 7]
    assert await team.boss.items("/usage", by="person", of="everyone") == [used]
    assert await team.ben.items("/usage") == [] and len(await team.ana.items("/usage", days=1)) == 1
    await team.ben.get("/usage", 403, of="everyone")
    [about] = await team.ben.items("/models")
    assert [about[key] for key in ("id", "context_tokens", "vision", "reasoning")] == [
        "main/scripted",
        64000,
        True,
        None,
    ]


async def test_nobody_reads_or_moves_anothers_dm_by_any_route(serve, slack, model, database_url):
    job = Use("schedule", name="mine", prompt="Say hush.", cron="0 9 * * *")
    model.answers(Say(job), Say("hush, scheduled"), Say("hush, ran"), Say("hush", Use("current_time", timezone="hush")))
    team = await serve(rules=[ASK_RULE, {"tools": ["schedule"], "action": "allow"}], database=database_url)
    await slack.say("hush one", channel="DUANA")
    await team.app.idle()
    [job] = await team.ana.items("/jobs")
    await team.ana.post(f"/jobs/{job['name']}/run")
    await team.app.idle()
    await slack.say("hush two", channel="DUANA")
    await team.ana.ask("hush three")
    await team.app.idle()

    sessions = [each["id"] for each in await team.ana.items("/sessions")]
    turns = [turn["id"] for each in sessions for turn in await team.ana.items(f"/sessions/{each}/turns")]
    prompts = [each["id"] for each in await team.ana.items("/prompts")]
    assert (len(sessions), len(turns), len(prompts)) == (3, 4, 2)
    assert "hush" in str(await team.ana.items(f"/jobs/{job['name']}/runs")) and "hush" in job["work"]["prompt"]
    values = {"session_id": sessions, "turn_id": turns, "prompt_id": prompts, "name": [job["name"]], None: [""]}
    bodies = {"decide": {"choice": "deny"}, "send_message": {"text": "hi"}, "steer": {"text": "hi"}}
    for stranger in (team.ben, team.boss, team.operator):
        for method, template, operation_id in await documented_operations(stranger):
            part = next(iter(re.findall(r"{(\w+)}", template)), None)
            if part == "name" and method != "GET" and stranger is not team.ben:
                continue  # An admin may change any job.
            for value in values[part]:
                path, body = re.sub(r"{\w+}", value, template), bodies.get(operation_id)
                async with stranger.request(method, path, json=body) as response:
                    assert response.status in ((200, 201, 404) if part in (None, "name") else (403, 404)), path
                    assert not re.search("|".join(["hush", *sessions, *turns, *prompts]), await response.text()), path
    assert [each["id"] for each in await team.ana.items("/prompts")] == prompts
    await team.ana.call("DELETE", f"/jobs/{job['name']}")
    assert await team.ana.items("/jobs") == []


async def test_in_a_shared_thread_a_person_sees_only_their_own_turns(serve, slack):
    team = await serve()
    thread = await slack.mention("from Ana")
    await team.app.idle()
    await slack.mention("from Ben", user="UBEN", thread=thread)
    await team.app.idle()
    [session] = await team.ben.items("/sessions")
    path = f"/sessions/{session['id']}/messages"
    assert not session["whole"] and "from Ana" not in str([session, await team.ben.items(path)])
    assert (len(await team.ben.items(path)), len(await team.boss.items(path))) == (2, 4)


async def test_every_error_has_the_one_shape_and_names_its_cause(serve, database_url):
    ana = (await serve(database=database_url)).ana
    session, turn = await ana.ask("hello")
    operations = await documented_operations(ana)
    nobody, sends = {"headers": {"Authorization": ""}}, f"{session}/messages"
    for method, path, options, status, cause in [
        *((method, re.sub("[{}]", "", path), nobody, 401, "token") for method, path, _ in operations),
        *(("GET", path, nobody, 401, "token") for path in ("/openapi.json", "/nothing")),
        ("GET", "/no%0Athing", {}, 404, "no such route"),
        ("PUT", "/sessions", {}, 405, "GET, POST"),
        *(("GET", f"/{kind}/%00%ED%A0%80%FF", {}, 404, "no such") for kind in ("sessions", "turns", "jobs")),
        ("GET", f"{sends}?cursor={'9' * 19}", {}, 400, "query.cursor"),
        ("GET", "/sessions?cursor=1.0_%00", {}, 400, "query.cursor"),
        ("GET", f"/usage?days={10**30}", {}, 400, "query.days"),
        ("GET", "/sessions?limt=1", {}, 400, "query.limt"),
        ("GET", f"{turn}?wait=nan", {}, 400, "query.wait"),
        ("GET", f"{turn}/events", {"headers": {"Last-Event-ID": "7"}}, 400, "Last-Event-ID"),
        ("POST", sends, {"data": rb'{"text": "\ud800"}'}, 400, "Invalid JSON"),
        ("POST", sends, {"data": b"[" * 100_000}, 400, "Invalid JSON"),
        ("POST", sends, {"json": {"text": " \x1c"}}, 400, "white space"),
        ("POST", sends, {"data": b"{}", "headers": {"Content-Encoding": "gzip"}}, 400, "Content-Encoding"),
        ("POST", sends, {"json": {"text": "😀" * 99_000}}, 413, "limit"),
    ]:
        refusal = await ana.call(method, path, status, **options)
        assert refusal.keys() == {"code", "message", "details"} and cause in refusal["message"], path
    assert len(await ana.items(sends, cursor="9" * 18, limit=1)) >= 1


async def test_schemathesis_finds_no_500_and_no_answer_that_differs_from_the_document(
    serve, slack, model, new_postgres_database, tmp_path
):
    """On the database that refuses more."""
    model.script = lambda heard: Say(TIME_CALL) if heard.last.endswith("time?") else Say("Done.")
    jobs = {"digest": {"every": "1d", "prompt": "Sum up."}}
    team = await serve(rules=[ASK_RULE | {"approvers": ["slack:UBOSS"]}], jobs=jobs, database=new_postgres_database())
    session, turn = await team.boss.ask("hello")
    await slack.say("time?", channel="DUANA")
    await team.app.idle()
    [prompt] = await team.boss.items("/prompts")
    known = {"session_id": session, "turn_id": turn, "prompt_id": prompt["id"], "name": "digest"}
    config = "[parameters]\n" + "".join(f'"path.{key}" = "{each.split("/")[-1]}"\n' for key, each in known.items())
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    code, report = await schemathesis(
        tmp_path,
        config,
        f"{team.boss.url}/openapi.json",
        f"--header=Authorization: Bearer {team.boss.token}",
        f"--checks={checks},negative_data_rejection,unsupported_method",
        f"--max-examples={os.environ.get('FUZZ_EXAMPLES', 10)}",
        *("--phases=coverage,fuzzing", "--seed=1", "--generation-database=none", "--request-timeout=60"),
        "--suppress-health-check=all",
    )
    print(report)
    assert code == 0 and f"Tested: {len(await documented_operations(team.boss))}" in report


async def test_the_manual_names_every_operation(serve):
    manual = (ROOT / "docs/api.md").read_text()
    operations = await documented_operations((await serve()).ana)
    placeholders = {"name": "NAME", "session_id": "ID", "turn_id": "ID", "prompt_id": "ID"}
    named = [f"`{method} {path.format(**placeholders)}`" for method, path, _ in operations]
    assert named and [each for each in named if each not in manual] == []
