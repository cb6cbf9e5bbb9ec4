"""OAuth requests go only to public addresses, and to the private ones that the operator has named."""

import asyncio
import ssl
import subprocess
import time
from contextlib import asynccontextmanager

import aiohttp
import httpx2
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from mcp.client.oauth import OAuthError
from yarl import URL

from bot.features.mcp.oauth import confirmation
from bot.features.mcp.oauth.confirmation import PendingSignIn
from bot.features.mcp.oauth.credential_store import CredentialStore
from bot.features.mcp.oauth.flow import OAuthFlow, SignInInvitation
from bot.features.mcp.oauth.guarded_http import guarded_client
from bot.features.mcp.settings import McpSettings
from storage.files.keyring import Keyring
from storage.records import Person
from tests.support.fakes.serving import serving

INVITATION = SignInInvitation(person=Person("slack:UANA", "Ana"), owner="slack:UANA", session_id="s", challenge=None)
CALLBACK = "{redirect_uri}?code=1&state={state}"


@asynccontextmanager
async def misdirecting(step):
    """A server on 127.0.0.1 whose metadata sends one step to the name localhost. Yields what came by that name."""
    reached = []

    def address(of):
        return url.replace("127.0.0.1", "localhost") if of == step else url

    async def answer(request):
        if request.host.startswith("localhost"):
            reached.append(request.path)
        if "protected-resource" in request.path:
            return web.json_response({"resource": f"{url}/mcp", "authorization_servers": [address("discovery")]})
        if "authorization-server" in request.path:
            endpoints = {
                f"{each}_endpoint": f"{address(each)}/{each}" for each in ("registration", "token", "revocation")
            }
            about = {"issuer": address("discovery"), "code_challenge_methods_supported": ["S256"]}
            return web.json_response(about | endpoints | {"authorization_endpoint": f"{url}/authorize"})
        if request.path == "/registration":
            return web.json_response(await request.json() | {"client_id": "bot"}, status=201)
        if request.path in ("/token", "/revocation"):
            return web.json_response({"access_token": "access", "token_type": "Bearer"})
        return web.Response(status=401)

    async with serving([web.route("*", "/{path:.*}", answer)]) as url:
        yield url, reached


@pytest.fixture
def sign_in_and_out(db, tmp_path):
    async def sign_in_and_out(url, private=(), **oauth):
        settings, credentials = (
            McpSettings(url=f"{url}/mcp", oauth=oauth),
            CredentialStore(db, Keyring(tmp_path / "secret.key")),
        )
        flow = OAuthFlow(
            server="wiki",
            settings=settings,
            credentials=credentials,
            base_url="http://127.0.0.1:9",
            private_hosts=private,
        )
        callback = CALLBACK.format(**URL(await flow.start("token", INVITATION)).query)
        store = await flow.exchange_callback("token", INVITATION, callback.removeprefix(flow.base_url))
        code = await flow.hold_for_confirmation("token", INVITATION, callback, store.tokens)
        tries = (
            db.write(confirmation.redeem_code, credentials.keys, INVITATION.owner, code, time.time()) for _ in range(4)
        )
        assert sum(isinstance(each, PendingSignIn) for each in await asyncio.gather(*tries)) == 1
        return await flow.auth(INVITATION.owner).delete_tokens()

    return sign_in_and_out


@pytest.mark.parametrize("step", ["discovery", "registration", "token"])
async def test_a_step_at_a_name_with_a_private_address_is_refused(sign_in_and_out, step):
    async with misdirecting(step) as (url, reached):
        with pytest.raises(OAuthError, match=r"localhost is a private address.*web\.private"):
            await sign_in_and_out(url)
    assert not reached


async def test_tokens_are_deleted_but_not_sent_to_a_private_address_for_revocation(sign_in_and_out):
    async with misdirecting("revocation") as (url, reached):
        assert not await sign_in_and_out(url)
    assert not reached


@pytest.mark.parametrize("private", [["localhost"], ["127.0.0.0/8"]])
async def test_what_web_private_lists_is_reached_under_its_own_name(sign_in_and_out, private):
    async with misdirecting("token") as (url, reached):
        assert await sign_in_and_out(url, private)
    assert reached == ["/token"]


async def test_the_configured_issuer_is_reached(sign_in_and_out):
    async with misdirecting("discovery") as (url, reached):
        assert await sign_in_and_out(url, issuer=url.replace("127.0.0.1", "localhost"))
    assert reached


async def test_a_proxy_carries_allowed_requests_and_no_others(sign_in_and_out, monkeypatch):
    carried = []

    async def forward(request):
        carried.append(request.host.partition(":")[0])
        headers = {"Content-Type": request.content_type}
        async with aiohttp.request(request.method, request.url, data=await request.read(), headers=headers) as answer:
            return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)

    async with misdirecting("token") as (url, _), serving([web.route("*", "/{path:.*}", forward)]) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(OAuthError, match="localhost is a private address"):
            await sign_in_and_out(url)
    assert set(carried) == {"127.0.0.1"}


async def test_a_certificate_is_checked_against_the_name_and_not_the_address(tmp_path, monkeypatch):
    async def answer(request):
        return web.Response(text=request.host)

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    made = [*command.split(), "-keyout", key, "-out", certificate]
    await asyncio.to_thread(subprocess.run, made, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    await (server := RawTestServer(answer)).start_server(ssl=tls)
    async with server, guarded_client(["127.0.0.0/8"]) as client:
        assert (await client.get(f"https://localhost:{server.port}")).text == f"localhost:{server.port}"
        with pytest.raises(httpx2.ConnectError, match="certificate"):
            await client.get(f"https://127.0.0.1:{server.port}")
