"""The official A2A client against our agents."""

import asyncio

import pytest
from a2a import types as a2a
from a2a.helpers import get_data_parts, new_data_part
from a2a.types import TaskState
from a2a.utils import errors

from bot.features.gateways import request_status
from tests.support import gateways
from tests.support.api_client import ASK_RULE, TIME_CALL
from tests.support.fakes.model import Say, Use
from tests.support.gateways import a2a_message, get_task, send, status_text, task_answer, task_state
from tests.support.mcp_servers import office_server, wait_for_tool
from tests.support.subagent_scripts import script_sessions, spawn
from tests.support.waiting import until

front = gateways.front


def cancel_task(client, task):
    return client.cancel_task(a2a.CancelTaskRequest(id=task.id))


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_a_task_is_answered_once_and_its_context_goes_on(front, model, version):
    client = await (await front()).ana.a2a(version=version)
    first, twin = await asyncio.gather(*(send(client, "hello", new_data_part({"a": "b"}), id="1") for _ in "12"))
    assert (task_state(first), task_answer(first)) == ("completed", 'You said: Ana: hello\n\n```json\n{"a": "b"}\n```')
    assert first == twin == await get_task(client, first) and len(model.heard) == 1

    second = await send(client, "again", context_id=first.context_id)
    assert second.id != first.id and "hello" in model.heard[-1].said
    await send(client, "afresh")
    assert "hello" not in model.heard[-1].said


async def test_a_stream_grows_the_answer_and_ends_with_the_result_alone(front, model):
    client, go_on = await (await front()).ana.a2a(streaming=True), asyncio.Event()
    model.answers(Say("Let me see.", TIME_CALL), Say("It is ", go_on, "late."))
    text, events = "", []
    async for event in client.send_message(a2a_message("time?")):
        events.append(event)
        for part in event.artifact_update.artifact.parts:
            text = text * event.artifact_update.append + part.text
        if text == "Let me see.\n\nIt is":
            go_on.set()
    assert events[0].HasField("task") and events[-2].artifact_update.last_chunk
    assert (text, task_state(events[-1].status_update)) == ("It is late.", "completed")


async def test_a_question_is_input_required_and_an_answer_sent_twice_does_not_answer_the_next(
    front, model, database_url
):
    client = await (await front(database=database_url)).ana.a2a()
    first, second = Use("ask_user", question="Where?", choices=["Oslo", "Rome"]), Use("ask_user", question="When?")
    model.answers(Say(first), Say(second), Say("Booked."))
    task = await send(client, "book")
    assert (task_state(task), status_text(task)) == ("input_required", "Where?\n\n1. Oslo\n2. Rome")
    for _ in "12":
        assert status_text(await send(client, "2", id="choice", task_id=task.id)) == "When?"
    done = await send(client, "!stop in May", task_id=task.id)
    assert (done.id, task_answer(done), model.heard[-1].last) == (task.id, "Booked.", "Ana: !stop in May")
    assert model.heard[-1].results[0] == "Ana answered: Rome"
    with pytest.raises(errors.UnsupportedOperationError, match="It is done"):
        await send(client, "more", task_id=task.id)


async def test_only_a_persons_decision_approves_and_never_words_or_the_operators_token(front, model):
    team = await front(rules=[ASK_RULE])
    model.script = lambda heard: Say("Late.") if heard.results else Say(TIME_CALL)
    for holder in (team.ana, team.operator):
        task = await send(client := await holder.a2a(), "time?")
        [prompt] = get_data_parts(task.status.message.parts)
        assert (task_state(task), prompt["kind"]) == ("input_required", "approval") and "current_time" in status_text(
            task
        )
        for words in ("yes", f"!approve {prompt['prompt_id']}"):
            with pytest.raises(errors.UnsupportedOperationError, match="Words decide no approval"):
                await send(client, words, task_id=task.id)
        approval = new_data_part({"prompt_id": prompt["prompt_id"], "choice": "approve"})
        if holder is team.ana:
            assert task_answer(await send(client, approval, task_id=task.id)) == "Late."

    with pytest.raises(errors.InvalidParamsError, match="operator's token decides no prompt"):
        await send(client, approval, task_id=task.id)
    states = []
    async for event in (await team.operator.a2a(streaming=True)).subscribe(a2a.SubscribeToTaskRequest(id=task.id)):
        states.append(task_state(event.task if event.HasField("task") else event.status_update))
        if len(states) == 1:
            await team.boss.approve()
    assert (states[0], states[-1]) == ("input_required", "completed")


async def test_the_operators_words_reach_the_model_in_place_of_an_answer(front, model):
    client = await (await front()).operator.a2a()
    model.answers(Say(Use("ask_user", question="Where?")), Say("Booked."))
    task = await send(client, "book")
    assert task_answer(await send(client, "Oslo", task_id=task.id)) == "Booked."
    assert model.heard[-1].last == "API: Oslo" and model.heard[-1].results[0].startswith("Not run")


async def test_a_running_calls_question_takes_a_person_and_a_call_that_is_cut_off_is_owned_up_to(front, model):
    team = await front(mcp=office_server(), rules=[{"action": "allow"}])
    await wait_for_tool(team.app, "office__book")
    model.script = lambda heard: Say(heard.results[0]) if heard.results else Say(Use("office__book", room="A"))
    task = await send(client := await team.ana.a2a(), "book")
    assert (
        "For how many?" in status_text(task)
        and task_answer(await send(client, "7", task_id=task.id)) == "booked A for 7"
    )

    task = await send(client := await team.operator.a2a(), "book")
    with pytest.raises(errors.InvalidParamsError, match="takes a person"):
        await send(client, "7", task_id=task.id)
    assert "`office__book` was cut off, and its outcome is unknown" in status_text(await cancel_task(client, task))


async def test_cancel_takes_back_a_queued_task_alone_and_stops_a_running_one(front, model, database_url):
    client = await (await front(database=database_url)).ana.a2a()
    model.answers(Say("Done."), Say(asyncio.Event()))
    done = await send(client, "zero")
    running, queued = [await send(client, each, context_id=done.context_id, at_once=True) for each in ("one", "two")]
    await until(lambda: model.streaming)
    assert task_state(await cancel_task(client, queued)) == "canceled"
    with pytest.raises(errors.TaskNotCancelableError):
        await cancel_task(client, done)
    assert task_state(await get_task(client, running)) == "working"
    stopped = await cancel_task(client, running)
    assert (task_state(stopped), status_text(stopped), len(model.heard)) == ("canceled", "Stopped by Ana.", 2)
    assert task_state(await get_task(client, done)) == "completed"


async def test_a_task_is_not_done_before_its_subagents_have_reported(front, model):
    team, go_on = await front(), asyncio.Event()
    client = await team.ana.a2a()
    heard = script_sessions(model, parent=[Say(spawn("a")), Say("Started."), Say("It is 7.")], a=[Say(go_on, "7")])
    task = await send(client, "look into it", id="1", at_once=True)
    await until(lambda: len(heard["parent"]) == 2 and model.streaming == 1)
    [session] = [each for each in await team.ana.api.items("/sessions") if not each["parent_id"]]
    [turn] = await team.ana.api.items(f"/sessions/{session['id']}/turns")
    assert (await team.ana.api.get(f"/turns/{turn['id']}", wait=60))["state"] == "done"
    assert task_state(await get_task(client, task)) == "working"
    go_on.set()
    assert task_answer(await send(client, "look into it", id="1")) == "Started.\n\nIt is 7."


async def test_a_prompt_that_opens_during_a_look_comes_with_what_was_said_before_it(front, model, monkeypatch):
    team, looks, look_at = await front(), [], request_status.read_turn_snapshot
    model.answers(Say(go_on := asyncio.Event(), "One thing.", Use("ask_user", question="Which?")))
    monkeypatch.setattr(request_status, "read_turn_snapshot", lambda *given: looks.append(look_at(*given)) or looks[-1])
    sending = asyncio.create_task(send(ana := await team.ana.a2a(), "go"))
    early = await until(lambda: next(filter(None, looks), None))
    go_on.set()
    task = await sending

    stale = [early]
    monkeypatch.setattr(request_status, "read_turn_snapshot", lambda *given: stale.pop() if stale else look_at(*given))
    assert await get_task(ana, task) == task
    assert task_answer(task) == "One thing."


async def test_nobody_reaches_another_persons_task_not_even_an_admin(front, model):
    team = await front()
    model.answers(Say(Use("ask_user", question="Which secret?")), Say("Mine."))
    task = await send(ana := await team.ana.a2a(), "a secret", id="1")
    for other in (team.ben, team.boss, team.operator):
        client = await other.a2a()
        for attempt in (get_task(client, task), cancel_task(client, task), send(client, "this one", task_id=task.id)):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
        assert not (await client.list_tasks(a2a.ListTasksRequest())).tasks
        await send(client, "hello", id="1", context_id=task.context_id)
        assert "secret" not in model.heard[-1].said
    assert await get_task(ana, task) == task


async def test_tasks_are_listed_in_pages_and_by_context_and_state(front, model, database_url):
    client = await (await front(database=database_url)).ana.a2a()
    model.answers(Say("One."), Say("Two."), Say(Use("ask_user", question="Well?")))
    ids = [(await send(client, "go", context_id=each)).id for each in ("a", "ab", "a")]

    async def listed(**query):
        page = await client.list_tasks(a2a.ListTasksRequest(page_size=2, **query))
        more = await listed(**query | {"page_token": page.next_page_token}) if page.next_page_token else []
        return [each.id for each in page.tasks] + more

    assert await listed() == ids[::-1]
    assert await listed(context_id="a") == [ids[2], ids[0]]
    assert await listed(context_id="\0") == []
    assert await listed(status=TaskState.TASK_STATE_INPUT_REQUIRED) == [ids[2]]


async def test_what_cannot_be_honoured_is_refused_in_a2as_terms_and_nothing_runs(front, model):
    client = await (await front()).ana.a2a()
    pushed = a2a_message("hi")
    pushed.configuration.task_push_notification_config.url = "https://example.org/"
    for request, kind, cause in [
        (
            a2a_message("see", a2a.Part(raw=b"PNG", media_type="image/png")),
            errors.ContentTypeNotSupportedError,
            "no files",
        ),
        (pushed, errors.PushNotificationNotSupportedError, "poll"),
        (a2a_message(" "), errors.InvalidParamsError, "100,000 characters"),
        (a2a_message("x" * 100_001), errors.InvalidParamsError, "100,000 characters"),
        (a2a_message("hi", context_id="a:b"), errors.InvalidParamsError, "64 letters"),
        (a2a_message("hi", task_id="\0"), errors.TaskNotFoundError, "no request"),
        (a2a_message(), errors.InvalidParamsError, None),
    ]:
        with pytest.raises(kind, match=cause):
            await anext(client.send_message(request))
    assert not model.heard
