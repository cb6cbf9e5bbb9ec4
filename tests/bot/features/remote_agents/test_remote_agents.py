"""`list_agents` and `invoke_agent` in the running bot, against a2a-sdk's own server."""

import gzip

import pytest
from pydantic import ValidationError
from starlette.responses import JSONResponse, RedirectResponse, Response

from bot.cli.doctor.runner import run_checks
from bot.features.remote_agents.remote_task import RemoteTask
from bot.features.remote_agents.settings import RemoteAgentSettings
from tests.support.fakes.model import Say, Use
from tests.support.gateways import gateway_clients
from tests.support.real.a2a_agent import travel_agent
from tests.support.waiting import free_port, until

ALLOW = [{"action": "allow"}]
TOKEN = "zq7x-k9w-jv3m"
UNKNOWN = "Outcome unknown: the call was cut off because "
NOT_TAKEN = "Error: travel did not take the message: "


@pytest.fixture
async def travel(request):
    async with travel_agent(*getattr(request, "param", ())) as agent:
        yield agent


def remote(travel, **settings):
    return {"travel": {"url": travel.url, "headers": {"Authorization": f"Bearer {TOKEN}"}} | settings}


def tell(message, conversation=None, agent="travel"):
    return Use("invoke_agent", agent=agent, message=message, **({"conversation": conversation} if conversation else {}))


def conversation_of(result):
    return result.partition("\n")[0].removeprefix("conversation: ")


def task(state, **status):
    body = {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}", **status}}
    return {"jsonrpc": "2.0", "id": "1", "result": body}


async def silent(scope, receive, send):
    while (await receive())["type"] != "http.disconnect":
        pass


async def test_agents_are_listed_from_their_cards_and_one_that_is_down_says_so(start, use, travel, configured):
    agents = remote(travel) | {"gone": {"url": f"http://127.0.0.1:{free_port()}", "description": "Pays."}}
    agents["direct"] = {"url": f"{travel.url}/.well-known/agent-card.json", "description": "Ours."}
    [listed] = await use(await start(remote_agents=agents), Use("list_agents"))
    assert listed.startswith("- travel: Books trips.\n  - Trains: Finds a seat.\n- gone: Pays. (It can't be used now")
    assert "it can't be reached" in listed and "- direct: Ours.\n  - Trains" in listed
    found = await run_checks(configured(remote_agents=agents))
    assert [found[f"remote_agents.{name}"][0].level for name in agents] == ["ok", "fault", "ok"]
    assert not travel.heard


async def test_a_message_is_sent_only_once_it_is_approved(start, use, travel, slack, model):
    app = await start(remote_agents=remote(travel))
    [unknown] = await use(app, tell("hello", agent="trvel"))
    assert unknown == "Error: There is no agent 'trvel'. There are: travel."
    assert await use(app, tell("a train to Köln")) is None and not travel.requests
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert model.heard[-1].results[0].endswith("travel answered:\n\nBooked: a train to Köln")
    assert len(travel.heard) == 1
    assert {headers[b"authorization"] for _, headers in travel.requests} == {f"Bearer {TOKEN}".encode()}


async def test_an_approval_does_not_outlive_a_change_of_the_url(start, use, travel, slack, configured):
    app = await start(remote_agents=remote(travel, url=f"{travel.url}/old"))
    await use(app, tell("a train"))
    await app.reload(configured(remote_agents=remote(travel)))
    await slack.click(slack.prompt(), "Approve")
    await app.idle()
    assert slack.prompt() and not travel.requests


@pytest.mark.parametrize(
    "travel",
    [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3")],
    indirect=True,
    ids=str,
)
async def test_a_question_is_answered_in_its_task_and_the_talk_goes_on_in_its_context(start, use, travel):
    app = await start(remote_agents=remote(travel), rules=ALLOW)
    [asked] = await use(app, tell("ask Which day?"))
    thread = use.thread
    assert "travel needs to know more" in asked and asked.endswith("Which day?")
    [booked] = await use(app, tell("Monday", conversation_of(asked)), thread=thread)
    [more] = await use(app, tell("say Welcome.", conversation_of(booked)), thread=thread)
    [late] = await use(app, tell("Tuesday", conversation_of(asked)), thread=thread)
    await use(app, tell("another trip"), thread=thread)
    assert booked.endswith("Booked: Monday") and more.endswith("Welcome.") and late.endswith("Booked: Tuesday")
    _, contexts, tasks = zip(*travel.heard, strict=True)
    assert len(set(contexts[:4])) == 1 and contexts[4] != contexts[0]
    assert tasks[0] == tasks[1] and len(set(tasks)) == 4


async def test_our_own_front_is_an_agent_whose_question_can_be_answered(start, slack, model, configured):
    async with gateway_clients(app := await start(), fronts=["a2a"]) as team:
        ourselves = {"travel": {"url": f"{team.url}/a2a/default", "headers": team.ana.headers}}
        await app.reload(configured(remote_agents=ourselves, rules=ALLOW))
        model.answers(Say(tell("a train")), Say(Use("ask_user", question="Which day?")), Say("It asks for the day."))
        thread = await slack.mention("go")
        await until(lambda: slack.finals(thread))
        [asked] = model.heard[-1].results
        model.answers(Say(tell("Monday", conversation_of(asked))), Say("Booked."), Say("Done."))
        await slack.mention("Monday", thread=thread)
        await app.idle()
    assert "needs to know more" in asked and "Which day?" in asked
    assert "Monday" in model.heard[-2].last and model.heard[-1].results[-1].endswith("answered:\n\nBooked.")


async def test_an_answer_is_found_once_wherever_the_task_holds_it(start, use, travel):
    said = {"role": "ROLE_AGENT", "parts": [{"text": "One."}, {"text": "Two."}]}
    short = {"parts": [{"text": "One."}]}
    tasks = [task("COMPLETED")["result"] | {"history": [said]}]
    tasks += [task("COMPLETED", message=short)["result"] | {"artifacts": [short]}, task("COMPLETED")["result"]]
    travel.instead = {2 * number: JSONResponse({"result": {"task": each}}) for number, each in enumerate(tasks, 1)}
    results = await use(await start(remote_agents=remote(travel), rules=ALLOW), tell("a"), tell("b"), tell("c"))
    endings = [":\n\nOne.\n\nTwo.", ":\n\nOne.", ", with no text."]
    assert results == [f"conversation: c\n\ntravel answered{each}" for each in endings]


async def test_a_conversation_belongs_to_one_session_and_one_agent(start, use, travel, slack):
    app = await start(remote_agents=remote(travel) | {"twin": {"url": travel.url}}, rules=ALLOW)
    [first] = await use(app, tell("say Hello."))
    [twin] = await use(app, tell("more", conversation_of(first), "twin"), thread=use.thread)
    await slack.say("!fork", thread=use.thread)
    await app.idle()
    [fork] = await use(app, tell("more", conversation_of(first)), thread=use.thread)
    [stranger] = await use(app, tell("more", conversation_of(first)), user="UBEN")
    assert all("This session has no such conversation" in each for each in (twin, fork, stranger))
    assert len(travel.heard) == 1


async def test_the_old_question_is_not_taken_for_the_answer_to_a_reply(start, use, travel):
    question = task("INPUT_REQUIRED", message={"messageId": "m", "parts": [{"text": "Which day?"}]})
    sent = JSONResponse(question | {"result": {"task": question["result"]}})
    done = task("COMPLETED", message={"messageId": "n", "parts": [{"text": "Booked."}]})
    travel.instead = {2: sent, 4: JSONResponse(question), 5: sent, 6: JSONResponse(done)}
    app = await start(remote_agents=remote(travel), rules=ALLOW)
    [asked] = await use(app, tell("a train"))
    [booked] = await use(app, tell("Monday", conversation_of(asked)), thread=use.thread)
    assert booked.endswith("Booked.")


async def test_data_files_and_failures_reach_the_model_without_our_secret(start, use, travel, model):
    app = await start(remote_agents=remote(travel), rules=ALLOW)
    failed, declined, echoed = await use(app, tell("fail No seats."), tell("decline No."), tell(f"say It is {TOKEN}"))
    assert failed.endswith("travel took the task on and failed, perhaps after doing a part of it:\n\nNo seats.")
    assert declined == "Error: travel declined the task:\n\nNo." and echoed.endswith("It is [secret]")
    [files] = await use(app, tell(f"files {TOKEN}"))
    assert '{"seat": "é1"}' in files and f"not fetched: {travel.url}/ticket.pdf" in files and "a secret: 1]" in files
    assert "gate.txt" in (shown := model.heard[-1].last) and "Gate 9" in shown and "../" not in shown


async def test_a_task_that_never_ends_is_cancelled_and_not_sent_again_unasked(start, use, travel, slack):
    app = await start(remote_agents=remote(travel, timeout=5), rules=ALLOW)
    [result] = await use(app, tell("work"))
    assert result.startswith(f"{UNKNOWN}it had not answered after 5 s; its task is cancelled now.")
    assert await use(app, tell("work")) is None and slack.prompt()
    assert travel.cancelled == [task_id for _, _, task_id in travel.heard] and len(travel.heard) == 1


async def test_silence_before_the_message_is_a_failure_and_after_it_a_doubt(start, use, travel):
    travel.instead = {1: silent, 3: silent}
    app = await start(remote_agents=remote(travel, timeout=4), rules=ALLOW)
    before, after = await use(app, tell("one"), tell("two"))
    assert before.startswith(NOT_TAKEN) and "4 s" in before
    assert after.startswith(f"{UNKNOWN}it had not answered after 4 s; it may still be at work.")


@pytest.mark.parametrize("word", ["work", "dawdle"])
async def test_stop_cancels_the_task_even_if_its_id_is_still_on_the_way(start, travel, slack, model, word, monkeypatch):
    def cancel(task, *, wait_for_id, real=RemoteTask._cancel):
        travel.may_begin.set()
        return real(task, wait_for_id=wait_for_id)

    monkeypatch.setattr(RemoteTask, "_cancel", cancel)
    model.answers(Say(tell(word)))
    app = await start(remote_agents=remote(travel), rules=ALLOW)
    thread = await slack.mention("go")
    await until(lambda: travel.heard and (word == "dawdle" or len(travel.requests) > 2))
    await slack.say("!stop", thread=thread)
    await app.idle()
    assert travel.cancelled == [travel.heard[0][2]] and any("outcome is unknown" in each for each in slack.finals())


async def test_a_failed_look_at_the_task_is_tried_again_but_never_the_message(start, travel, slack, model):
    travel.instead = {3: Response(status_code=502), 4: Response("<html>")}
    model.answers(Say(tell("work")), Say("Done."))
    app = await start(remote_agents=remote(travel), rules=ALLOW)
    await slack.mention("go")
    await until(lambda: len(travel.requests) > 4)
    travel.may_end.set()
    await app.idle()
    assert model.heard[-1].results[0].endswith("Booked: work") and len(travel.heard) == 1


async def test_a_refusal_is_a_failure_and_any_other_bad_answer_a_doubt(start, use, travel):
    def error(code):
        return JSONResponse({"jsonrpc": "2.0", "id": "1", "error": {"code": code, "message": f"No, {TOKEN}"}})

    garbled = f"{UNKNOWN}the connection was lost, or the answer was garbled"
    cases = [
        (Response(status_code=401), f"{NOT_TAKEN}it answered with status 401."),
        (RedirectResponse(f"{travel.url}/a2a"), f"{NOT_TAKEN}it answered with status 307, a redirect that is not"),
        (error(-32602), f"{NOT_TAKEN}it answered with an error: No, [secret]."),
        (error(-32603), f"{UNKNOWN}it answered with an error: No, [secret];"),
        (error(-32099), f"{UNKNOWN}it answered with an error: JSON-RPC Error -32099: No, [secret];"),
        (Response(status_code=504), f"{UNKNOWN}it answered with status 504"),
        (Response(b"\xff\x00garbage"), garbled),
        (Response(b"[" * 100_000), garbled),
        (Response(gzip.compress(b"{}"), headers={"Content-Encoding": "gzip"}), f"{UNKNOWN}its answer is compressed"),
        *((JSONResponse({"result": each}), garbled) for each in (None, 5, [], {}, {"task": 5}, {"task": {}})),
    ]
    travel.instead = {2 * number: answer for number, (answer, _) in enumerate(cases, 1)}
    app = await start(remote_agents=remote(travel), rules=ALLOW)
    *results, flood = await use(app, *(tell(f"try {number}") for number in range(len(cases))), tell("flood"))
    assert [result[: len(told)] for result, (_, told) in zip(results, cases, strict=True)] == [t for _, t in cases]
    assert flood.startswith(f"{UNKNOWN}its answer is over 5 MB")


async def test_a_card_that_is_no_use_means_that_nothing_is_sent(start, use, travel):
    grpc = {"supportedInterfaces": [{"url": travel.url, "protocolBinding": "GRPC"}]}
    cards = [Response("<html>"), JSONResponse([]), JSONResponse({"skills": 5}), JSONResponse({}), JSONResponse(grpc)]
    travel.instead = dict(enumerate([*cards, Response(status_code=404)], 1))
    app = await start(remote_agents=remote(travel), rules=ALLOW)
    results = await use(app, *(tell(f"try {number}") for number in travel.instead))
    assert all(each.startswith(f"{NOT_TAKEN}its card ") for each in results)
    assert {method for method, _ in travel.requests} == {"GET"}


async def test_a_card_can_not_send_the_token_to_another_host_but_the_operator_can(start, use, travel, configured):
    async with travel_agent() as other:
        travel.card.supported_interfaces[0].url = f"{other.url}/a2a"
        app = await start(remote_agents=remote(travel), rules=ALLOW)
        [refused] = await use(app, tell("one"))
        assert refused.startswith(f"{NOT_TAKEN}its card points to {other.url}; an operator must set origin")
        await app.reload(configured(remote_agents=remote(travel, origin=travel.url), rules=ALLOW))
        await use(app, tell("two"))
        assert not other.requests
        await app.reload(configured(remote_agents=remote(travel, origin=other.url), rules=ALLOW))
        await use(app, tell("three"))
        await app.reload(
            configured(remote_agents=remote(travel, origin=f"http://127.0.0.1:{free_port()}"), rules=ALLOW)
        )
        [down] = await use(app, tell("four"))
    assert [each.heard[0][0] for each in (travel, other)] == ["two", "three"]
    assert down.startswith(f"{NOT_TAKEN}it can't be reached")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"url": "https://me:pw@example.org"}, "put secrets in headers"),
        ({"origin": "https://example.org/a2a"}, "it has no path"),
        ({"headers": {"Authorization": "Bearer "}}, "is its token empty"),
        ({"headers": {"A": "b\r\nC: d"}}, "one line of ASCII"),
        ({"headers": {"A b": "c"}}, "no name for a header"),
    ],
)
def test_settings_that_could_not_work_are_refused(settings, problem):
    with pytest.raises(ValidationError, match=problem):
        RemoteAgentSettings.model_validate({"url": "https://example.org"} | settings)
