import asyncio

import pytest

from agent.llm.limits.concurrency import PreemptedError
from tests.support.real.bot import model_config
from tests.support.waiting import until


@pytest.fixture
async def slots_of(replica, model):
    async def slots_of(count):
        config = model_config(model)
        config["upstreams"]["main"]["slots"] = count
        apps = [await replica(worker=True, slack=None, **config) for _ in range(2)]
        return apps, [app.runtime.core.agents.models.upstreams["main"].slots for app in apps]

    return slots_of


async def test_people_go_first_and_then_whoever_has_the_fewest_on_any_replica(slots_of, sql):
    (_, slots), order, releases = await slots_of(2), [], asyncio.Semaphore(0)

    async def call(number, owner):
        async with slots[number % 2].hold(owner, background=owner == "job"):
            order.append(owner)
            await releases.acquire()

    tasks = []
    for number, owner in enumerate(["ana", "ana", "job", "ana", "ben", "ben", "cy"]):
        tasks.append(asyncio.create_task(call(number, owner)))
        await until(lambda: len(sql("SELECT 1 FROM claims")) == len(tasks))
    for served in range(3, 10):
        releases.release()
        await until(lambda served=served: len(order) == min(served, 7))
    assert order == ["ana", "ana", "ben", "ana", "ben", "cy", "job"]
    await until(lambda: not sql("SELECT 1 FROM claims"))


async def test_background_work_leaves_a_quarter_free_and_a_chore_yields_to_a_person_elsewhere(slots_of):
    _, (here, there) = await slots_of(4)

    async def call(slots, **kind):
        async with slots.hold("ana", **kind):
            await asyncio.Future()

    tasks = [asyncio.create_task(call(here, background=True, yields=True)) for _ in range(4)]
    await until(lambda: (here.in_use, here.waiting) == (3, 1))
    tasks += [asyncio.create_task(call(there, background=False)) for _ in range(2)]
    await until(lambda: there.in_use == 2)
    assert [type(each.exception()) for each in tasks if each.done()] == [PreemptedError] and here.in_use == 2
    for task in tasks:
        task.cancel()


async def test_a_slot_of_a_replica_that_has_gone_is_free_again(slots_of):
    (first, _), (here, there) = await slots_of(1)
    async with here.hold("ana", background=False):
        await first.stop()
        async with there.hold("ben", background=False):
            assert there.in_use == 1


async def test_a_replica_keeps_to_a_limit_that_a_429_has_lowered(slots_of, monkeypatch):
    monkeypatch.setattr("agent.llm.limits.concurrency.LOWERED_SECONDS", 3600)
    _, (here, _) = await slots_of(8)

    async def call():
        async with here.hold("ben", background=False):
            return here.in_use

    async with here.hold("ana", background=False):
        async with here.hold("ana", background=False):
            assert here.lower_limit()
        waiting = asyncio.create_task(call())
        await until(lambda: here.waiting)
    assert await waiting == 1
