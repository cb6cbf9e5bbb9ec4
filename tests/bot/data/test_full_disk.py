"""The kernel refuses the server's every write, to its log too."""

import resource

import aiohttp
import pytest

from tests.support.real.bot import model_config, slack_config
from tests.support.waiting import until

pytestmark = pytest.mark.unmigrated
ROUTE = {"verify": "bearer", "secret": "sesame", "prompt": "Look at {{ body.name }}.", "deliver_to": "slack:C2"}


async def test_a_full_disk_acknowledges_nothing_and_the_bot_goes_on_when_there_is_room(bot, slack, model):
    async def deliver():
        options = {"json": {"name": "disk"}, "headers": {"Authorization": "Bearer sesame"}}
        async with aiohttp.request("POST", f"{bot.url}/hooks/ci", **options) as response:
            return response.status

    bot.configure(
        **model_config(model), slack=slack_config(slack), webhooks={"ci": ROUTE}, access={"admins": ["slack:UBOSS"]}
    )
    await bot.start()
    soft, hard = resource.prlimit(bot.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(bot.process.pid, resource.RLIMIT_FSIZE, (0, hard))
    message = slack.add("hello", channel="DUANA")
    event = slack.envelope(message.wire() | {"channel": "DUANA", "channel_type": "im"})
    assert not await slack.courier.once("events_api", event)
    assert await deliver() == 503
    assert not model.heard and not await bot.is_ready()
    [warning] = await until(lambda: slack.dms("UBOSS"))
    assert "Disk needs attention" in warning.text and "is full" in warning.text

    resource.prlimit(bot.process.pid, resource.RLIMIT_FSIZE, (soft, hard))
    assert await slack.courier.once("events_api", event, attempt=1)
    assert await deliver() == 202
    await until(lambda: sum("You said" in text for text in slack.finals()) == 2)
    await until(lambda: any("Disk works again" in each.text for each in slack.dms("UBOSS")))
    await until(bot.is_ready)
    await bot.settled()
    assert sorted(post.channel for post in slack.posts() if "You said" in post.text) == ["C2", "DUANA"]
    assert bot.query("SELECT count(*) FROM turns") == [(2,)]
