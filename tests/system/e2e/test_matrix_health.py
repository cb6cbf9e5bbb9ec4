"""An admin on Matrix hears of a homeserver's outage once it is over."""

import pytest

from tests.support.real.bot import model_config
from tests.support.real.gateway import gateway_to
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # The first run installs Synapse.


async def test_a_homeserver_that_answers_only_errors_fails_readiness_and_is_told_afterwards(bot, team, synapse, model):
    async def not_ready():
        return not await bot.is_ready()

    await synapse.lift_limit(team.hand)
    async with gateway_to(synapse) as gateway:
        matrix = team.config["matrix"] | {"homeserver": gateway.url}
        access = team.config["access"] | {"admins": [f"matrix:{team.ana.id}"]}
        bot.configure(**model_config(model), matrix=matrix, access=access)
        await bot.start()
        dm = await team.ana.open_room(direct=True)
        await team.ana.say(dm, "hello")
        await until(lambda: team.ana.finals(dm))

        gateway.intercept = lambda *_: (503, {})
        await team.ana.say(dm, "this ends the long poll")
        await until(not_ready)
        await until(lambda: "Matrix needs attention" in bot.log, 180)
        gateway.intercept = lambda *_: None
        await until(lambda: "Matrix works again" in str(team.ana.finals(dm)), 180)
        assert "Matrix needs attention" in str(team.ana.finals(dm)) and await bot.is_ready()
