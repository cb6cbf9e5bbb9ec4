"""`!stop all` among replicas."""

import asyncio

from tests.support.fakes.model import Say
from tests.support.waiting import until


async def test_turns_that_run_on_another_replica_stop(replica, slack, model, settled):
    model.answers(Say(asyncio.Event()))
    access = {"admins": ["slack:UBOSS"]}
    await replica(access=access, cluster={"turns": 0})
    await replica(access=access, worker=True)
    threads = [await slack.mention("think", channel=f"C{number}") for number in range(3)]
    await until(lambda: len(model.heard) == 3)
    await slack.mention("!stop all", user="UBOSS")
    await settled()
    assert [slack.finals(each) for each in threads] == [["Stopped by Boss."]] * 3
