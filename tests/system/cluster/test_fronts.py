import asyncio

from tests.support.fakes.model import Say, Use
from tests.support.gateways import assistant, completion_text, gateway_clients, send, status_text, task_answer
from tests.support.waiting import until


async def test_any_replica_takes_any_request_of_a_front(replica, model):
    go_on = asyncio.Event()
    model.script = lambda heard: Say("Booked.") if heard.results else Say(go_on, Use("ask_user", question="Where?"))
    async with gateway_clients(await replica()) as one, gateway_clients(await replica()) as other:
        chats = [await each.operator.openai() for each in (one, other)]
        twins = asyncio.gather(*(completion_text(each, "book") for each in chats * 3))
        task = await send(await one.operator.a2a(), "book", id="1", at_once=True)
        await until(lambda: model.streaming == 2)
        go_on.set()
        assert await twins == ["Where?"] * 6
        assert status_text(await send(client := await other.operator.a2a(), "book", id="1")) == "Where?"
        assert task_answer(await send(client, "Oslo", task_id=task.id)) == "Booked."
        assert await completion_text(chats[1], "book", assistant("Where?"), "Oslo") == "Booked."
    assert len(model.heard) == 4
