"""Matrix, on a real Synapse."""

import base64
import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.support.fakes.model import Say, Use
from tests.support.real.bot import model_config
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # The first run installs Synapse.


@pytest.fixture
async def start(bot, team, model):
    async def start(**sections):
        bot.configure(**model_config(model) | team.config | sections)
        await bot.start()

    return start


async def keys_of(synapse, team):
    hand = team.hand.user_id
    keys = await synapse.call(team.ana.account, "POST", "keys/query", {"device_keys": {hand: []}})
    return keys["master_keys"][hand], keys["self_signing_keys"][hand], keys["device_keys"][hand]


def verify(signed, signer):
    [(key_id, public)] = signer["keys"].items()
    bare = {name: value for name, value in signed.items() if name not in ("signatures", "unsigned")}
    signature = base64.b64decode(signed["signatures"][signer["user_id"]][key_id] + "==")
    canonical = json.dumps(bare, sort_keys=True, separators=(",", ":")).encode()
    Ed25519PublicKey.from_public_bytes(base64.b64decode(public + "=")).verify(signature, canonical)


async def test_the_device_is_cross_signed_and_outlives_a_restart(start, bot, synapse, team):
    await start()
    master, signer, devices = await keys_of(synapse, team)
    verify(signer, master)
    [device] = devices.values()
    verify(device, signer)

    await bot.restart()
    assert await keys_of(synapse, team) == (master, signer, devices)
    [credentials] = bot.folder.glob("data/matrix/*/credentials.json")
    assert credentials.stat().st_mode & 0o077 == 0


async def test_a_mention_while_down_is_found_behind_120_events_and_old_ones_are_not(start, bot, synapse, team, model):
    ana = team.ana
    room = await ana.open_room(wait=False)
    await synapse.call(team.hand, "POST", f"rooms/{room}/join", {})
    await ana.mention(room, "from before the first start")
    await start()
    await until(lambda: list(ana.client.device_store.active_user_devices(ana.bot_id)))
    await bot.end()
    await ana.mention(room, "while down")
    for number in range(120):
        await ana.say(room, f"chatter {number}")

    await bot.start()
    await bot.settled()
    assert await until(lambda: ana.finals(room)) == ["You said: Ana: while down"]
    assert len(model.heard) == 1
    assert bot.query("SELECT count(*), count(payload) FROM inbox") == [(121, 0)]


async def test_with_no_config_the_account_comes_from_the_environment_and_the_demo_says_what_it_is(bot, team):
    bot.env |= {f"MATRIX_{key.upper()}": value for key, value in team.config["matrix"].items()}
    bot.env["THREADHAND_USERS"] = f"matrix:{team.ana.id}"
    await bot.start()
    room = await team.ana.open_room()
    await team.ana.mention(room, "hello")
    assert "save_note" in (await until(lambda: team.ana.prompt(room))).text
    assert team.ana.posts(room)[0].footer.endswith("demo (a script, not a real model)")


async def test_a_reaction_while_down_is_honoured(start, bot, team, model):
    model.answers(Say(Use("current_time")), Say("Done."))
    await start(rules=[{"action": "ask"}])
    room = await team.ana.open_room()
    await team.ana.mention(room, "time?")
    prompt = await until(lambda: team.ana.prompt(room))
    await bot.end()
    await team.ana.react(prompt, "✅\ufe0f")

    await bot.start()
    await until(lambda: "Done." in team.ana.finals(room) and prompt.footer == "Approved by Ana.")
    assert len(team.ana.posts(room)) == 2


async def test_a_send_that_was_never_recorded_is_not_made_twice(start, bot, team):
    await start()
    room = await team.ana.open_room()
    await team.ana.mention(room, "hello")
    await until(lambda: team.ana.finals(room))
    await bot.settled()
    await bot.end()
    bot.query("UPDATE parts SET ref = NULL")
    bot.query("UPDATE posts SET shown = 0")

    await bot.start()
    await bot.settled()
    assert bot.query("SELECT ref FROM parts") == [(post.id,) for post in team.ana.posts(room)]


async def test_a_dm_needs_no_mention_even_before_the_bot_has_joined(start, bot, team, model):
    await start()
    await bot.end()
    dm = await team.ana.open_room(direct=True, wait=False)
    await team.ana.say(dm, "first")
    await bot.start()
    await until(lambda: team.ana.finals(dm))
    await bot.restart()
    await team.ana.say(dm, "second")
    await until(lambda: team.ana.finals(dm, thread=None) == ["You said: Ana: first", "You said: Ana: second"])
    assert model.heard[-1].said == "Ana: first\nAna: second"


async def test_what_is_not_a_request_starts_nothing_and_blocks_nothing(start, bot, synapse, team, model):
    await start()
    ana, mentions = team.ana, {"m.mentions": {"user_ids": [team.hand.user_id]}}
    room = await ana.open_room()
    plain = await ana.say(room, "two members do not make a DM")
    edit = {
        "m.relates_to": {"rel_type": "m.replace", "event_id": plain},
        "m.new_content": {"msgtype": "m.text", "body": "x"},
    }
    await ana.say(room, "* an edit", **edit, **mentions)
    await ana.say(room, "a bot's notice", msgtype="m.notice", **mentions)
    await ana.send(room, {"msgtype": "m.text", "body": {"not": "text"}, **mentions})
    await ana.send(room, {"msgtype": "m.text", "body": "x", "m.mentions": 7})
    raw = {
        "m.room.message": {"msgtype": "m.text", "body": "in the clear", **mentions},
        "m.room.encrypted": {"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": 1},
        "m.reaction": {"m.relates_to": "nothing"},
    }
    for kind, content in raw.items():
        await synapse.call(ana.account, "PUT", f"rooms/{room}/send/{kind}/{kind}", content)
    await ana.send(room, {"m.relates_to": {"key": "✅", "event_id": "$" + "a" * 20_000}}, "m.reaction")
    await ana.mention(room, "at last")

    await until(lambda: ana.finals(room))
    await bot.settled()
    assert [heard.said for heard in model.heard] == ["Ana: at last"]
    assert "skipped a malformed Matrix event" in bot.log


async def test_only_an_allowed_person_can_invite_and_earlier_mentions_are_left_alone(start, bot, team, model):
    await start(access={"users": [f"matrix:{team.ana.id}"]})
    ana, ben = team.ana, team.ben
    await ben.client.room_create(invite=[team.hand.user_id])
    await until(lambda: "declined a Matrix invite" in bot.log)

    room = (await ana.client.room_create(invite=[ben.id])).room_id
    await ben.client.join(room)
    await until(lambda: len(ana.members(room)) == len(ben.members(room)) == 2)
    await ana.mention(room, "before the invite")
    await ana.client.room_invite(room, team.hand.user_id)
    await ben.mention(room, "from someone who is not allowed")
    await ana.mention(room, "hello")
    await until(lambda: ana.finals(room))
    await bot.settled()
    assert [heard.said for heard in model.heard] == ["Ana: hello"]
    assert not ben.client.invited_rooms


async def test_18000_cjk_characters_arrive_in_an_encrypted_room_and_ping_nobody(start, team, model):
    text = "".join(chr(0x4E00 + number) for number in range(18_000))
    model.answers(Say(text, " @room"))
    await start()
    room = await team.ana.open_room()
    await team.ana.mention(room, "write")
    await until(lambda: "".join(team.ana.finals(room)).endswith("room"))
    assert "".join(team.ana.finals(room)).replace(" ", "") == f"{text}@\u2060room"
    assert all(post.content["m.mentions"] == {} for post in team.ana.posts(room))


async def test_more_answers_than_the_limit_allows_all_arrive_once(start, bot, team):
    await start()
    room = await team.ana.open_room(encrypted=False)
    for number in range(13):
        await team.ana.mention(room, f"question {number}")
    await until(lambda: len(team.ana.finals(room)) == 13)
    await bot.settled()
    assert sorted(team.ana.finals(room)) == sorted(f"You said: Ana: question {number}" for number in range(13))


@pytest.mark.parametrize("loss", ["token", "store"])
async def test_after_losing_its_token_or_its_store_it_comes_back_as_a_signed_new_device(
    loss, start, bot, synapse, team
):
    await start()
    room = await team.ana.open_room()
    master, signer, before = await keys_of(synapse, team)
    if loss == "token":
        await synapse.call(team.hand, "POST", "logout/all", {})
    else:
        await bot.end()
        next(bot.folder.glob("data/matrix/*/*.db")).unlink()
        await bot.start()

    await until(lambda: bot.log.count("Matrix is connected") == 2)
    same_master, _, after = await keys_of(synapse, team)
    [new] = after.keys() - before.keys()
    verify(after[new], signer)
    assert same_master == master
    await until(lambda: new in team.ana.client.device_store[team.hand.user_id])
    await team.ana.mention(room, "still there?")
    assert await until(lambda: team.ana.finals(room)) == ["You said: Ana: still there?"]


async def test_with_an_access_token_another_identity_is_left_in_place(start, bot, synapse, team):
    await start()
    master, *_ = await keys_of(synapse, team)
    await bot.end()
    shutil.rmtree(bot.folder / "data")

    await start(matrix={"homeserver": synapse.url, "user_id": team.hand.user_id, "access_token": team.hand.token})
    assert "has an identity from another client" in bot.log
    assert (await keys_of(synapse, team))[0] == master
    await synapse.call(team.hand, "POST", "logout/all", {})
    await until(lambda: "set a new matrix.access_token" in bot.log)
