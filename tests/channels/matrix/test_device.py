"""What nio would misread, on a real Synapse. Each test takes the bot's connection through its syncs by hand."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest

from agent.net.proxies import http_session
from channels.base import Post
from channels.matrix import account_checks
from channels.matrix.api import MatrixApi
from channels.matrix.connection import connect
from channels.matrix.settings import MatrixSettings
from tests.support.fakes.inbox import FakeInbox
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # The first run installs Synapse.


@pytest.fixture
def inbox():
    return FakeInbox()


@pytest.fixture
def online(team, inbox, tmp_path):
    async def follow(connection):
        while True:
            await connection.syncer.sync_once()

    @asynccontextmanager
    async def online():
        async with connect(
            MatrixSettings(**team.config["matrix"]), tmp_path / "hand", inbox, http_session
        ) as connection:
            await connection.syncer.sync_once()
            following = asyncio.create_task(follow(connection))
            try:
                yield connection
            finally:
                following.cancel()
                await asyncio.wait([following])

    return online


async def redact_state(synapse, account, room, kind, key=""):
    state = await synapse.call(account, "GET", f"rooms/{room}/state")
    [event_id] = [each["event_id"] for each in state if (each["type"], each["state_key"]) == (kind, key)]
    await synapse.call(account, "PUT", f"rooms/{room}/redact/{quote(event_id)}/{kind}", {})


@pytest.mark.parametrize("how", ["redacted", "odd"])
async def test_a_third_person_ends_a_dm_whatever_became_of_their_joining(online, synapse, team, inbox, how):
    ana, ben = team.ana, team.ben
    async with online():
        room = await ana.open_room(ben, direct=True, encrypted=False)
    if how == "redacted":
        await redact_state(synapse, ana.account, room, "m.room.member", ben.id)
    else:
        joining = {"membership": "join", "reason": 7}
        await synapse.call(ben.account, "PUT", f"rooms/{room}/state/m.room.member/{ben.id}", joining)
    async with online() as connection:
        assert ben.id in connection.device.room(room).users
        assert not connection.direct_rooms.is_direct(room, ana.id)


async def test_a_room_stays_encrypted_although_that_setting_was_redacted(online, synapse, team):
    room = await team.ana.open_room(wait=False)
    await redact_state(synapse, team.ana.account, room, "m.room.encryption")
    async with online() as connection:
        await until(lambda: connection.device.room(room))
        sent = await connection.sender.create(Post("marker", room, "", "reply", "A secret."))
        assert (await connection.reader.fetch(room, sent))["type"] == "m.room.encrypted"


async def test_a_message_that_names_no_sending_device_is_read_and_is_still_only_its_authors(
    online, synapse, team, inbox
):
    ana, ben = team.ana, team.ben
    async with online():
        room = await ana.open_room(ben)
        await until(lambda: list(ana.client.device_store.active_user_devices(ana.bot_id)))
        await ana.say(room, "with a device")
        for person, text in ((ben, "passed on by another"), (ana, "without")):
            _, content = ana.client.encrypt(room, "m.room.message", {"msgtype": "m.text", "body": text})
            del content["sender_key"], content["device_id"]
            await synapse.call(person.account, "PUT", f"rooms/{room}/send/m.room.encrypted/bare", content)
        await until(lambda: len(inbox.messages()) > 1)
    assert [message.text for message in inbox.messages()] == ["with a device", "without"]


async def test_a_garbled_message_to_the_device_costs_no_other_key_and_no_room(online, synapse, team, inbox):
    ana = team.ana
    async with online() as connection:
        room = await ana.open_room()
        await until(lambda: list(ana.client.device_store.active_user_devices(ana.bot_id)))
        [key] = [key for name, key in connection.device.public_keys().items() if name.startswith("curve25519")]
    ciphertext = {key: {"type": 1, "body": "AAAA"}}
    garbled = {"algorithm": "m.olm.v1.curve25519-aes-sha2", "sender_key": key, "ciphertext": ciphertext}
    await synapse.call(
        ana.account, "PUT", "sendToDevice/m.room.encrypted/1", {"messages": {ana.bot_id: {"*": garbled}}}
    )
    await ana.say(room, "hello")
    async with online() as connection:
        assert connection.device.room(room)
        assert [message.text for message in inbox.messages()] == ["hello"]


async def test_the_doctor_takes_a_token_with_a_line_break_as_the_bot_does(synapse, team, tmp_path):
    settings = MatrixSettings(**team.config["matrix"], access_token=f"{team.hand.token}\n")
    assert await account_checks.borrow_login(MatrixApi(synapse.url, synapse.http), settings, tmp_path)
