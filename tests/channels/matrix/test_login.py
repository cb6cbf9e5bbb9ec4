"""Finding the homeserver, staying logged in, and saying so truthfully. The channel runs against a real Synapse."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from agent.net.proxies import http_session
from channels.base import Decision, Post, Unreachable
from channels.matrix.channel import MatrixChannel
from channels.matrix.credentials import account_folder, load_credentials
from channels.matrix.discovery import find_homeserver
from channels.matrix.settings import MatrixSettings
from tests.support.fakes.inbox import FakeInbox
from tests.support.fakes.serving import serving
from tests.support.real.gateway import gateway_to
from tests.support.real.matrix_user import MatrixUser
from tests.support.real.proxy import tinyproxy, use_proxy
from tests.support.real.synapse import synapse as start_synapse
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)  # The first run installs Synapse.


@pytest.fixture(scope="module")
async def synapse(tmp_path_factory):
    """Its refreshable tokens last two seconds."""
    many = {"per_second": 100, "burst_count": 100}
    limits = {"rc_login": {"address": many, "account": many}, "rc_message": many}
    async with start_synapse(
        tmp_path_factory.mktemp("synapse"), refreshable_access_token_lifetime="2s", **limits
    ) as it:
        yield it


@pytest.fixture
async def gateway(synapse):
    async with gateway_to(synapse) as running:
        yield running


class ChannelUnderTest:
    """The bot's channel, with its inbox and its folder."""

    def __init__(self, team, homeserver, folder):
        self.team, self.folder, self.inbox = team, folder, FakeInbox()
        self.settings = team.config["matrix"] | {"homeserver": homeserver}

    @property
    def saved(self):
        return load_credentials(account_folder(self.folder, MatrixSettings(**self.settings)))

    @asynccontextmanager
    async def online(self, **changes):
        settings = MatrixSettings(**self.settings | changes)
        self.channel = MatrixChannel(settings, self.folder, self.inbox, open_http=http_session)
        # Not on its own thread, because nio's stores must share one thread, and the people's stores are on this one.
        self.channel._loop = asyncio.get_running_loop()
        running = asyncio.create_task(self.channel._stay_connected())
        try:
            await until(lambda: not self.channel.problem)
            yield
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def known_to(self, person):
        await until(lambda: self.saved.device_id in person.client.device_store[person.bot_id])

    async def post(self, post):
        """Tries again as the publisher does, since a token can expire twice on a slow machine."""

        async def sent():
            try:
                return await self.channel.create(post)
            except Unreachable:
                return None

        return await until(sent)

    async def converse(self, person, room):
        """An encrypted message in each direction."""
        await self.known_to(person)
        question = await person.say(room, "hello")
        await until(lambda: question in [each.message for each in self.inbox.messages()])
        answer = await self.post(Post(question[1:9], room, "", "reply", "Hello."))
        await until(lambda: answer in person.seen)


@pytest.fixture
def hand(team, gateway, tmp_path, monkeypatch):
    monkeypatch.setattr("channels.matrix.sync.POLL_SECONDS", 1)
    return ChannelUnderTest(team, gateway.url, tmp_path / "matrix")


def count(gateway, name):
    return gateway.paths.count(f"/_matrix/client/v3/{name}")


def well_known(base_url):
    async def answer(_):
        body = json.dumps({"m.homeserver": {"base_url": base_url}})
        return web.Response(text=body, content_type="application/octet-stream")

    async def moved(_):
        raise web.HTTPFound("/files/client")

    async def home_page(_):
        return web.Response(text="<h1>Welcome</h1>", content_type="text/html")

    paths = {"/.well-known/matrix/client": moved, "/files/client": answer, "/{path:.*}": home_page}
    return serving([web.get(path, handler) for path, handler in paths.items()])


def test_a_servers_name_stands_for_its_https_address():
    settings = MatrixSettings(homeserver="example.org:8448", user_id="@hand:example.org", password="x")
    assert str(settings.homeserver) == "https://example.org:8448/"


async def test_a_homeserver_is_found_by_its_well_known_file_and_reached_through_the_proxy(
    hand, team, synapse, tmp_path, monkeypatch
):
    async with well_known(f"{synapse.url}/") as site, tinyproxy(tmp_path) as proxy:
        use_proxy(monkeypatch, http_proxy=proxy.url)
        async with hand.online(homeserver=site):
            await hand.converse(team.ana, await team.ana.open_room())
    assert f"GET {site}/.well-known/matrix/client" in proxy.requests
    for path in ("v3/login", "v3/sync", "v3/keys/upload", "v3/sendToDevice"):
        assert any(f"{synapse.url}/_matrix/client/{path}" in each for each in proxy.requests), path


@pytest.mark.parametrize("named", ["nothing", "no homeserver"])
async def test_an_address_that_leads_to_no_homeserver_says_why(named):
    async with well_known(None) as other, well_known(other if named == "no homeserver" else 7) as site:
        cause = (
            "has no /.well-known" if named == "nothing" else f"names {other}: the answer is not that of a homeserver"
        )
        with pytest.raises(Unreachable, match=cause):
            await find_homeserver(site, http_session)


@pytest.mark.parametrize("given", ["password", "tokens"])
async def test_a_token_that_expires_is_refreshed_also_after_a_restart(given, hand, team, synapse, gateway):
    if given == "tokens":
        login = {"type": "m.login.password", "user": team.hand.user_id, "password": team.hand.password}
        made = await synapse.call(None, "POST", "login", login | {"refresh_token": True})
        hand.settings |= {"password": None} | {key: made[key] for key in ("access_token", "refresh_token")}

    async def has_expired():
        headers = {"Authorization": f"Bearer {hand.saved.token}"}
        async with synapse.http.get(f"{synapse.url}/_matrix/client/v3/account/whoami", headers=headers) as reply:
            return reply.status == 401

    async with hand.online():
        device, room = hand.saved.device_id, await team.ana.open_room()
        await until(lambda: count(gateway, "refresh"))
        await hand.converse(team.ana, room)
    await until(has_expired)
    async with hand.online():
        await hand.converse(team.ana, room)
    assert (hand.saved.device_id, count(gateway, "login")) == (device, given == "password")


async def test_a_soft_logout_keeps_the_device(hand, team, gateway):
    gateway.intercept = lambda path, _: path.endswith("/refresh") and (403, {"errcode": "M_FORBIDDEN"})
    async with hand.online():
        device, room = hand.saved.device_id, await team.ana.open_room()
        await hand.converse(team.ana, room)
        logins = count(gateway, "login")
        await until(lambda: count(gateway, "login") > logins)
        await hand.converse(team.ana, room)
    assert hand.saved.device_id == device


@pytest.mark.parametrize(
    "refusal", [(503, {}), (403, {"errcode": "M_FORBIDDEN"}), (401, {"errcode": "M_UNKNOWN_TOKEN"})], ids=str
)
async def test_posts_wait_and_the_problem_is_set_while_the_homeserver_refuses_everything(refusal, hand, team, gateway):
    async with hand.online(password=None, access_token=team.hand.token):
        room = await team.ana.open_room(encrypted=False)
        gateway.intercept = lambda *_: refusal
        with pytest.raises(Unreachable):  # A refusal would make the publisher drop the post.
            await hand.channel.create(Post("marker", room, "", "reply", "Hello."))
        await until(lambda: hand.channel.problem)
        asked = len(gateway.paths)
        await until(lambda: len(gateway.paths) > asked)
        assert hand.channel.problem
        gateway.intercept = lambda *_: None
        await until(lambda: not hand.channel.problem)


async def test_the_problem_names_a_revoked_token(hand, team, synapse):
    async with hand.online(password=None, access_token=team.hand.token):
        await synapse.call(team.hand, "POST", "logout", {})
        await until(lambda: "set a new matrix.access_token" in (hand.channel.problem or ""))


@pytest.mark.parametrize("loss", ["token", "store"])
async def test_a_new_device_takes_a_reaction_to_an_older_encrypted_prompt(loss, hand, team, synapse):
    ana = team.ana
    async with hand.online():
        device, room = hand.saved.device_id, await ana.open_room()
        await hand.known_to(ana)
        root = await ana.mention(room, "deploy")
        await until(hand.inbox.messages)
        sent = await hand.post(Post("marker", room, root, "prompt", "May I?", prompt_id="k7"))
        prompt = await until(lambda: ana.seen.get(sent))
    if loss == "token":
        await synapse.call(team.hand, "POST", "logout/all", {})
    else:
        next(hand.folder.glob("*/*.db")).unlink()

    async with hand.online():
        await ana.react(prompt, "✅")
        [decision] = await until(lambda: [each for each in hand.inbox.events if isinstance(each, Decision)])
        await hand.known_to(ana)
        await ana.mention(room, "and then?", thread=root)
        await until(lambda: len(hand.inbox.messages()) == 2)
        earlier = await hand.channel.thread_history(hand.inbox.messages()[1], 10)
    assert (decision.prompt_id, decision.thread, decision.choice) == ("k7", root, "approve")
    assert hand.saved.device_id != device
    readable = [each.text.partition("\n")[0] for each in earlier.messages]
    assert (readable, earlier.complete) == ((["deploy", "May I?"], True) if loss == "token" else ([], False))


async def test_with_no_password_an_older_copy_of_the_keys_is_made_usable(hand, team, synapse, tmp_path):
    """The copy is a plain one, like a disk snapshot, of which no `restore` has told the bot."""
    ana, device = team.ana, team.hand.device_id
    hand.settings |= {"password": None, "access_token": team.hand.token}
    claim = {"one_time_keys": {team.hand.user_id: {device: "signed_curve25519"}}}

    async def refilled():
        return (await synapse.call(team.hand, "POST", "keys/upload", {}))["one_time_key_counts"][
            "signed_curve25519"
        ] == 50

    async with hand.online():
        await hand.converse(ana, await ana.open_room())
    shutil.copytree(hand.folder, tmp_path / "copy")
    async with hand.online():
        for _ in range(50):
            await synapse.call(ana.account, "POST", "keys/claim", claim)
        await until(refilled)
        await hand.converse(ana, room := await ana.open_room())
    shutil.rmtree(hand.folder)
    (tmp_path / "copy").rename(hand.folder)

    newcomer = MatrixUser(synapse, await synapse.register("Cem"), ana.bot_id, tmp_path)
    async with hand.online(), newcomer.online():
        await hand.converse(newcomer, await newcomer.open_room())
        await until(lambda: "restored" in ana.client.device_store[ana.bot_id][device].display_name)
        await hand.converse(ana, room)
    assert hand.saved.device_id == device
