"""Matrix encryption keys, on a real Synapse and against matrix-js-sdk."""

import asyncio
import json
import secrets
import shutil
import signal
import time
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from tests.support.fakes.model import Say
from tests.support.real.bot import model_config
from tests.support.real.gateway import gateway_to
from tests.support.real.js_client import JsError, js_client
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # The first run installs Synapse and matrix-js-sdk.

UNSIGNED = "the Matrix device is not cross-signed"
RESET = ("matrix", "reset-identity")


@pytest.fixture
async def proxy(synapse):
    async with gateway_to(synapse) as gateway:
        yield gateway


@pytest.fixture
async def hand(synapse):
    return await synapse.register("Hand")


@pytest.fixture
async def online(synapse, hand, tmp_path):
    """Brings an account, or a new person of this name, online in matrix-js-sdk."""
    async with AsyncExitStack() as stack:

        async def online(who, server=synapse, **options):
            account = await synapse.register(who) if isinstance(who, str) else who
            return await stack.enter_async_context(js_client(server, account, hand.user_id, tmp_path, **options))

        yield online


@pytest.fixture
def configure(bot, synapse, hand, model):
    def configure(**changes):
        matrix = {"homeserver": synapse.url, "user_id": hand.user_id, "password": hand.password} | changes
        matrix = {key: value for key, value in matrix.items() if value is not None}
        bot.configure(**model_config(model), matrix=matrix, access={"users": ["matrix:*:localhost"]})

    return configure


@pytest.fixture
def start(bot, configure):
    async def start(**changes):
        await bot.end()
        configure(**changes)
        await bot.start()

    return start


async def keys_of(synapse, account):
    keys = await synapse.call(account, "POST", "keys/query", {"device_keys": {account.user_id: []}})
    return keys["master_keys"][account.user_id]["keys"], keys["device_keys"][account.user_id]


async def another_device(synapse, account):
    login = {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": account.user_id}}
    made = await synapse.call(None, "POST", "login", login | {"password": account.password})
    return replace(account, token=made["access_token"], device_id=made["device_id"])


def device_of(bot):
    [credentials] = bot.folder.glob("data/matrix/*/credentials.json")
    return json.loads(credentials.read_text())["device_id"]


async def wait_for_bot_device(person, bot, signed=True):
    """Wait until the person's client has the bot's present device."""

    async def known():
        return (await person.devices(person.bot_id)).get(device_of(bot)) is signed

    await until(known)


async def converse(person, bot, room=None):
    """A question gets an answer that decrypts and has no shield."""
    room, word = room or await person.open_room(), secrets.token_hex(4)
    await wait_for_bot_device(person, bot)
    question = await person.mention(room, word)
    await person.sees(room, word, thread=question)
    last = (await person.events(room))[-1]
    assert (last.encrypted, last.failure, last.shield) == (True, None, None)
    return room


async def test_a_client_that_trusts_only_signed_devices_holds_a_streamed_conversation(start, bot, online, model):
    more = asyncio.Event()
    model.answers(Say("The first half ", more, "and the second."), Say("A follow-up answer."))
    await start()
    ana = await online("Ana")
    room = await ana.open_room()
    await wait_for_bot_device(ana, bot)

    thread = await ana.mention(room, "a question")
    await ana.sees(room, "The first half", thread)
    more.set()
    await ana.sees(room, "The first half and the second.", thread)
    await ana.say(room, "and then?", thread)
    await ana.sees(room, "A follow-up answer.", thread)

    await bot.settled()
    assert model.heard[-1].said == "Ana: a question\nAna: and then?"
    events = [event for event in await ana.events(room) if event.type != "m.reaction"]
    assert {(event.encrypted, event.failure, event.shield) for event in events} == {(True, None, None)}
    assert any(event.relation["rel_type"] == "m.replace" for event in events)
    assert len(await ana.posts(room)) == 2


async def test_an_unsigned_bot_is_shut_out_by_such_a_client_and_names_both_remedies(
    start, bot, synapse, hand, online, model
):
    await online(hand)
    identity, _ = await keys_of(synapse, hand)
    await start()
    [warning] = [line for line in bot.log.splitlines() if UNSIGNED in line]
    assert "matrix.recovery_key" in warning and "threadhand matrix reset-identity" in warning
    assert (await keys_of(synapse, hand))[0] == identity

    ana, ben = await online("Ana"), await online("Ben", signed_only=False)
    room = await ana.open_room(ben)
    await wait_for_bot_device(ana, bot, signed=False)
    await wait_for_bot_device(ben, bot, signed=False)
    await ana.mention(room, "from the strict client")
    await ben.mention(room, "from the lenient client")
    await ben.sees(room, "from the lenient client")

    async def refused():
        return {event.failure for event in await ana.events(room)} == {"UNSIGNED_SENDER_DEVICE"}

    await until(refused)
    await bot.settled()
    assert [heard.said for heard in model.heard] == ["Ben: from the lenient client"]
    assert {event.shield for event in await ben.events(room)} == {"UNSIGNED_DEVICE"}


async def test_the_js_client_passes_an_encrypted_attachment_to_another(synapse, online):
    ana, ben = await online("Ana"), await online("Ben")
    room, data = await ana.open_room(ben, with_bot=False), secrets.token_bytes(300_000)
    await until(lambda: ana.devices(ben.id))
    await until(lambda: ben.devices(ana.id))
    await ana.send_file(room, "noise.bin", data)

    content = await ben.sees(room, "noise.bin", sender=ana.id)
    assert await ben.download(content) == data
    url = f"{synapse.url}/_matrix/client/v1/media/download/{content['file']['url'].removeprefix('mxc://')}"
    async with synapse.http.get(url, headers={"Authorization": f"Bearer {ben.account.token}"}) as stored:
        sealed = await stored.read()
    assert len(sealed) == len(data) and sealed != data
    with pytest.raises(JsError, match="does not match its hash"):
        await ben.download({"file": content["file"] | {"hashes": {"sha256": "other"}}})


async def test_a_recovery_key_signs_the_device_with_the_existing_identity_and_is_needed_once(
    start, bot, synapse, hand, online
):
    recovery_key = await (await online(hand)).set_up_recovery()
    identity, _ = await keys_of(synapse, hand)
    await start(recovery_key=recovery_key)
    ana = await online("Ana")
    room = await converse(ana, bot)

    await start()
    await converse(ana, bot, room)
    assert (await keys_of(synapse, hand))[0] == identity
    assert UNSIGNED not in bot.log and recovery_key not in bot.log


async def test_a_recovery_key_that_does_not_work_gives_its_cause_and_the_bot_runs(start, bot, synapse, hand, online):
    async def cause(recovery_key):
        earlier = len(bot.log)
        await start(recovery_key=recovery_key)
        [warning] = [line for line in bot.log[earlier:].splitlines() if UNSIGNED in line]
        assert "reset-identity" in warning and recovery_key not in bot.log
        return warning

    element, ana = await online(hand), await online("Ana", signed_only=False)
    foreign_key = await ana.set_up_recovery()
    identity, _ = await keys_of(synapse, hand)
    assert "secret storage is not set up" in await cause(foreign_key)

    right = await element.set_up_recovery()
    assert "does not open the account's secret storage" in await cause(foreign_key)
    assert "is mistyped" in await cause(right[:-1] + ("a" if right[-1] != "a" else "b"))
    assert "is mistyped" in await cause("my pass phrase, 100% wrong")

    path = f"user/{hand.user_id}/account_data/m.cross_signing.self_signing"
    await synapse.call(hand, "PUT", path, {"encrypted": {"key": {"iv": 7}}})
    assert "secret storage is damaged" in await cause(right)
    # A sound secret under a key that opens it, but of another identity.
    await synapse.call(hand, "PUT", path, await synapse.call(ana.account, "GET", path.replace(hand.user_id, ana.id)))
    assert "has since been replaced" in await cause(foreign_key)

    assert (await keys_of(synapse, hand))[0] == identity
    room = await ana.open_room()
    await wait_for_bot_device(ana, bot, signed=False)
    await ana.mention(room, "still there?")
    await ana.sees(room, "still there?")


async def test_keys_that_the_homeserver_puts_in_place_of_the_bots_are_not_signed(start, bot, hand, proxy):
    forged = {"user_id": hand.user_id, "device_id": hand.device_id, "keys": {f"ed25519:{hand.device_id}": "forged"}}

    def forge(path, _):
        if path.endswith("/keys/query") and any(earlier.endswith("/keys/upload") for earlier in proxy.paths):
            return 200, {"device_keys": {hand.user_id: {hand.device_id: forged}}, "failures": {}}
        return None

    proxy.intercept = forge
    await start(homeserver=proxy.url, access_token=hand.token)
    assert "keys for this device that are not the bot's" in bot.log
    assert not [path for path in proxy.paths if path.endswith("/signatures/upload")]


async def test_a_reset_replaces_another_identity_only_when_confirmed_and_with_the_password(
    start, configure, bot, synapse, hand, online
):
    async def refusal(*options, stdin=""):
        done = await bot.run(*RESET, *options, stdin=stdin)
        assert done.returncode and "Traceback" not in done.stderr
        assert (await keys_of(synapse, hand))[0] == identity
        return done.stdout + done.stderr

    await online(hand)
    identity, _ = await keys_of(synapse, hand)
    assert "Matrix is not configured" in await refusal("--yes")
    await start()
    assert "the bot is running: stop it" in await refusal("--yes")
    await bot.end()
    assert "can't be undone" in await refusal(stdin="n\n")
    assert "Replace it?" in await refusal()
    configure(password="not the password")
    assert "did not accept matrix.password" in await refusal("--yes")
    configure(password=None, access_token="expired-token")
    assert "set matrix.password" in await refusal("--yes")

    configure()
    done = await bot.run(*RESET, stdin="y\n")
    assert (done.returncode, done.stderr) == (0, "") and "Start the bot" in done.stdout
    own, _ = await keys_of(synapse, hand)
    assert own != identity
    assert "Nothing was changed" in (await bot.run(*RESET, "--yes")).stdout
    await start()
    await converse(await online("Ana"), bot)
    assert (await keys_of(synapse, hand))[0] == own


@pytest.mark.parametrize(
    ("stage", "params", "advice"),
    [
        ("m.oauth", {"url": "https://auth.invalid/reset"}, "approval in a browser: open https://auth.invalid/reset"),
        ("m.login.sso", {}, "asks for m.login.sso, which this command can't give"),
    ],
    ids=["oauth", "sso"],
)
async def test_a_reset_that_needs_a_browser_says_what_to_do(stage, params, advice, configure, bot, hand, proxy):
    challenge = {"session": "one", "flows": [{"stages": [stage]}], "params": {stage: params}}
    proxy.intercept = lambda path, _: (401, challenge) if path.endswith("/device_signing/upload") else None
    configure(homeserver=proxy.url, password=None, access_token=hand.token)
    done = await bot.run(*RESET, "--yes")
    assert done.returncode == 2 and advice in done.stderr

    proxy.intercept = lambda *_: None  # As after the approval.
    assert "has a new identity" in (await bot.run(*RESET, "--yes")).stdout


async def test_after_losing_the_whole_folder_a_reset_brings_the_conversation_back(start, bot, online):
    await start()
    ana = await online("Ana")
    room = await converse(ana, bot)
    await bot.settled()
    await bot.end()
    shutil.rmtree(bot.folder / "data/matrix")
    await start()
    assert "reset-identity" in bot.log
    await wait_for_bot_device(ana, bot, signed=False)
    await bot.end()

    assert (await bot.run(*RESET, "--yes")).returncode == 0
    await start()
    await converse(ana, bot, room)
    assert bot.log.count(UNSIGNED) == 1


async def test_a_configured_token_whose_keys_are_lost_costs_one_new_device_and_not_one_a_start(start, bot, hand):
    await start(access_token=hand.token)
    await bot.end()
    next(bot.folder.glob("data/matrix/*/*.db")).unlink()
    await bot.start()
    new = device_of(bot)
    await bot.restart()
    assert device_of(bot) == new != hand.device_id


@pytest.mark.parametrize("key_comes", ["while running", "while down", "after a restart"])
async def test_a_message_whose_key_is_late_is_answered_once(key_comes, start, bot, synapse, online, proxy, model):
    late = []

    def hold_back(path, body):
        if "/sendToDevice/m.room.encrypted/" in path:
            late.append((path, json.loads(body)))
            return 200, {}
        return None

    await start()
    ana, ben = await online("Ana", server=proxy), await online("Ben")
    room = await ana.open_room()
    await wait_for_bot_device(ana, bot)
    proxy.intercept = hold_back
    await ana.mention(room, "the key is late")
    other_room = await converse(ben, bot)  # So the bot has been past Ana's message.
    await bot.settled()
    assert late and len(model.heard) == 1

    if key_comes != "while running":
        await bot.end()
    if key_comes == "after a restart":
        await bot.start()
    for path, body in late:
        await synapse.call(ana.account, "PUT", path, body)
    if key_comes == "while down":
        await bot.start()
    await ana.sees(room, "You said: Ana: the key is late")

    await bot.settled()
    await bot.restart()
    await converse(ben, bot, other_room)
    assert [heard.said for heard in model.heard].count("Ana: the key is late") == 1
    assert len(await ana.posts(room)) == 1


@pytest.mark.parametrize("claimed", ["while running", "while down"])
async def test_one_time_keys_that_were_all_claimed_are_refilled(claimed, start, bot, synapse, hand, online):
    async def left():
        return (await synapse.call(hand, "POST", "keys/upload", {}))["one_time_key_counts"]["signed_curve25519"]

    async def refilled():
        return await left() == stock

    await start(access_token=hand.token)
    ben, stock = await synapse.register("Ben"), await left()
    if claimed == "while down":
        await bot.end()
    else:
        bot.process.send_signal(signal.SIGSTOP)  # Or it might refill before the count is down to zero.
    claim = {"one_time_keys": {hand.user_id: {hand.device_id: "signed_curve25519"}}}
    for _ in range(stock):
        await synapse.call(ben, "POST", "keys/claim", claim)
    assert stock and await left() == 0
    if claimed == "while down":
        await bot.start()
    else:
        bot.process.send_signal(signal.SIGCONT)

    ana = await online("Ana")
    room = await ana.open_room()
    await until(refilled)
    await converse(ana, bot, room)


async def test_a_revoked_token_without_a_password_causes_no_storm_and_a_new_one_loses_no_answer(
    start, bot, synapse, hand, online, proxy, model
):
    revoked = asyncio.Event()
    model.answers(Say(revoked, "The answer that had to wait."))
    await start(homeserver=proxy.url, password=None, access_token=hand.token, streaming="off")
    ana = await online("Ana", signed_only=False)
    room = await ana.open_room()
    await wait_for_bot_device(ana, bot)
    await ana.mention(room, "hello")
    await until(lambda: model.heard)

    proxy.paths.clear()
    await synapse.call(hand, "POST", "logout", {})
    await ana.ask("create_room", invite=[hand.user_id], direct=False)  # Ends the sync that is under way.
    await until(lambda: "set a new matrix.access_token" in bot.log)
    assert len(proxy.paths) < 20, proxy.paths

    # The answer waits ten seconds for a connection, in which a storm would show.
    proxy.paths.clear()
    revoked.set()
    began = time.monotonic()
    await until(lambda: "Matrix is not connected: the access token" in bot.log)
    assert len(proxy.paths) < 10 + time.monotonic() - began
    assert not await bot.is_ready()

    await start(password=None, access_token=(await another_device(synapse, hand)).token)
    await ana.sees(room, "The answer that had to wait.")


async def test_a_device_added_while_the_bot_was_down_reads_its_next_message(start, bot, synapse, online):
    await start()
    ana = await online("Ana")
    room = await converse(ana, bot)
    await bot.settled()
    await bot.end()

    phone = await online(await another_device(synapse, ana.account), signed_only=False, cross_sign=False)

    async def published():
        return phone.account.device_id in (await keys_of(synapse, ana.account))[1]

    await until(published)
    # From the old device, so that only the device list can tell the bot of the new one.
    await ana.mention(room, "for both devices")
    await bot.start()
    await phone.sees(room, "You said: Ana: for both devices")
    await ana.sees(room, "You said: Ana: for both devices")


async def test_a_token_copied_from_another_client_leaves_that_clients_keys_alone(configure, bot, synapse, hand, online):
    await online(hand)
    before = await keys_of(synapse, hand)
    configure(password=None, access_token=hand.token)
    await bot.start(ready=False)
    await until(lambda: "or are in another client: set a new matrix.access_token" in bot.log)
    assert await keys_of(synapse, hand) == before


async def test_after_a_restore_onto_an_empty_disk_all_new_messages_decrypt(start, bot, synapse, hand, online):
    await synapse.lift_limit(hand)
    await start()
    ana = await online("Ana")
    known_before = await converse(ana, bot)
    assert (await bot.run("backup", "backup.zip")).returncode == 0
    # Ben uses up a one-time key, and both share room keys that the backup lacks.
    ben = await online("Ben")
    known_since = [(ana, await converse(ana, bot)), (ben, await converse(ben, bot))]
    await bot.settled()
    await bot.end()

    old_device, key = device_of(bot), (bot.folder / "data/secret.key").read_bytes()
    shutil.rmtree(bot.folder / "data")
    (bot.folder / "data").mkdir()
    (bot.folder / "data/secret.key").write_bytes(key)
    assert (await bot.run("restore", "backup.zip")).returncode == 0
    await bot.start()
    for person, room in [(ana, known_before), *known_since, (ben, None)]:
        await converse(person, bot, room)
    assert (await keys_of(synapse, hand))[1].keys() == {device_of(bot)} != {old_device}
