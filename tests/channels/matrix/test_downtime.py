"""What people on Matrix get after the bot's downtime, and when the bot can't read or do everything."""

import re

import pytest

from channels.base import Post
from channels.matrix import render
from tests.support.real.bot import model_config
from tests.support.real.gateway import gateway_to
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # The first run installs Synapse.


@pytest.fixture
async def gateway(synapse):
    async with gateway_to(synapse) as running:
        yield running


@pytest.fixture
def start(bot, synapse, team, model, gateway):
    async def start(**sections):
        await synapse.lift_limit(team.hand)
        matrix = team.config["matrix"] | {"homeserver": gateway.url, "messages_per_second": 50}
        bot.configure(**model_config(model) | team.config | {"matrix": matrix} | sections)
        await bot.start()

    return start


async def test_after_downtime_every_dm_and_mention_is_answered(start, bot, team, gateway):
    ana, ben, refusals = team.ana, team.ben, [(429, {"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 100})]
    await start()
    quiet, direct = await ana.open_room(ben), await ana.open_room(direct=True)
    await until(lambda: list(ana.client.device_store.active_user_devices(ana.bot_id)))
    await bot.end()

    await ana.say(direct, "in a DM")
    await ana.mention(quiet, "in a room")
    await ana.mention(quiet, "in a thread", await ana.say(quiet, "the disk is full"))
    new_direct = await ben.open_room(direct=True, encrypted=False, wait=False)
    await ben.say(new_direct, "in a new DM")
    gateway.intercept = lambda path, _: path.endswith("/join") and refusals and refusals.pop()

    await bot.start()
    await until(lambda: ana.finals(direct) and len(ana.finals(quiet)) == 2 and ben.finals(new_direct))
    await bot.settled()
    answers = [*ana.finals(direct), *sorted(ana.finals(quiet), key=len), *ben.finals(new_direct)]
    assert [each.rpartition(": ")[2] for each in answers] == ["in a DM", "in a room", "in a thread", "in a new DM"]
    assert not refusals


async def test_what_is_over_a_day_old_gets_a_notice_and_is_not_acted_on(start, bot, team, model, gateway):
    def two_days_earlier(body):
        return re.sub(rb'("origin_server_ts":)(\d+)', lambda at: b"%s%d" % (at[1], int(at[2]) - 2 * 86400_000), body)

    ana = team.ana
    await start()
    room, direct = await ana.open_room(team.ben, encrypted=False), await ana.open_room(direct=True)
    await until(lambda: list(ana.client.device_store.active_user_devices(ana.bot_id)))
    await bot.end()
    await ana.say(room, "chatter")
    await ana.mention(room, "restart production")
    await ana.say(direct, "delete the branch")

    gateway.rewrite = two_days_earlier
    await bot.start()
    await until(lambda: ana.finals(room) and ana.finals(direct))
    await bot.settled()
    assert ["too old" in each for each in (*ana.finals(room), *ana.finals(direct))] == [True, True] and not model.heard


async def test_the_model_and_the_thread_are_told_how_much_of_a_long_thread_is_left_out(start, team, model):
    ana = team.ana
    await start()
    room = await ana.open_room(team.ben, encrypted=False, name="Operations", topic="Pager duty")
    root = await ana.say(room, "the disk is full")
    for number in range(103):
        await ana.say(room, f"note {number}.", root)
    await ana.mention(room, "sum up", root)
    await until(lambda: len(ana.finals(room, root)) == 2)
    heard = " ".join(str(each["content"]) for each in model.heard[0].messages)
    assert (
        "3 of this thread's earlier messages are missing" in heard and "Operations" in heard and "Pager duty" in heard
    )
    assert "the disk is full" in heard and "note 3." in heard and "note 2." not in heard
    assert any("left out its oldest replies (3)" in each for each in ana.finals(room, root))


async def test_a_refused_job_command_is_answered_privately(start, team, bot):
    ana, ben = team.ana, team.ben
    room = await ana.open_room(ben, encrypted=False, wait=False)
    await start(jobs={"digest": {"cron": "0 9 1 1 *", "prompt": "Go.", "deliver_to": f"matrix:{room}"}})
    await until(lambda: ana.bot_id in ana.members(room))
    await ana.mention(room, "!jobs run digest")
    [direct] = await until(lambda: list(ana.client.invited_rooms))
    await bot.settled()
    assert bot.query("SELECT private_to FROM posts") == [(f"matrix:{ana.id}",)]
    assert direct != room and not ana.posts(room)


def test_code_keeps_the_word_that_pings_a_room_and_prose_does_not():
    sent = render.message_content(Post("marker", "!room", "", "reply", "Tell @room about `@room`."))
    assert sent["formatted_body"].count("@room") == 1 and "<code>@room</code>" in sent["formatted_body"]
    assert "@room" not in sent["body"]
